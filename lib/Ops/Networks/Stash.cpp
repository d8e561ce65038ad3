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
}

} // namespace willfit
