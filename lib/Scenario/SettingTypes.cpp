#include "Scenario/SettingTypes.h"

#include "Scenario/Records/Records.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit {

namespace json = llvm::json;

/// Those that are not in capitals, which stand for a value.
static std::vector<StringRef> wordsOf(StringRef placeholder) {
  std::vector<StringRef> words;
  for (StringRef word : llvm::split(placeholder, '|'))
    if (llvm::isLower(word.front()))
      words.push_back(word);
  return words;
}

template <typename Value> static auto jsonOf(Value Settings::*field) {
  return [field](const Settings &settings) { return json::Value(settings.*field); };
}

SettingType switchIn(bool Settings::*field) {
  return {.placeholder = "on|off",
          .read = [=](Settings &settings,
                      const SettingValue &given) { settings.*field = given.isSwitchedOn(); },
          .json = jsonOf(field),
          .python = "bool | None",
          .isValue = isSwitchWord,
          .words = {"on", "off"}};
}

static bool isAmount(StringRef word) {
  double number = 0;
  return isSwitchWord(word) || !word.getAsDouble(number);
}

SettingType amountIn(bool Settings::*field, StringRef placeholder, bool mayStandAlone) {
  return {.placeholder = placeholder.str(),
          .read = [=](Settings &settings,
                      const SettingValue &given) { settings.*field = given.isOn(); },
          .json = jsonOf(field),
          .python = "bool | float | None",
          .isValue = mayStandAlone ? isAmount : nullptr,
          .words = wordsOf(placeholder)};
}

SettingType integerIn(int64_t Settings::*field, bool mayBeZero) {
  return {.placeholder = "N",
          .read = [=](Settings &settings,
                      const SettingValue &given) { settings.*field = given.positive(mayBeZero); },
          .json = jsonOf(field),
          .python = "int | None"};
}

SettingType bytesIn(std::optional<int64_t> Settings::*field) {
  return {.placeholder = "SIZE",
          .read = [=](Settings &settings,
                      const SettingValue &given) { settings.*field = given.bytes(); },
          .json = jsonOf(field),
          .python = "values.Bytes"};
}

SettingType dtypeIn(std::optional<DType> Settings::*field, std::vector<DType> allowed,
                    StringRef placeholder) {
  std::vector<StringRef> words = wordsOf(placeholder);
  if (words.empty())
    for (DType dtype : allowed)
      words.push_back(info(dtype).name);
  return {.placeholder = placeholder.str(),
          .read =
              [field, allowed = std::move(allowed)](Settings &settings, const SettingValue &given) {
                settings.*field = given.dtype(allowed);
              },
          .json =
              [=](const Settings &settings) {
                std::optional<DType> dtype = settings.*field;
                return dtype ? json::Value(info(*dtype).name) : nullptr;
              },
          .python = "values.DType",
          .words = std::move(words)};
}

SettingType selectorsIn(std::vector<Selector> Settings::*field) {
  return {.placeholder = "SELECTOR",
          .read = [=](Settings &settings,
                      const SettingValue &given) { given.addSelectors(settings.*field); },
          .json =
              [=](const Settings &settings) {
                return json::Array(llvm::map_range(
                    settings.*field, [](const Selector &each) { return validUtf8(each.text); }));
              },
          .python = "values.Selectors",
          .isQuoted = true,
          .repeats = true,
          .names = SettingNames::Selectors};
}

SettingType layerIn(const Function *Settings::*code, std::string Settings::*text,
                    StringRef placeholder, bool (*isCall)(const Signature &)) {
  return {.form = SettingForm::Deferred,
          .placeholder = placeholder.str(),
          .read =
              [=](Settings &settings, const SettingValue &given) {
                settings.*code = given.code;
                settings.*text = given.codeText.str();
              },
          .json =
              [=](const Settings &settings) {
                return (settings.*text).empty() ? nullptr : json::Value(settings.*text);
              },
          .python = "values.Constructor",
          .isCall = isCall};
}

SettingType oneOf(ArrayRef<StringRef> words) {
  return {.placeholder = llvm::join(words, "|"),
          .python = fmt::format("Literal[\"{}\"] | None", llvm::join(words, "\", \"")),
          .words = words.vec()};
}

SettingType modelType() {
  SettingType type = layerIn(&Settings::model, &Settings::modelText, "MODEL(...)", nullptr);
  type.json = [](const Settings &settings) {
    return settings.modelText.empty() && settings.model ? settings.model->name.str() + "()"
                                                        : settings.modelText;
  };
  type.python = "str | None";
  type.names = SettingNames::Models;
  return type;
}

SettingType recipeType() {
  return {.placeholder = "FILE",
          .read =
              [](Settings &settings, const SettingValue &given) {
                if (given.isOff())
                  return settings.recipes.clear();
                given.value.forEachLeaf([&](const Object &path) {
                  settings.recipes.push_back({path.string("`recipe`").str(), given.range});
                });
              },
          .json =
              [](const Settings &settings) {
                return json::Array(llvm::map_range(
                    settings.recipes, [](const RecipeName &each) { return validUtf8(each.path); }));
              },
          .python = "values.Paths",
          .isQuoted = true,
          .repeats = true};
}

SettingType gpusType() {
  SettingType type = integerIn(&Settings::gpus);
  type.placeholder = "N|fewest";
  type.json = [](const Settings &settings) {
    return settings.gpus > 0 ? json::Value(settings.gpus) : nullptr;
  };
  return type;
}

SettingType runtimeType() {
  SettingType type =
      oneOf(llvm::to_vector(llvm::map_range(runtimes(), std::mem_fn(&Runtime::name))));
  type.read = [words = type.words](Settings &settings, const SettingValue &given) {
    settings.runtime = runtimes()[given.choice(words)];
  };
  type.json = [](const Settings &settings) { return settings.runtime->name(); };
  return type;
}

SettingType deviceType() {
  return {.placeholder = "GPU|local[:N]",
          .read =
              [](Settings &settings, const SettingValue &given) {
                settings.device = given.devices->find(given.string());
              },
          .json =
              [](const Settings &settings) {
                return settings.device ? json::Value(validUtf8(settings.device->name)) : nullptr;
              },
          .isQuoted = true,
          .names = SettingNames::Devices};
}

SettingType torchVersionType() {
  return {.placeholder = "VERSION",
          .read = [](Settings &settings,
                     const SettingValue &given) { settings.torchMinor = given.torchMinor(); },
          .json = [](const Settings &settings) { return fmt::format("2.{}", settings.torchMinor); },
          .isQuoted = true};
}

SettingType allocatorType() {
  return {.placeholder = "CONF",
          .read =
              [](Settings &settings, const SettingValue &given) {
                settings.allocatorText = given.string().str();
                settings.allocator = AllocatorOptions::parse(settings.allocatorText);
              },
          .json = [](const Settings &settings) { return validUtf8(settings.allocatorText); },
          .isQuoted = true};
}

SettingType parallelType() {
  SettingType type = recordIn(&Settings::parallel, readParallel, ParallelCalls, "LAYOUT(...)");
  type.repeats = true;
  return type;
}

SettingType trainerType() {
  SettingType type = oneOf(ArrayRef(TrainerNames).drop_front());
  type.read = [words = type.words](Settings &settings, const SettingValue &given) {
    settings.trainer = static_cast<Trainer>(given.isOff() ? 0 : given.choice(words) + 1);
  };
  type.json = [](const Settings &settings) {
    return settings.trainer == Trainer::None
               ? nullptr
               : json::Value(TrainerNames[static_cast<size_t>(settings.trainer)]);
  };
  return type;
}

SettingType objectiveType() {
  SettingType type = recordIn(&Settings::objective, readObjective, ObjectiveCalls,
                              llvm::join(ObjectiveNames, "|") + "|DPO(...)");
  type.words = ArrayRef(ObjectiveNames).vec();
  return type;
}

SettingType kernelsType() {
  SettingType type = recordIn(&Settings::kernels, readKernels, KernelCalls, "KERNELS(...)");
  type.repeats = true;
  return type;
}

SettingType compileType() {
  return {
      .form = SettingForm::Code,
      .placeholder = "on|off|Compile(...)",
      .read =
          [](Settings &settings, const SettingValue &given) {
            settings.compile = readCompile(given);
            settings.isCompileSet = true;
          },
      .json = [](const Settings &settings) -> json::Value {
        if (!settings.compile || settings.compile->text == "Compile()")
          return settings.compile.has_value();
        return validUtf8(settings.compile->text);
      },
      .python = "bool | str | None",
      .isValue = [](StringRef word) { return isSwitchWord(word) || word.starts_with("Compile("); },
      .words = {"on", "off"},
      .isCall = [](const Signature &call) { return llvm::is_contained(CompileCalls, call.name); }};
}

SettingType optimizerType() {
  return {.form = SettingForm::Code,
          .placeholder = "OPTIMIZER(...)",
          .read = [](Settings &settings,
                     const SettingValue &given) { settings.optimizer = readOptimizer(given); },
          .json = [](const Settings &settings) { return settings.optimizer.text; },
          .python = "values.Constructor",
          .isCall = isOptimizer};
}

} // namespace willfit
