// Pooling, unfolding and upsampling.
#include "Runtime/Compile/Aot/Decompositions.h"

namespace willfit::aot {
namespace windows {

/// A pool records its kernel and then its stride.
static Shape kernelOf(const Site &s) {
  ArrayRef<Size> attributes = s.operation.attributes;
  return Shape(attributes.take_front(attributes.size() / 2));
}

/// For the gradient: how many windows hold one element of the input, at most.
static Shape overlapOf(const Site &s) {
  Shape overlap = kernelOf(s);
  for (auto [size, stride] : llvm::zip(overlap, s.operation.attributes.take_back(overlap.size())))
    size = ceilDiv(size, stride);
  return overlap;
}

static Term windowGradient(StringRef name, Term grad, Term input, Term indices,
                           ArrayRef<Size> overlap) {
  Joint &joint = *grad.joint;
  // The input is an operand for its shape alone, but is saved all the same.
  return joint.add(Kind::Window, name,
                   joint.keep({grad.dtype(), input.shape(), input.type().suggestedFormat()}),
                   {grad, input, indices}, overlap);
}

/// It keeps a byte for each window, and works the index out from that.
static void maxPool(Site &s) {
  Term x = s[0];
  Shape kernel = kernelOf(s);
  constexpr int64_t LargestUnrolled = 25;
  if (s.types.size() < 2 || product(kernel) > LargestUnrolled)
    return;
  if (s.name() != "max_pool" &&
      (kernel.size() != 2 || x.type().numel() != s.type().numel() * product(kernel)))
    return;
  const TensorType *offsets = s.joint.keep({DType::I8, s.type().shape, s.type().strides});
  Terms pooled = s.joint.addAll(Kind::Window, "_low_memory_max_pool_with_offsets",
                                {&s.type(), offsets}, x, kernel, s.constants);
  Term indices = pointwise("_low_memory_max_pool_offsets_to_indices", pooled[1], 0, DType::I64);
  s.results = {pooled[0], indices};
  s.gradient = [=, overlap = overlapOf(s), isAdaptive = s.name() != "max_pool"](Term grad) {
    Term input = windowGradient("max_pool2d_with_indices_backward", grad, x, indices, overlap);
    if (isAdaptive || overlap.size() != 2) {
      input.node().kind = Kind::Extern;
      input.node().name = "max_pool_backward";
    }
    return Terms{input};
  };
}

static void averagePool(Site &s) {
  Term x = s[0];
  bool isAdaptive = s.name() != "avg_pool";
  // Inductor leaves this one to ATen.
  if (isAdaptive && kernelOf(s).size() == 3)
    return;
  s.give(Kind::Window, isAdaptive ? "_adaptive_avg_pool2d" : "avg_pool2d", x, kernelOf(s));
  if (!isAdaptive)
    s.gradient = [=, overlap = overlapOf(s)](Term grad) {
      return Terms{windowGradient("avg_pool2d_backward", grad, x, {}, overlap)};
    };
}

/// `im2col` and `col2im` work on a padded image, whose size is all that the attributes give.
static Shape paddedImage(const Site &s, ArrayRef<Size> image) {
  Shape shape(image.drop_back(2));
  llvm::append_range(shape, s.described().attributes);
  return shape;
}

static void toColumns(Site &s) {
  Joint &joint = s.joint;
  Term image = s[0];
  if (Shape padded = paddedImage(s, image.shape()); padded != image.shape())
    image = joint.add(Kind::Gather, "constant_pad_nd", joint.keep({image.dtype(), padded}), image);
  s.give(Kind::Gather, "index", image);
}

static void fromColumns(Site &s) {
  Joint &joint = s.joint;
  Term zeros = joint.full(s.type().dtype, paddedImage(s, s.type().shape));
  Term places = joint.iota(s[0].shape().back());
  s.results = {
      joint.add(Kind::Scatter, "index_put", &zeros.type(), {zeros, places, s[0]}, {}, s.constants)};
  if (zeros.shape() != s.type().shape)
    s.give(Kind::Gather, "constant_pad_nd", s.results);
}

/// The method `unfold` is a view, and its gradient adds the windows into zeros.
static void unfoldGradient(Site &s) {
  if (s.described().effect == Effect::Allocate)
    return fromColumns(s);
  Term zeros = s.joint.full(s.type().dtype, s.type().shape);
  s.give(Kind::Scatter, "index_put", {zeros, s.joint.iota(s[0].shape().back()), s[0]});
}

static void unpool(Site &s) {
  s.give(Kind::Scatter, "index_put",
         {s.joint.full(s.type().dtype, s.type().shape), s[1] + 1, s[0]});
}

/// Reads one neighbour on each axis, or blends two or four. The attribute says how many.
class Upsampling {
public:
  explicit Upsampling(const Site &s)
      : source(s.attribute(0) > 1 ? widened(s[0]) : s[0]), type(&s.type()), taps(s.attribute(0)) {
    Joint &joint = s.joint;
    for (int axis = 2; axis < source.rank(); ++axis) {
      Shape shape(source.rank() - axis, 1);
      shape.front() = type->shape[axis];
      Term place = reshaped(converted(joint.iota(shape.front()), DType::F32) * 0.5, shape);
      Terms &each = indices.emplace_back(Terms{converted(place, DType::I64)});
      for (int tap = 1; tap < taps; ++tap)
        each.push_back(pointwise("clamp_max", each.front() + tap));
      weights.push_back(pointwise("clamp_min", place - each.front()));
    }
  }

  Term read(Terms chosen = {}) const {
    if (chosen.size() == indices.size()) {
      chosen.insert(chosen.begin(), source);
      return source.joint->add(Kind::Gather, "_unsafe_index",
                               source.joint->keep({source.dtype(), type->shape, type->strides}),
                               chosen);
    }
    Term result;
    for (Term index : indices[chosen.size()]) {
      Term next = read(with(chosen, index));
      result = result ? result + (next - result) * weights[chosen.size()] : next;
    }
    return result;
  }

  /// Each neighbour's share goes into zeros of its own.
  void spread(Term grad, Term &total, const Terms &chosen = {}) const {
    Joint &joint = *grad.joint;
    if (chosen.size() == indices.size()) {
      Terms operands{joint.full(grad.dtype(), source.shape())};
      operands.append(with(chosen, grad));
      Term part = joint.add(Kind::Scatter, "index_put", &operands.front().type(), operands);
      total = total ? total + part : part;
      return;
    }
    for (Term index : llvm::reverse(ArrayRef(indices[chosen.size()]).drop_front())) {
      Term share = grad * weights[chosen.size()];
      grad = grad + -share;
      spread(share, total, with(chosen, index));
    }
    spread(grad, total, with(chosen, indices[chosen.size()].front()));
  }

  DType dtype() const { return source.dtype(); }

private:
  static Terms with(Terms terms, Term last) {
    terms.push_back(last);
    return terms;
  }

  Term source;
  const TensorType *type;
  int taps;
  SmallVector<Terms, 2> indices;
  Terms weights;
};

static void upsample(Site &s) {
  Upsampling upsampling(s);
  s.give(upsampling.read());
  s.gradient = [=](Term grad) {
    Term total;
    upsampling.spread(converted(grad, upsampling.dtype()), total);
    return Terms{total};
  };
}

} // namespace windows

void addWindows(Decompositions &table) {
  table["max_pool"] = table["adaptive_max_pool"] = windows::maxPool;
  table["avg_pool"] = table["adaptive_avg_pool"] = windows::averagePool;
  table["max_unpool"] = windows::unpool;
  table["max_unpool_backward"] = [](Site &s) { s.give(Kind::Gather, "gather", s.operands); };
  table["unfold"] = table["fold_backward"] = windows::toColumns;
  table["fold"] = windows::fromColumns;
  table["unfold_backward"] = windows::unfoldGradient;
  table["upsample"] = windows::upsample;
}

} // namespace willfit::aot
