#include "Scenario/Records/Records.h"

namespace willfit {

bool isOptimizer(const Signature &signature) { return signature.find("lr").has_value(); }

OptimizerSettings readOptimizer(const SettingValue &given) {
  const Record *record = given.value.shared<Record>();
  if (!record || !isOptimizer(*record->arguments.signature))
    given.reject("an optimizer such as `AdamW()` or `SGD(momentum=0.9)`");
  const Arguments &arguments = record->arguments;
  OptimizerSettings optimizer{record->name(), arguments.str(), given.range, {}};
  for (auto [parameter, argument, written] :
       llvm::zip(arguments.signature->parameters, arguments.values, arguments.ranges)) {
    if (written)
      optimizer.arguments.emplace_back(parameter.name, argument.repr());
    if (argument.isNumber() && argument.real("") < 0 && parameter.name != "beta2_decay")
      arguments.reject(parameter.name, fmt::format("`{}` cannot be negative", parameter.name));
    if (argument.truth())
      optimizer.enabled.insert(parameter.name);
  }
  if (arguments.has("foreach"))
    optimizer.foreach = arguments.flag("foreach");
  else if (arguments.has("fused"))
    optimizer.foreach = false;
  if (arguments.takes("min_8bit_size"))
    optimizer.leastEightBitSize = arguments.integer("min_8bit_size");
  if (arguments.takes("ns_steps"))
    optimizer.newtonSchulzSteps = arguments.integer("ns_steps");
  if (optimizer.newtonSchulzSteps >= 100)
    arguments.reject("ns_steps", "`ns_steps` must be below 100");
  if (optimizer.has("fused") && optimizer.has("foreach"))
    fail(Diag::InvalidArgument, "`fused` and `foreach` cannot both be set");
  if (optimizer.name == "SGD" && optimizer.has("nesterov") &&
      (!optimizer.has("momentum") || optimizer.has("dampening")))
    arguments.reject("nesterov", "`nesterov` needs a momentum and no dampening");
  return optimizer;
}

} // namespace willfit
