// PyTorch spreads a long reduction with few results over several thread blocks, as Reduce.cuh
// configures it. If the innermost axis is kept, as in a bias's gradient, the buffer is sized for a
// whole row of threads for each result, and so can be twice the input.
//
// The size has several regimes in the batch. It is worked out from numbers at each replay, since
// symbolic sizes would need a guard for each.
#include "Runtime/Cuda/Staging.h"

#include "Runtime/Cuda/GraphPool.h"
#include "Runtime/Cuda/Versions.h"

#include <llvm/Support/MathExtras.h>

#include <numeric>

namespace willfit {
namespace {

struct Staged {
  int64_t results = 1;
  int64_t valuesPerResult = 1;
  /// How many neighbouring results a thread loads at once.
  int64_t lanes = 4;
  int64_t elementBytes = 4;
  int64_t accumulatorBytes = 4;
};

int64_t partsOf(int64_t whole, int64_t part) { return llvm::divideCeilSigned(whole, part); }

int64_t bytesOf(Staged sum, const CudaVersion &version) {
  constexpr int64_t BlockThreads = 512;
  constexpr int64_t Warp = 32;
  constexpr int64_t FewestPerThread = 16;
  constexpr int64_t MostPerThread = 256;
  // An input is halved until 32-bit offsets reach all of it.
  while (sum.valuesPerResult > 1 &&
         sum.results > INT32_MAX / sum.elementBytes / sum.valuesPerResult)
    sum.valuesPerResult = partsOf(sum.valuesPerResult, 2);
  int64_t threads = BlockThreads / sum.lanes;
  int64_t columns = partsOf(sum.results, sum.lanes);
  auto width = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min(columns, Warp)));
  int64_t perThread = partsOf(sum.valuesPerResult, threads / width);
  int64_t blocks = partsOf(columns, width);
  int64_t blocksThatFill = version.mostResidentThreads() / threads;
  if (perThread < MostPerThread || blocks > blocksThatFill)
    return 0;
  int64_t splits =
      std::max(std::min(partsOf(blocksThatFill, blocks), partsOf(perThread, FewestPerThread)),
               partsOf(perThread, MostPerThread));
  return splits > 1 ? sum.accumulatorBytes * sum.results * splits * width * sum.lanes : 0;
}

int64_t stagingOf(const Workload &work, const TensorType &input, int64_t accumulators,
                  function_ref<bool(int64_t axis)> isReduced) {
  Staged sum{.elementBytes = std::max(info(input.dtype).bits / 8, 1)};
  sum.accumulatorBytes = accumulators * std::max<int64_t>(sum.elementBytes, 4);
  int64_t leastStride = INT64_MAX;
  bool keepsInnermost = false;
  for (int axis = 0; axis < input.rank(); ++axis) {
    int64_t size = work.valuation(input.shape[axis]);
    int64_t stride = work.valuation(input.strides[axis]);
    (isReduced(axis) ? sum.valuesPerResult : sum.results) *= size;
    if (size > 1 && stride < leastStride) {
      leastStride = stride;
      keepsInnermost = !isReduced(axis);
    }
  }
  if (!keepsInnermost || sum.results == 0)
    return 0;
  sum.lanes = leastStride == 1 ? std::gcd(sum.results, sum.lanes) : 1;
  return bytesOf(sum, CudaVersion(work.target));
}

} // namespace

int64_t stagingBytes(const Workload &work, const Operation &operation) {
  const Graph &graph = work.graph;
  if (operation.info.is(OpClass::Reduction) && !isCompiledKernel(operation) &&
      operation.operands.size() == 1) {
    // Welford's method keeps a mean, a sum of squares and two counts.
    bool isWelford = operation.info.name == "var" || operation.info.name == "std";
    return stagingOf(work, graph.typeOf(operation.operands[0]), isWelford ? 4 : 1,
                     [&](int64_t axis) {
                       return llvm::any_of(operation.attributes,
                                           [&](Size each) { return each.value() == axis; });
                     });
  }
  // Of a convolution's gradients, only the bias's has one axis.
  if (operation.workspace && operation.info.name.ends_with("convolution_backward") &&
      !operation.results.empty() && graph.typeOf(operation.results.back()).rank() == 1)
    return stagingOf(work, graph.typeOf(operation.operands[0]), 1,
                     [](int64_t axis) { return axis != 1; });
  return 0;
}

} // namespace willfit
