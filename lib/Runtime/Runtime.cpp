#include "Runtime/Runtime.h"

#include "Runtime/Decoding/Decoder.h"
#include "Runtime/Rewrites/Rewrites.h"

namespace willfit {

std::unique_ptr<Decoder> Runtime::makeDecoder(Builder &builder,
                                              std::optional<DType> cacheDType) const {
  return makeTransformersDecoder(builder, cacheDType);
}

void Runtime::rewriteForward(Module &module) const { keepLastLogits(module); }

std::optional<Graph> Runtime::rewriteStep(Module &module, const Graph &step) const {
  return expandQuantizedWeights(module, step);
}

ArrayRef<const Runtime *> runtimes() {
  static const std::array All{
#define RUNTIME(NAME) &runtime##NAME(),
#include "Runtime/Runtimes.def"
  };
  return All;
}

} // namespace willfit
