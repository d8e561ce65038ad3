// Operations that read or write at other places than their own: gathers, windows, scatters, `cat`.
#include "Runtime/Compile/Inductor/Lowering.h"

namespace willfit::inductor {

/// The axes of `from` follow the last of `domain`. One of another size does only if `keepsResized`.
const Pattern *Lowering::alongside(const Dims &from, const Dims &domain, bool keepsResized) {
  Dims strides = broadcastStrides(from, rowMajorStrides(from), domain.size());
  for (size_t back = 1; back <= std::min(from.size(), domain.size()); ++back)
    if (!keepsResized && from[from.size() - back] != domain[domain.size() - back])
      strides[domain.size() - back] = 0;
  return patterns.strided(domain, strides);
}

/// Indices stand for some run of the domain's axes: the first that they fit.
const Pattern *Lowering::within(const Dims &from, const Dims &domain) {
  for (size_t end = from.size(); end <= domain.size(); ++end) {
    ArrayRef<int64_t> run = ArrayRef(domain).slice(end - from.size(), from.size());
    if (std::ranges::equal(from, run, [](int64_t a, int64_t b) { return a == 1 || a == b; })) {
      Dims strides = broadcastStrides(from, rowMajorStrides(from), end);
      strides.resize(domain.size(), 0);
      return patterns.strided(domain, strides);
    }
  }
  return alongside(from, domain, false);
}

Handle Lowering::gather() {
  const Dims &shape = facts().shape;
  bool isIndirect = node().operands.size() > 1 || node().name.contains("index") ||
                    node().name.contains("upsample");
  if (node().name == "repeat")
    tensors.markReuse(operand(0));
  Expression body;
  for (NodeId index : ArrayRef(node().operands).drop_front())
    if (index)
      tensors.read(body, valueOf(index), {within(valueOf(index).shape, shape)});
  tensors.read(body, operand(0),
               {alongside(operand(0).shape, shape, !isIndirect), shift(), isIndirect});
  // A padding tests both ends of each axis that it grows.
  size_t ops = 1;
  if (node().name.contains("pad"))
    for (auto [before, after] : llvm::zip(operand(0).shape, shape))
      ops += before == after ? 0 : 5;
  return finish(std::move(body), ops);
}

Handles Lowering::window() {
  constexpr int64_t MostUnrolled = 25;
  int64_t taps = countOf(extentsOf(node().attributes));
  bool isMaximum = node().name.contains("max");
  bool isGradient = node().name.contains("backward");
  if (taps > MostUnrolled && (!isMaximum || isGradient))
    return fallback();
  tensors.realizeHint(operand(0));
  Handles results;
  for (const TensorType *type : resultTypes()) {
    Dims shape = extentsOf(type->shape);
    Expression body;
    // Past nine, more reads change no decision.
    for (int64_t tap = 0; tap < std::min<int64_t>(taps, 9); ++tap)
      for (NodeId id : node().operands)
        if (id)
          tensors.read(body, valueOf(id), {alongside(valueOf(id).shape, shape, true), shift(tap)});
    // A gradient works out which windows hold each element; an index compares and selects.
    int64_t opsForBounds = isGradient ? 14 : 0;
    int64_t opsPerTap = isGradient || !isFloating(type->dtype) ? 12 : 1;
    body.addOps(tensors.current, std::min<int64_t>(opsForBounds + taps * opsPerTap, 64));
    results.push_back(tensors.lazy(type->dtype, shape, std::move(body)));
    if (taps >= MostUnrolled)
      tensors.realize(results.back());
  }
  return results;
}

Handle Lowering::sliceScatter() {
  Expression body;
  tensors.read(body, operand(1), {alongside(operand(1).shape, facts().shape, true), shift()});
  tensors.read(body, operand(0));
  return finish(std::move(body), 5);
}

/// Whether its result only goes back into the input that it is a changed copy of.
bool Lowering::isWrittenBack() const {
  NodeId base = node().operands[0];
  ArrayRef<NodeId> users = source.facts[base].users;
  return source[base].kind == Kind::Input && users.size() == 2 &&
         source[users[1]].kind == Kind::Write && source[users[1]].operands[0] == base &&
         source[users[1]].operands[1] == tensors.current;
}

Handle Lowering::scatter() {
  Handle target = operand(0);
  if (!isWrittenBack()) {
    Expression body;
    tensors.read(body, target);
    target = finish(std::move(body), 0);
    if (facts().isOutput)
      target = tensors.requireOrder(target, fillOrder(facts().strides));
  }
  Handles operands;
  Dims domain;
  for (NodeId id : ArrayRef(node().operands).drop_front())
    if (id && countOf(operands.emplace_back(valueOf(id)).shape) >= countOf(domain))
      domain = valueOf(id).shape;
  // Triton adds bf16 atomically only from Hopper on.
  bool isLeftToAten = source.isCuda && source.target.capability < 90 && !isWrittenBack() &&
                      node().type->dtype == DType::BF16 && node().name != "scatter";
  Step step{isLeftToAten ? Step::Form::Extern : Step::Form::Scatter, tensors.current, {}, domain};
  for (const Handle &each : operands) {
    if (isLeftToAten)
      step.wholes.push_back(tensors.realize(tensors.asArgument(each)));
    else
      tensors.read(step.body, each, {within(each.shape, domain)});
  }
  step.body.addOps(tensors.current, 1);
  tensors.overwrite(target, std::move(step));
  return target;
}

void Lowering::write() {
  if (operand(0).box == operand(1).box)
    return;
  tensors.realizeHint(operand(1));
  const Dims &shape = tensors.boxOf(operand(0)).shape;
  Step step{Step::Form::Loops, tensors.current, {}, shape};
  tensors.read(step.body, operand(1), {alongside(operand(1).shape, shape, true)});
  tensors.overwrite(operand(0), std::move(step));
}

/// On CUDA, a `cat` of a few parts is an expression if that saves a copy or a kernel.
bool Lowering::prefersPointwiseConcat() const {
  constexpr size_t MostParts = 8;
  if (!source.isCuda || node().operands.size() > MostParts)
    return false;
  const Lowered &lowered = tensors.lowered;
  auto isReduced = [&](BufferId id) {
    StepId writer = lowered.buffers[id].writer;
    return writer && !lowered.steps[writer].reduced.empty();
  };
  size_t copied = 0;
  bool followsReduction = false;
  for (NodeId id : node().operands) {
    const Box &box = tensors.boxOf(valueOf(id));
    copied += box.buffer && lowered.buffers[box.buffer].isFlexible ? 0 : 1;
    followsReduction |=
        box.buffer ? isReduced(box.buffer) : llvm::any_of(box.body.loads, [&](const Load &load) {
          return isReduced(load.buffer);
        });
  }
  return (copied > 0 && source.hasPointwiseUsers(tensors.current, true)) ||
         (copied == node().operands.size() && !followsReduction);
}

/// Otherwise each part is computed straight into its slice, or copied there.
Handle Lowering::concat() {
  const Dims &shape = facts().shape;
  DType dtype = node().type->dtype;
  if (node().operands.size() == 1 || prefersPointwiseConcat()) {
    Expression body;
    for (auto [index, id] : llvm::enumerate(node().operands))
      tensors.read(body, valueOf(id), {alongside(valueOf(id).shape, shape, true), shift(index)});
    return finish(std::move(body), 6 * node().operands.size());
  }
  bool hasAnyLayout = false;
  std::array<bool, 2> hasChannelsLast{};
  for (NodeId id : node().operands) {
    const Handle &part = valueOf(id);
    hasChannelsLast[0] |= isChannelsLast(part.shape, source.facts[id].strides);
    if (tensors.hasLayout(part)) {
      hasAnyLayout = true;
      hasChannelsLast[1] |= isChannelsLast(part.shape, tensors.stridesOf(part));
    }
  }
  Dims strides = hasChannelsLast[hasAnyLayout ? 1 : 0]
                     ? denseStrides(shape, channelsLastOrder(shape.size()))
                     : tensors.padded(rowMajorStrides(shape), shape, dtype);
  Step join{Step::Form::Join, tensors.current,
            tensors.addBuffer(Buffer::Home::Wrapper, dtype, shape, strides)};
  for (NodeId id : node().operands) {
    Handle part = valueOf(id);
    if (part.shape.size() != shape.size())
      continue;
    if (tensors.boxOf(part).dtype != dtype)
      part = combine(part, part.shape, dtype, 1);
    if (part.form == Handle::Form::Whole)
      tensors.realize(part);
    BufferId slice = tensors.realize(tensors.isFlexible(part) ? part : tensors.copy(part));
    tensors.setStrides(slice, strides);
    tensors.lowered.buffers[slice].home = Buffer::Home::Part;
    tensors.lowered.buffers[slice].owner = join.result;
    join.wholes.push_back(slice);
  }
  Handle joined = tensors.wrap(join.result);
  tensors.addStep(std::move(join));
  return joined;
}

} // namespace willfit::inductor
