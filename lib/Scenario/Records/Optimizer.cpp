#include "Scenario/Records/Records.h"

namespace willfit {

bool isOptimizer(const Signature &signature) { return findOptimizer(signature.name) != nullptr; }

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
    if (argument.isNumber() && argument.real("") < 0 &&
        !llvm::is_contained({"beta2_decay", "decay_rate"}, parameter.name))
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
  if (arguments.takes("block_size"))
    optimizer.blockSize = countIn(arguments, "block_size", 1 << 20);
  if (arguments.has("beta1"))
    optimizer.enabled.insert("beta1");
  constexpr double LongestRun = 1e6;
  optimizer.averagesSoon = arguments.takes("t0") && arguments.real("t0") < LongestRun;
  if (arguments.takes("ns_steps"))
    optimizer.newtonSchulzSteps = arguments.integer("ns_steps");
  if (optimizer.newtonSchulzSteps >= 100)
    arguments.reject("ns_steps", "`ns_steps` must be below 100");
  if (optimizer.has("fused") && optimizer.has("foreach"))
    fail(Diag::InvalidArgument, "`fused` and `foreach` cannot both be set");
  if (optimizer.kind->rule == UpdateRule::Sgd && optimizer.has("nesterov") &&
      (!optimizer.has("momentum") || optimizer.has("dampening")))
    arguments.reject("nesterov", "`nesterov` needs a momentum and no dampening");
  return optimizer;
}

} // namespace willfit
