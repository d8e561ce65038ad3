// A pasted command as a POSIX shell would split it. Nothing is run or expanded.
#pragma once

#include "Support/LLVM.h"

namespace willfit::commands {

constexpr size_t MostCommandBytes = size_t{64} << 10;

/// A whole message. It never quotes what might be a secret.
struct CommandError {
  std::string message;
};

struct Word {
  std::string text;
  /// The first `$NAME` or command in it, which a shell would have replaced.
  std::string unexpanded = {};

  /// The text, where it matters. Throws CommandError if it is not known.
  const std::string &known(StringRef what) const;
};

using Words = std::vector<Word>;

/// Undoes what editors and web pages do to a command.
std::string plainText(StringRef pasted);
/// Each command's words, less its redirections and comments. Throws CommandError.
std::vector<Words> splitCommands(StringRef text);
/// One line that `splitCommands` takes back to the same words.
std::string joinWords(ArrayRef<std::string> words);
/// `NAME=value`.
bool isAssignment(StringRef word);

} // namespace willfit::commands
