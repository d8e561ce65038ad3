#include "Scenario/Records/Records.h"

namespace willfit {

LoraSettings readLora(const SettingValue &given) {
  const Arguments &a = requireRecord(given.value, given.name, LoraCalls, "LoRA(r=8)");
  LoraSettings lora{a.str(), given.range, countIn(a, "r", 1 << 20),
                    a.probability(a.has("dropout") ? "dropout" : "lora_dropout")};
  StringRef bias = a.string("bias");
  lora.bias = bias == "all"    ? LoraSettings::Bias::All
              : bias == "none" ? LoraSettings::Bias::None
                               : LoraSettings::Bias::OfTargets;
  lora.usesDora = a.flag("use_dora");
  if (a.has("targets") && a.has("target_modules"))
    a.reject("target_modules", "`targets` and `target_modules` are one argument; give it once");
  StringRef targets = a.has("targets") ? "targets" : "target_modules";
  lora.targets = namesIn(a, targets);
  std::vector<std::string> parameters = namesIn(a, "target_parameters");
  if (!parameters.empty() && (lora.usesDora || lora.dropout > 0))
    a.reject("target_parameters", "as in peft, `target_parameters` takes neither dropout nor DoRA");
  if (a.has(targets) && lora.targets.empty() && parameters.empty())
    a.reject(targets, fmt::format("`{}` is empty", targets));
  if (a[targets].is<StringRef>() || lora.targets == std::vector<std::string>{"all-linear"})
    lora.pattern = std::exchange(lora.targets, {}).front();
  // An empty list asks for no layers, where `None` asks for the default ones.
  if (a.has(targets) && lora.targets.empty() && lora.pattern.empty())
    lora.pattern = "^$";
  lora.parameters = parameters;
  lora.excluded = namesIn(a, "exclude_modules");
  lora.modulesToSave = namesIn(a, "modules_to_save");
  for (Size block : a.has("layers_to_transform") ? a.sizes("layers_to_transform") : Shape())
    lora.blocks.push_back(block.value());
  lora.trainsHead =
      a.has("task_type") &&
      llvm::is_contained({"SEQ_CLS", "TOKEN_CLS", "QUESTION_ANS"}, a.string("task_type"));
  return lora;
}

} // namespace willfit
