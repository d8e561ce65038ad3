#include "IR/Graph.h"

namespace willfit {

int64_t Graph::multiplyAdds(const Operation &operation) const {
  return operation.info.cost ? operation.info.cost({*this, operation}) : 0;
}

SmallVector<int64_t> OperationTypes::sizesOf(ValueId value) const {
  return SmallVector<int64_t>(
      llvm::map_range(graph.typeOf(value).shape, std::mem_fn(&Size::value)));
}

int64_t saturatedProduct(ArrayRef<int64_t> some, ArrayRef<int64_t> others) {
  int64_t total = 1;
  for (int64_t factor : llvm::concat<const int64_t>(some, others))
    if (__builtin_mul_overflow(total, factor, &total))
      total = INT64_MAX;
  return total;
}

} // namespace willfit
