// How an engine spells its options, and which of them leave the GPU's memory as it is.
#pragma once

#include "Scenario/Secrets.h"
#include "Scenario/Shell.h"

#include <llvm/ADT/StringMap.h>

namespace willfit {
struct Signature;
} // namespace willfit

namespace willfit::commands {

struct Spelling {
  /// The long option, without its dashes.
  StringRef name;
  /// Empty if it has none.
  StringRef shortForm;
  bool takesValue = false;
  bool isQuiet = false;
  /// If there are any, it is quiet only with one of these.
  SmallVector<StringRef, 0> quietValues = {};
};

/// An option as it was given, under its long name. One with no name is an operand.
struct Given {
  std::string name;
  Words values = {};

  std::string spelling() const { return name.starts_with('-') ? name : "--" + name; }
};

class Dialect {
public:
  /// The lists hold entries such as `ctx-size|-c|--other-name=`. A value follows those with `=`,
  /// after which come the quiet values, if only some are.
  Dialect(StringRef call, StringRef heeded, StringRef quiet);

  /// By a long name, without dashes, or by a short form. Null if it is not known.
  const Spelling *find(StringRef written) const;
  /// Whether the call has this keyword, and it stands for an option of the engine's.
  bool takes(StringRef keyword) const;
  std::vector<Given> read(ArrayRef<Word> words) const;
  bool isQuiet(const Given &option) const;

  const StringRef call;

private:
  std::string longNameOf(StringRef written) const;

  const Signature &signature;
  llvm::StringMap<Spelling> spellings;
};

const Dialect &vllmDialect();
const Dialect &llamaDialect();
const Dialect &dialectOf(StringRef call);

std::string keywordOf(StringRef name);
std::string dashed(StringRef keyword);
/// `no-x` for `x`, and `x` for `no-x`.
std::string negationOf(StringRef name);
/// `on`, `false`, `1` and so on.
std::optional<bool> truthOf(StringRef word);
/// Whether the engines, or the libraries under them, read this variable.
bool isEngineVariable(StringRef name);
bool isQuietVariable(StringRef name);

} // namespace willfit::commands
