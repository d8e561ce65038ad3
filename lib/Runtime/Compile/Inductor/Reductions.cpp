// A short reduction is unrolled into an expression. On CUDA, a long one with few results is split
// in two, with a buffer of partial results between. From ir.py and choices.py.
#include "Runtime/Compile/Inductor/Lowering.h"

namespace willfit::inductor {

constexpr int64_t ShortestLoop = 8;
constexpr int64_t LeastPerThread = 32;

static int64_t roundedUp(int64_t count, int64_t each) { return (count + each - 1) / each; }

/// The divisor of `length` that is nearest to `wanted`, if that is nearer than `limit`.
static int64_t nearDivisor(int64_t length, int64_t wanted, int64_t limit) {
  for (int64_t distance = 0; distance < limit; ++distance)
    for (int64_t each : {wanted - distance, wanted + distance})
      if (each > 0 && length % each == 0)
        return std::max(each, LeastPerThread);
  return wanted;
}

/// `reduction_split_factor`.
static int64_t splitFactor(const Target &target, int64_t results, int64_t length, bool isInner) {
  constexpr int64_t MostPerThread = 512;
  constexpr int64_t BlockThreads = 256;
  int64_t threads = multiprocessors(target) * 2048;
  if (isInner && (results >= 2 * multiprocessors(target) || length <= 8192))
    return 1;
  int64_t width = isInner ? BlockThreads : 4;
  int64_t perThread = LeastPerThread;
  if (results * length >= MostPerThread * threads) {
    perThread = nearDivisor(length, MostPerThread, 50);
  } else if (results * length > LeastPerThread * threads) {
    int64_t blocks = isInner ? roundedUp(threads / (2 * BlockThreads), results)
                             : roundedUp(threads / BlockThreads, roundedUp(results, 128));
    perThread = nearDivisor(length, roundedUp(length, width * blocks), isInner ? 30 : 20);
  }
  return roundedUp(length, width * perThread);
}

/// Whether most of its full-sized reads do. Asking decides their layouts.
bool Lowering::runsAlongMemory(const Expression &body, const Dims &ranges, const Dims &reduced) {
  Dims domain = ranges;
  domain.append(reduced);
  int lead = 0;
  for (const Load &load : body.loads) {
    if (load.pattern->reach() != countOf(domain))
      continue;
    tensors.decideLayout(load.buffer);
    Dims hints = tensors.strideHints(load, domain);
    lead += llvm::is_contained(ArrayRef(hints).drop_front(ranges.size()), 1) ? 1 : -1;
  }
  return lead > 0;
}

Handle Lowering::addReduction(Expression body, Dims ranges, Dims reduced, DType dtype,
                              bool isInner) {
  BufferId result = tensors.addBuffer(Buffer::Home::Wrapper, dtype, ranges);
  body.addOps(tensors.current, 1);
  tensors.addStep({.form = Step::Form::Loops,
                   .node = tensors.current,
                   .result = result,
                   .ranges = std::move(ranges),
                   .reduced = std::move(reduced),
                   .body = std::move(body),
                   .isInner = isInner});
  return tensors.wrap(result);
}

Handles Lowering::reduce(Expression body, const Dims &ranges, const Dims &reduced, DType dtype,
                         size_t count, bool maySplit) {
  int64_t results = countOf(ranges);
  int64_t length = countOf(reduced);
  if (length == 1 || (length < ShortestLoop && (results != 1 || source.isCuda))) {
    Dims domain{results, length};
    Handle term = tensors.lazy(dtype, domain, std::move(body));
    Expression unrolled;
    for (int64_t index = 0; index < length; ++index)
      tensors.read(unrolled, term,
                   {patterns.strided(results, length), length > 1 ? shift(index) : 0});
    unrolled.addOps(tensors.current, length - 1);
    Handles copies;
    while (copies.size() < count)
      copies.push_back(tensors.lazy(dtype, ranges, unrolled));
    return copies;
  }
  bool isLong = results == 1 || (length > LeastPerThread &&
                                 (!source.isCuda || results < 64 * multiprocessors(source.target)));
  bool isInner =
      results == 1 || (isLong && source.isCuda && runsAlongMemory(body, ranges, reduced));
  int64_t parts = source.isCuda && maySplit && isLong
                      ? splitFactor(source.target, results, length, isInner)
                      : 1;
  Handles made;
  if (parts == 1) {
    while (made.size() < count)
      made.push_back(addReduction(body, ranges, reduced, dtype, isInner));
    return made;
  }
  Dims partial = ranges;
  partial.push_back(parts);
  int64_t share = roundedUp(length, parts);
  if (length % parts != 0) {
    Handle term = tensors.lazy(dtype, {results, length}, std::exchange(body, {}));
    tensors.read(body, term,
                 {patterns.strided({results, parts, share}, {length, share, 1}), shift()});
  }
  Expression second;
  for (size_t index = 0; index < count; ++index) {
    Handle half = addReduction(body, partial, {share}, mathType(dtype), isInner);
    tensors.lowered.steps[tensors.bufferOf(half).writer].parts = parts;
    tensors.read(second, half);
  }
  while (made.size() < count)
    made.push_back(addReduction(second, ranges, {parts}, dtype, isInner));
  return made;
}

Handles Lowering::reduction() {
  const Handle &input = operand(0);
  Dims strides = rowMajorStrides(input.shape);
  Dims domain;
  Dims domainStrides;
  Dims reduced;
  for (bool isReduced : {false, true}) {
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      auto names = [&](Size each) { return each.value() == static_cast<int64_t>(axis); };
      if (llvm::any_of(node().attributes, names) != isReduced)
        continue;
      domain.push_back(input.shape[axis]);
      domainStrides.push_back(strides[axis]);
      if (isReduced)
        reduced.push_back(input.shape[axis]);
    }
  }
  Expression body;
  tensors.read(body, input, {patterns.strided(domain, domainStrides)});
  SmallVector<const TensorType *, 2> types = resultTypes();
  Dims ranges = extentsOf(types[0]->shape);
  DType dtype = types[0]->dtype;
  size_t casts = isHalf(dtype) ? 1 : 0;
  if (node().name.starts_with("var")) {
    // Welford's method gives the mean, the squared deviations and a count.
    Handles sums = reduce(std::move(body), ranges, reduced, mathType(dtype), 3);
    return {combine(sums[1], ranges, dtype, 6 + casts),
            casts != 0 ? combine(sums[0], ranges, dtype, casts) : sums[0]};
  }
  if (node().name == "mean")
    return {combine(reduce(std::move(body), ranges, reduced, mathType(dtype)), ranges, dtype,
                    2 + casts)};
  Handles results;
  for (const TensorType *type : types) {
    bool findsIndex = !results.empty() || node().name.starts_with("arg");
    results.append(reduce(body, ranges, reduced, type->dtype, 1, !findsIndex));
  }
  return results;
}

Handle Lowering::scan() {
  Step step{Step::Form::Scan, tensors.current,
            tensors.addBuffer(Buffer::Home::Wrapper, resultTypes()[0]->dtype, operand(0).shape),
            operand(0).shape};
  tensors.read(step.body, operand(0));
  step.body.addOps(tensors.current, 1);
  Handle result = tensors.wrap(step.result);
  tensors.addStep(std::move(step));
  return result;
}

} // namespace willfit::inductor
