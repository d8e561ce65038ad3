// `torch.fft`, and the short-time transforms.
//
// Every transform is one of three kernels: real to complex, complex to real, or complex to complex.
// Before it, the input is cut or padded to the requested size.
#include "Ops/Operators.h"
#include "Ops/Tensors/Complex.h"

#include <llvm/ADT/Sequence.h>

#include <cmath>

namespace willfit {

using namespace ops;

namespace {

using SignalAxes = SmallVector<int>;

Tensor fromReal(const Tensor &input, const SignalAxes &axes, bool isOneSided);
Tensor betweenComplex(const Tensor &input, const SignalAxes &axes);

SignalAxes signalAxesOf(const Backward &b) {
  SignalAxes axes;
  for (size_t index = 0; index < b.attributes().size(); ++index)
    axes.push_back(b.attribute(index));
  return axes;
}

/// A one-sided gradient is first padded to the whole spectrum.
void fromRealBackward(Backward &b) {
  const Shape &whole = b.inputType().shape;
  Tensor spectrum = b.grad().shape() == whole
                        ? b.grad()
                        : Kernel({"zeros"}, b.grad()).make({b.grad().dtype(), whole});
  b.set(0, realPart(betweenComplex(spectrum, signalAxesOf(b))));
}

constexpr Derivative RealToComplex{saves::input(0), fromRealBackward};
constexpr Derivative ComplexToReal{
    saves::Nothing, [](Backward &b) { b.set(0, fromReal(b.grad(), signalAxesOf(b), true)); }};
constexpr Derivative ComplexToComplex{
    saves::Nothing, [](Backward &b) { b.set(0, betweenComplex(b.grad(), signalAxesOf(b))); }};

/// A radix-2 transform has `log2(n) / 2` complex products for each element, each of four real ones.
int64_t transformCost(const OperationTypes &types) {
  SmallVector<int64_t> sizes = types.result();
  double stages = 0;
  for (Size axis : types.attributes())
    stages +=
        std::log2(std::max<int64_t>({sizes[axis.value()], types.operand(0)[axis.value()], 1}));
  // One side of a real transform is half the other, and so is the work.
  int64_t elements = std::min(saturatedProduct(sizes), saturatedProduct(types.operand(0)));
  return saturatedProduct({elements, std::llround(2 * stages)});
}

/// The result has the other axes first, in the input's order of strides, and then the signal's.
Tensor transformKernel(StringRef name, const Derivative &derivative, const Tensor &input,
                       const SignalAxes &axes, TensorType type) {
  const TensorType &given = input.type();
  auto isOuter = [&](int a, int b) { return given.strides[a] > given.strides[b]; };
  SignalAxes order;
  llvm::copy_if(llvm::seq(input.rank()), std::back_inserter(order),
                [&](int axis) { return !llvm::is_contained(axes, axis); });
  llvm::stable_sort(order, isOuter);
  bool isOneBatch = true;
  for (auto [outer, inner] : llvm::zip(order, llvm::drop_begin(order, !order.empty())))
    isOneBatch &= given.strides[outer] == given.strides[inner] * given.shape[inner];
  order.append(axes);
  // The halved axis stays last.
  bool isHalved = given.dtype != type.dtype;
  std::stable_sort(order.end() - axes.size(), order.end() - isHalved, isOuter);
  Size stride = 1;
  for (int axis : llvm::reverse(order))
    type.strides[axis] = std::exchange(stride, stride * type.shape[axis]);

  bool isCuda = input.kernels().isCuda();
  // A transform to real numbers destroys its input, so it works on a copy.
  int copies = !isOneBatch + (!isComplex(type.dtype) && (isCuda || axes.size() > 1));
  // cuFFT's work area is about one spectrum.
  Size workspace = !isCuda ? 0 : isComplex(type.dtype) ? type.bytes() : given.bytes();
  return Kernel({.name = name, .derivative = &derivative, .cost = transformCost}, input)
      .attributes(Shape(axes.begin(), axes.end()))
      .scratch(given.bytes() * copies)
      .workspace({.expected = workspace, .largest = 2 * workspace, .isOptional = false})
      .make(type);
}

Tensor fromReal(const Tensor &input, const SignalAxes &axes, bool isOneSided) {
  Shape shape = input.shape();
  if (isOneSided)
    shape[axes.back()] = floorDiv(shape[axes.back()], 2) + 1;
  return transformKernel("fft_r2c", RealToComplex, input, axes,
                         {complexType(input.dtype()), shape});
}

Tensor toRealSignal(const Tensor &input, const SignalAxes &axes, Size length) {
  Shape shape = input.shape();
  shape[axes.back()] = length;
  return transformKernel("fft_c2r", ComplexToReal, input, axes, {realType(input.dtype()), shape});
}

Tensor betweenComplex(const Tensor &input, const SignalAxes &axes) {
  return transformKernel("fft_c2c", ComplexToComplex, input, axes, {input.dtype(), input.shape()});
}

DType signalType(const Tensor &input, StringRef name) {
  if (isInexact(input.dtype()) && info(input.dtype()).bits < 32)
    throw Failure{.id = Diag::DtypeMismatch,
                  .message = fmt::format("`{}` needs at least single precision, but gets {}", name,
                                         input.str()),
                  .hint = "cast it with `.float()`; on CUDA, autocast does not"};
  return isInexact(input.dtype()) ? input.dtype() : DType::F32;
}

Tensor resizeSignal(Tensor signal, const SignalAxes &axes, ArrayRef<Size> sizes) {
  Shape padding(2 * signal.shape().size(), 0);
  bool grows = false;
  for (auto [axis, size] : llvm::zip(axes, sizes)) {
    if (size < signal.size(axis))
      signal = narrow(signal, axis, size);
    padding[padding.size() - 1 - (2 * static_cast<size_t>(axis))] = size - signal.size(axis);
    grows |= size > signal.size(axis);
  }
  return grows ? pad(signal, padding) : signal;
}

enum class Signal : uint8_t { Complex, FromReal, ToReal };

SignalAxes transformedAxes(const Arguments &a) {
  const Tensor &input = a.input();
  if (a.has("dim"))
    return a.axes("dim", input);
  int count = a.signature->name.ends_with("2") ? 2
              : a.has("s")                     ? static_cast<int>(a.sizes("s").size())
                                               : input.rank();
  requireRank(input, std::max(count, 1), INT_MAX, fmt::format("`{}`", a.signature->name));
  return llvm::to_vector(llvm::seq(input.rank() - count, input.rank()));
}

/// The size of the signal on each axis.
Shape signalSizes(const Arguments &a, const SignalAxes &axes) {
  StringRef name = a.takes("n") ? "n" : "s";
  Shape sizes = a.has(name) ? a.sizes(name) : Shape(axes.size(), -1);
  if (sizes.size() != axes.size() || sizes.empty())
    a.reject(name, fmt::format("`{}` needs one size for each transformed axis", name));
  for (auto [size, axis] : llvm::zip(sizes, axes)) {
    bool isHalved = static_cast<Signal>(a.variant) == Signal::ToReal && axis == axes.back();
    if (size == -1)
      size = isHalved ? 2 * (a.input().size(axis) - 1) : a.input().size(axis);
    if (size < 1)
      fail(Diag::InvalidSize, "`{}` needs at least one point on axis {}, but has {}",
           a.signature->name, axis, size);
  }
  return sizes;
}

Object fourierTransform(Arguments &a) {
  StringRef name = a.signature->name;
  auto kind = static_cast<Signal>(a.variant);
  requireRank(a.input(), 1, INT_MAX, fmt::format("`{}`", name));
  DType dtype = signalType(a.input(), name);
  if (kind == Signal::FromReal && isComplex(dtype))
    fail(Diag::DtypeMismatch, "`{}` needs a real tensor, not {}", name, a.input().str());
  SignalAxes axes = transformedAxes(a);
  Shape sizes = signalSizes(a, axes);
  Size length = sizes.back();
  if (kind == Signal::ToReal) {
    sizes.back() = floorDiv(length, 2) + 1;
    Tensor spectrum = to(a.input(), complexType(dtype));
    spectrum = resizeSignal(spectrum, axes, sizes);
    return toRealSignal(spectrum, axes, length);
  }
  // Along one axis, a real input need not be made complex first.
  bool staysReal = !isComplex(dtype) && (kind == Signal::FromReal || a.takes("n"));
  Tensor signal = to(a.input(), staysReal ? dtype : complexType(dtype));
  signal = resizeSignal(signal, axes, sizes);
  return staysReal ? fromReal(signal, axes, kind == Signal::FromReal)
                   : betweenComplex(signal, axes);
}

Object shiftSpectrum(Arguments &a) {
  requireRank(a.input(), 1, INT_MAX, fmt::format("`{}`", a.signature->name));
  Object axes = Object::tupleOf(a.axes("dim", a.input()));
  return call("roll", *a.builder, {{a["input"]}, {axes}, {axes}});
}

Object frequencies(Arguments &a) {
  Size count = a.variant ? floorDiv(a.positive("n"), 2) + 1 : a.positive("n");
  return fresh(*a.builder, a.signature->name, {a.dtype().value_or(DType::F32), count});
}

/// Overlapping frames are summed back through a flat index of each of their elements.
void framesBackward(Backward &b) {
  Tensor summed = Kernel({"zeros"}, b.grad()).make(b.gradientType(0));
  if (b.resultType().strides[1] < b.resultType().shape[2]) {
    Tensor places = fresh(b.builder, "arange", {DType::I64, summed.numel()});
    Tensor framed = Kernel({"clone"}, places).make({DType::I64, b.grad().shape()});
    Kernel({"index_add"}, {summed, framed, contiguous(b.grad())}).overwrite();
  }
  b.set(0, summed);
}

/// A view of `[batch, samples]` as `[batch, frames, length]`.
Tensor framesOf(const Tensor &signal, Size length, Size hop) {
  static constexpr Derivative Framing{saves::Nothing, framesBackward};
  const Shape &strides = signal.type().strides;
  return Kernel({"as_strided", OpClass::View, &Framing}, signal)
      .view({signal.dtype(),
             {signal.size(0), floorDiv(signal.size(1) - length, hop) + 1, length},
             {strides[0], hop * strides[1], strides[1]}});
}

Size hopLength(const Arguments &a) {
  Size hop = a.has("hop_length") ? a.size("hop_length") : floorDiv(a.positive("n_fft"), 4);
  if (hop < 1)
    a.reject("hop_length", fmt::format("`hop_length` must be positive, not {}", hop));
  return hop;
}

/// Padded to a frame's length. Undefined if there is none, and a frame needs none.
Tensor frameWindow(const Arguments &a, DType dtype) {
  Size frame = a.positive("n_fft");
  Size length = a.has("win_length") ? a.positive("win_length") : frame;
  if (length > frame)
    a.reject("win_length",
             fmt::format("`win_length` is {}, more than `n_fft` of {}", length, frame));
  Tensor window = a.optionalTensor("window");
  if (window)
    requireShape(window, length, "the window");
  if (length == frame)
    return window;
  return window ? pad(window, {Size(0), frame - length}) : zeros(*a.builder, dtype, frame);
}

Object shortTimeTransform(Arguments &a) {
  requireRank(a.input(), 1, 2, "`stft`");
  requireFloating(a.input(), "stft");
  DType dtype = signalType(a.input(), "stft");
  if (!a.has("return_complex") && !isComplex(dtype))
    fail(Diag::MissingArgument, "`stft` of a real signal needs `return_complex`");
  Size length = a.positive("n_fft");
  Tensor signal = a.input().rank() == 1 ? unsqueeze(a.input(), 0) : a.input();
  if (Size half = floorDiv(length, 2); a.flag("center"))
    signal = squeeze(pad(unsqueeze(signal, 0), {half, half}, a.string("pad_mode")), 0);
  if (length > signal.size(1))
    fail(Diag::KernelTooLarge, "a frame of {} does not fit in {}", length, a.input().str());
  Tensor window = frameWindow(a, dtype);
  Tensor frames = framesOf(signal, length, hopLength(a));
  if (window)
    frames = frames * window;
  if (isComplex(frames.dtype()) && a.has("onesided") && a.flag("onesided"))
    a.reject("onesided", "the spectrum of a complex signal cannot be one-sided");
  Tensor spectrum = transpose(
      isComplex(frames.dtype()) ? betweenComplex(frames, {2})
                                : fromReal(frames, {2}, !a.has("onesided") || a.flag("onesided")));
  if (a.input().rank() == 1)
    spectrum = squeeze(spectrum, 0);
  return a.has("return_complex") && !a.flag("return_complex") ? asReal(spectrum) : spectrum;
}

/// Sums `[batch, frames, length]` into `[batch, samples]`.
Tensor overlapAndAdd(const Tensor &frames, Size hop) {
  static constexpr Derivative Overlapping{
      saves::Nothing,
      [](Backward &b) { b.set(0, framesOf(b.grad(), b.inputType().shape[2], b.attributes()[0])); }};
  Size samples = frames.size(2) + hop * (frames.size(1) - 1);
  return Kernel({"unfold_backward", OpClass::Opaque, &Overlapping}, frames)
      .attributes(hop)
      .make({frames.dtype(), {frames.size(0), samples}});
}

Object inverseShortTimeTransform(Arguments &a) {
  requireRank(a.input(), 2, 3, "`istft`");
  requireDType(a.input(), {DType::C64, DType::C128}, "the input of `istft`");
  Size length = a.positive("n_fft");
  Size half = floorDiv(length, 2);
  Tensor frames = transpose(a.input().rank() == 2 ? unsqueeze(a.input(), 0) : a.input());
  bool isOneSided = a.has("onesided") ? a.flag("onesided") : frames.size(2) != length;
  if (Size wanted = isOneSided ? half + 1 : length; frames.size(2) != wanted)
    fail(Diag::ShapeMismatch, "`istft` expects {} frequencies, but {} has {}", wanted,
         a.input().str(), frames.size(2));
  if (isOneSided && a.flag("return_complex"))
    a.reject("return_complex", "a one-sided spectrum gives a real signal");
  DType real = realType(frames.dtype());
  Tensor window = frameWindow(a, real);
  if (!window)
    window = fresh(*a.builder, "ones", {real, length});
  frames = a.flag("return_complex")
               ? betweenComplex(frames, {2})
               : toRealSignal(resizeSignal(frames, {2}, half + 1), {2}, length);
  Tensor windowed = frames * window;
  Tensor signal = overlapAndAdd(windowed, hopLength(a));
  Tensor envelope =
      overlapAndAdd(expand(pow(window, C), {Size(1), frames.size(1), length}), hopLength(a));
  Size margin = a.flag("center") ? half : 0;
  Size wanted = a.has("length") ? a.positive("length") : signal.size(1) - 2 * margin;
  Size kept = std::min(wanted, signal.size(1) - margin);
  envelope = narrow(envelope, 1, kept);
  untracked("abs", envelope); // to check that it is nowhere zero
  signal = narrow(signal, 1, kept) / envelope;
  signal = resizeSignal(signal, {1}, wanted);
  return a.input().rank() == 2 ? squeeze(signal, 0) : signal;
}

} // namespace

void registerFourier(Registry &registry) {
  registry.describe("Fourier transforms",
                    "`torch.fft`, in f32 or f64; the `2` forms default to the last two axes. A "
                    "transform of a real signal keeps it for the backward pass, which makes two "
                    "whole spectra. On CUDA, cuFFT's work area is taken to be one spectrum.");
  constexpr std::array<std::pair<StringRef, Signal>, 6> Transforms{{{"fft", Signal::Complex},
                                                                    {"ifft", Signal::Complex},
                                                                    {"rfft", Signal::FromReal},
                                                                    {"irfft", Signal::ToReal},
                                                                    {"hfft", Signal::ToReal},
                                                                    {"ihfft", Signal::FromReal}}};
  for (auto [name, kind] : Transforms)
    for (StringRef form :
         {"(input, n=None, dim=-1", "2(input, s=None, dim=None", "n(input, s=None, dim=None"})
      if (!name.contains('h') || form.starts_with("("))
        registry
            .function(Functional,
                      fmt::format("{}{}, norm=None|'forward'|'backward'|'ortho')", name, form),
                      fourierTransform, static_cast<int>(kind))
            .cast = Cast::FloatOnCpu;
  for (StringRef name : {"fftshift", "ifftshift"})
    registry.function(Functional, name.str() + "(input, dim=None)", shiftSpectrum);
  for (StringRef name : {"fftfreq", "rfftfreq"})
    registry.function(Functional, name.str() + "(n, d=1.0, *, dtype=None, device=None)",
                      frequencies, name == "rfftfreq");

  registry.describe("Fourier transforms",
                    "Short-time transforms. A window makes a copy of every frame.");
  constexpr StringRef Frames =
      "input, n_fft, hop_length=None, win_length=None, window=None, center=True";
  registry
      .function(TensorOp,
                fmt::format("stft({}, pad_mode='reflect'|'constant'|'replicate'|'circular', "
                            "normalized=False, onesided=None, return_complex=None)",
                            Frames),
                shortTimeTransform)
      .cast = Cast::FloatOnCpu;
  registry.function(
      TensorOp,
      fmt::format("istft({}, normalized=False, onesided=None, length=None, return_complex=False)",
                  Frames),
      inverseShortTimeTransform);
}

} // namespace willfit
