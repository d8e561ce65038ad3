#include "Ops/Operators.h"

namespace willfit {

void registerStash(Registry &registry) {
  registry.describe(
      "Large models",
      "Gives its input, and says that the layer stores it in a dict that its "
      "siblings are passed too. Under `checkpoint` it lasts until the backward pass "
      "has left them all, and so does all that a recomputation saved on the way to it.");
  registry.function(Functional, "stash(input)", [](Arguments &a) -> Object {
    return Kernel({"stash", OpClass::View, &PassesThrough, trait::Stashes}, a.input())
        .view(a.input().type());
  });
  registry.describe("Large models",
                    "Holds a tensor until this model returns, or the one that many `callers` out. "
                    "It stands for a result that is passed up and never read, as eager attention's "
                    "weights are.");
  registry.function(Functional, "keep_alive(input, callers=0)", [](Arguments &a) -> Object {
    auto &running = a.builder->keptAlive;
    int64_t callers = a.integer("callers");
    if (callers < 0)
      a.reject("callers", "`callers` cannot be negative");
    if (!running.empty() && !a.builder->isMuted)
      running[std::max<int64_t>(std::ssize(running) - 1 - callers, 0)].push_back(a.input());
    return {};
  });
}

} // namespace willfit
