// A row of the table of settings. Flags, JSON, completion, Python and the manual are made from it.
#pragma once

#include "Scenario/Settings.h"

#include <functional>

namespace llvm::json {
class Value;
} // namespace llvm::json

namespace willfit {

class SettingValue;
struct Signature;

enum class SettingForm : uint8_t {
  /// A word, a number or a list of words. As a flag it is taken as typed.
  Text,
  /// An expression of the language, as a flag too.
  Code,
  /// Code that makes layers, and so is evaluated in each run.
  Deferred,
};

/// What the editor offers that depends on the file or the machine.
enum class SettingNames : uint8_t { None, Devices, Selectors, Models };

/// What a setting takes, and where it keeps it. SettingTypes.h has the usual ones.
struct SettingType {
  SettingForm form = SettingForm::Text;
  /// As `--help` shows it. The shells offer its lower-case words.
  std::string placeholder;
  /// Fails if the value is bad.
  std::function<void(Settings &, const SettingValue &)> read;
  /// Null if the setting is unset.
  std::function<llvm::json::Value(const Settings &)> json;
  /// The keyword's annotation. `values` is tools/python/willfit/_values.py.
  std::string python = "str | None";
  /// A file writes its strings in quotes.
  bool isQuoted = false;
  /// Each flag adds to the value, and does not replace it.
  bool repeats = false;
  /// If this is set the flag alone means `True`, and takes the next argument only if it passes.
  bool (*isValue)(StringRef argument) = nullptr;

  /// These three are what the editor offers.
  std::vector<StringRef> words = {};
  std::function<bool(const Signature &)> isCall = {};
  SettingNames names = SettingNames::None;
};

struct SettingKind {
  StringRef name;
  SettingType type;
  /// The modes that it acts in; all, if there are none.
  std::vector<Mode> modes = {};
  /// Giving it makes this the default mode.
  std::optional<Mode> implies = {};
  /// Where it does nothing for a reason other than the mode, as in "with `runtime = cpu`".
  std::optional<std::string> (*whereIdle)(const Settings &) = nullptr;
  /// If a `step` refuses it, what to do instead.
  StringRef insteadInStep = {};
  /// One line, for `--help` and the editor.
  StringRef help;
  /// The manual's cells for its values and its default, in Markdown.
  StringRef values;
  StringRef byDefault = "off";

  bool actsIn(Mode mode) const { return modes.empty() || llvm::is_contained(modes, mode); }
  std::string summary() const { return help.str() + (type.repeats ? "; may be repeated" : ""); }
  /// Its value in `settings`, as a scenario would give it; `None` if it is unset.
  std::string print(const Settings &settings) const;
};

ArrayRef<SettingKind> settingKinds();
const SettingKind *findSetting(StringRef name);
/// Null also if a dim of the program hides the setting.
const SettingKind *findSetting(StringRef name, const Program &program);
/// A stored file may have a dim with the name of any setting that came after the first release.
bool mayNameDim(StringRef name);

/// `keep-output` for `keep_output`.
std::string flagNameOf(StringRef setting);

/// A name that begins so sets a hyperparameter of the root.
constexpr StringRef HyperparameterPrefix = "model.";

/// Whether a flag for this setting, dim or hyperparameter holds an expression.
bool takesCode(StringRef name);
/// The setting or dim that a misspelt name is nearest to; empty if none is near.
std::string nearestSetting(StringRef name, const Program &program);

} // namespace willfit
