// Declares and parses the flags of the one command that is run.
#pragma once

#include "Driver/Status.h"
#include "Support/LLVM.h"

#include <llvm/Support/CommandLine.h>

#include <deque>

namespace willfit {

using Flag = llvm::cl::opt<std::string>;
using FlagList = llvm::cl::list<std::string>;
using Switch = llvm::cl::opt<bool>;

/// Each flag has its value once `parse` has returned.
class CommandLine {
public:
  CommandLine(llvm::cl::SubCommand &command, StringRef version)
      : version(version), command(command) {}

  const FlagList &operands(StringRef placeholder);
  const Flag &flag(StringRef name, StringRef placeholder, StringRef help, StringRef fallback = "");
  /// A flag that may be repeated. One of a single letter may be joined to its value.
  const FlagList &list(StringRef name, StringRef placeholder, StringRef help);
  /// The same, under the heading of scenario settings.
  const FlagList &setting(StringRef name, StringRef placeholder, StringRef help);
  /// With no help it is hidden.
  const Switch &toggle(StringRef name, StringRef help = "");
  void offerColour();

  /// Also turns colour on or off. Throws UsageError; `--help` and `--version` print and exit.
  void parse(ArrayRef<const char *> arguments);

  /// Throws UsageError if there are several.
  void requireAtMostOne(ArrayRef<std::string> inputs) const;
  /// Throws UsageError if there is none.
  void requireModel(ArrayRef<std::string> inputs) const;

  const StringRef version;

private:
  FlagList &listUnder(llvm::cl::OptionCategory &heading, StringRef name, StringRef placeholder,
                      StringRef help);
  StringRef keep(StringRef text) { return texts.emplace_back(text); }

  llvm::cl::SubCommand &command;
  llvm::cl::OptionCategory general{"Options"};
  llvm::cl::OptionCategory scenarioSettings{"Scenario settings",
                                            "Each overrides the same setting in the file."};
  std::deque<std::string> texts;
  std::deque<Flag> flags;
  std::deque<FlagList> lists;
  std::deque<Switch> switches;
  const Flag *colour = nullptr;
};

inline bool isGiven(const Flag &flag) { return flag.getNumOccurrences() > 0; }
inline std::vector<std::string> valuesOf(const FlagList &list) {
  return {list.begin(), list.end()};
}
/// The index of its value among `words`, in any case. Throws UsageError.
size_t choose(const Flag &flag, ArrayRef<StringRef> words);

} // namespace willfit
