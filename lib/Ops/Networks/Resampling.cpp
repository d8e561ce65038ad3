// Padding, upsampling, and operators that rearrange an image's pixels.
#include "Ops/Core/Instance.h"
#include "Ops/Core/Layouts.h"
#include "Ops/Networks/Window.h"
#include "Ops/Second/Second.h"

namespace willfit {

using namespace ops;

namespace {

/// The gradient is laid out as the incoming one suggests.
constexpr Derivative InGradientFormat{
    saves::Nothing, [](Backward &b) { b.setAllByKernel(b.grad().type().suggestedFormat()); },
    &second::Adjoint};

constexpr Derivative Bicubic{saves::Nothing, rules::contiguous, &second::Adjoint};

/// Constant padding that adds nothing clones what is left, and so keeps the order of the axes.
TensorType paddedType(const TensorType &input, ArrayRef<Size> shape, ArrayRef<Size> amounts,
                      int sign) {
  if (!input.isContiguous() && llvm::none_of(amounts, [&](Size each) { return each * sign > 0; }))
    return TensorType(input.dtype, shape, input.strides).like();
  return {input.dtype, shape, input.suggestedFormat()};
}

/// The attributes are the amounts, which the gradient is padded by in reverse.
constexpr Derivative ConstantPadding{
    saves::Nothing,
    [](Backward &b) {
      b.set(0,
            b.kernel().make(paddedType(b.grad().type(), b.inputType().shape, b.attributes(), -1)));
    },
    &second::Adjoint};
constexpr Derivative EdgePadding{
    saves::input(0),
    [](Backward &b) { b.setAllByKernel(formatKeptOnCpu(b.builder.kernels, b.inputType())); },
    &second::SavingAdjoint};
/// CUDA's is one permuting copy, which reads any layout.
constexpr Derivative Shuffling{
    saves::Nothing,
    [](Backward &b) {
      b.set(0, b.kernel().make(
                   b.gradientType(0, formatKeptOnCpu(b.builder.kernels, b.grad().type()))));
    },
    &second::Adjoint};

/// Fills a new tensor slice by slice, which autograd follows copy by copy.
Tensor padCircularly(const Tensor &input, ArrayRef<Size> shape, ArrayRef<Size> amounts) {
  int first = input.rank() - static_cast<int>(amounts.size() / 2);
  auto sides = [&](int axis) {
    return amounts.slice(2 * static_cast<size_t>(input.rank() - 1 - axis), 2);
  };
  Tensor output = fresh(input.builder(), "pad", {input.dtype(), shape});
  Tensor target = output;
  Tensor source = input;
  for (int axis = input.rank(); axis-- > first;) {
    Size kept =
        input.size(axis) + std::min<Size>(sides(axis)[0], 0) + std::min<Size>(sides(axis)[1], 0);
    target = narrow(target, axis, kept);
    source = narrow(source, axis, kept);
  }
  copyInto(target, source);
  for (int axis = input.rank(); axis-- > first;)
    for (Size amount : sides(axis))
      if (amount > 0) {
        target = narrow(output, axis, amount);
        copyInto(target, narrow(output, axis, amount));
      }
  return output;
}

Shape interpolatedSize(const Arguments &a, size_t count) {
  if (a.has("size") == a.has("scale_factor"))
    fail(Diag::InvalidArgument, "exactly one of `size` and `scale_factor` must be given");
  if (a.has("size"))
    return a.sizes("size", count, 1);
  const Sequence *factors = a["scale_factor"].shared<Sequence>();
  if (factors && factors->items.size() != count)
    a.reject("scale_factor", fmt::format("{} has {} spatial axes, but {} factors are given",
                                         a.input().str(), count, factors->items.size()));
  Shape size;
  for (auto [axis, original] : llvm::enumerate(ArrayRef(a.input().shape()).take_back(count))) {
    size.push_back(scaleSize(original, factors ? factors->items[axis].real("a factor")
                                               : a.real("scale_factor")));
    if (size.back() < 1)
      a.reject("scale_factor", fmt::format("this scale leaves nothing of axis {} of {}", axis + 2,
                                           a.input().str()));
  }
  return size;
}

Object interpolate(Arguments &a) {
  const Tensor &input = a.input();
  StringRef mode = a.string("mode");
  int rank = mode == "linear" ? 3 : mode == "trilinear" ? 5 : mode.starts_with("bi") ? 4 : 0;
  requireRank(input, rank ? rank : 3, rank ? rank : 5, fmt::format("{} interpolation", mode));
  if (rank == 0 && a.has("align_corners"))
    a.reject("align_corners", fmt::format("`align_corners` has no meaning in mode `{}`", mode));
  if (input.dtype() != DType::U8)
    requireFloating(input, "interpolate");
  Shape size = interpolatedSize(a, input.rank() - 2);
  if (mode == "area")
    return adaptiveAveragePool(input, size);
  size.insert(size.begin(), {input.size(0), input.size(1)});
  // How many neighbours it reads on each axis.
  int taps = mode == "bicubic" ? 4 : rank == 0 ? 1 : 2;
  return Kernel({"upsample", OpClass::Opaque, mode == "bicubic" ? &Bicubic : &InGradientFormat},
                input)
      .attributes({taps})
      .make({input.dtype(), size, input.type().suggestedFormat()});
}

Object shufflePixels(Arguments &a) {
  const Tensor &input = a.input();
  requireRank(input, 3, INT_MAX, fmt::format("`{}`", a.signature->name));
  StringRef name = a.signature->parameters[1].name;
  Size factor = a.positive(name);
  Shape shape = input.shape();
  for (int axis = input.rank() - 3; axis < input.rank(); ++axis) {
    bool isChannel = axis == input.rank() - 3;
    Size scale = isChannel ? factor * factor : factor;
    bool shrinks = isChannel == (name == "upscale_factor");
    if (shrinks && shape[axis] % scale != 0)
      a.reject(name,
               fmt::format("{} has {} on axis {}, which {} does not divide", input.str(),
                           shape[axis], axis, scale),
               Diag::NotDivisible);
    shape[axis] = shrinks ? floorDiv(shape[axis], scale) : shape[axis] * scale;
  }
  return Kernel({a.signature->name, OpClass::Opaque, &Shuffling}, input)
      .make({input.dtype(), shape, formatKeptOnCpu(input.kernels(), input.type())});
}

Object shuffleChannels(Arguments &a) {
  const Tensor &input = a.input();
  requireRank(input, 3, INT_MAX, "`channel_shuffle`");
  requireDivisible(input.size(1), "the channel count", a.positive("groups"), "groups");
  return Kernel({"channel_shuffle", OpClass::Opaque, &InGradientFormat}, input)
      .make({input.dtype(), input.shape(), input.type().suggestedFormat()});
}

/// The kernel starts from a tensor like its input, and shrinking that frees nothing.
Tensor withStorageOfInput(Kernel kernel, const Tensor &input, const TensorType &type) {
  return kernel.storageBytes(std::max(input.type().bytes(), type.bytes())).make(type);
}

constexpr Derivative Refolding{
    saves::Nothing,
    [](Backward &b) { b.set(0, withStorageOfInput(b.kernel(), b.grad(), b.gradientType(0))); },
    &second::Adjoint};

/// The height and width of the image with its padding, for a compiler to read.
Shape paddedSides(const Arguments &a, ArrayRef<Size> image) {
  Shape sides(image.take_back(2));
  for (auto [side, padding] : llvm::zip(sides, a.sizes("padding", 2, 0)))
    side += 2 * padding;
  return sides;
}

Object unfold(Arguments &a) {
  const Tensor &input = a.input();
  requireRank(input, 3, 4, "`unfold`");
  Window window(a, input, a.sizes("kernel_size", 2, 1));
  Shape shape(ArrayRef(input.shape()).drop_back(2));
  shape.back() *= product(window.kernel);
  shape.push_back(product(window.output));
  return withStorageOfInput(Kernel({"unfold", OpClass::Opaque, &Refolding}, input)
                                .attributes(paddedSides(a, input.shape())),
                            input, {input.dtype(), shape});
}

Object fold(Arguments &a) {
  const Tensor &input = a.input();
  requireRank(input, 2, 3, "`fold`");
  Shape kernel = a.sizes("kernel_size", 2, 1);
  requireDivisible(input.size(-2), "the channel count", product(kernel), "kernel_size");
  Shape shape(ArrayRef(input.shape()).drop_back());
  shape.back() = floorDiv(shape.back(), product(kernel));
  shape.append(a.sizes("output_size", 2, 1));
  Tensor output = withStorageOfInput(
      Kernel({"fold", OpClass::Opaque, &Refolding}, input).attributes(paddedSides(a, shape)), input,
      {input.dtype(), shape});
  Size blocks = product(Window(a, output, kernel).output);
  if (!a.builder->agree(blocks, input.size(-1)))
    fail(Diag::ShapeMismatch, "the output {} has {} blocks, but {} has {} on its last axis",
         output.str(), blocks, input.str(), input.size(-1));
  return output;
}

Object padLayer(Instance &self, Arguments &a) {
  StringRef name = self.typeName();
  StringRef mode = name.starts_with("Reflection")    ? "reflect"
                   : name.starts_with("Replication") ? "replicate"
                   : name.starts_with("Circular")    ? "circular"
                                                     : "constant";
  return pad(a.input(),
             self.hyperparameters.sizes("padding", 2 * static_cast<size_t>(a.variant), INT32_MIN),
             mode);
}

} // namespace

Tensor ops::pad(const Tensor &given, ArrayRef<Size> amounts, StringRef mode) {
  if (amounts.size() % 2 != 0)
    fail(Diag::InvalidArgument, "padding takes two amounts for each axis, but gets {}",
         amounts.size());
  int count = static_cast<int>(amounts.size() / 2);
  bool isConstant = mode == "constant";
  requireRank(given, isConstant ? count : count + 1, isConstant ? INT_MAX : count + 2,
              fmt::format("{} padding of {} axes", mode, count));
  Shape shape = given.shape();
  for (auto [index, amount] : llvm::enumerate(amounts)) {
    size_t axis = shape.size() - 1 - (index / 2);
    Size size = given.shape()[axis];
    if ((mode == "reflect" && amount >= size) || (mode == "circular" && amount > size))
      fail(Diag::KernelTooLarge, "{} padding of {} is too much for the {} on axis {} of {}", mode,
           amount, size, axis, given.str());
    shape[axis] += amount;
  }
  if (mode == "circular")
    return padCircularly(given, shape, amounts);
  if (isConstant)
    return Kernel({"pad", OpClass::Opaque, &ConstantPadding}, given)
        .attributes(amounts)
        .make(paddedType(given.type(), shape, amounts, 1));
  Tensor input = given;
  AutocastScope cast(mode == "reflect" && count == 3 ? Cast::None : Cast::FloatOnCpu, &input,
                     AutocastScope::OfKernel);
  MemoryFormat format = input.rank() == count + 2 ? formatKeptOnCpu(input.kernels(), input.type())
                                                  : MemoryFormat::Contiguous;
  return Kernel({"pad", OpClass::Opaque, &EdgePadding}, input)
      .scratch(mode == "reflect" ? repackedBytes(input.kernels(), input.type()) : 0)
      .make({input.dtype(), shape, format});
}

void registerResampling(Registry &registry) {
  registry.describe(
      "Padding and resampling",
      "Padding copies. Reflection and replication keep their input for the backward pass.");
  for (StringRef name : {"Zero", "Constant", "Reflection", "Replication", "Circular"})
    for (int n : {1, 2, 3})
      registry.layer(
          fmt::format("{}Pad{}d(padding{}, *, {})", name, n, name == "Constant" ? ", value" : "",
                      DataFormat),
          {.forward = padLayer, .channelAxis = -n - 1, .keepsChannels = true, .variant = n});
  registry.function(
      Functional, "pad(input, pad, mode='constant'|'reflect'|'replicate'|'circular', value=None)",
      [](Arguments &a) -> Object { return pad(a.input(), a.sizes("pad"), a.string("mode")); });

  registry.describe("Padding and resampling", "These keep nothing for the backward pass.");
  constexpr StringRef Scaling = "size=None, scale_factor=None, "
                                "mode='nearest'|'linear'|'bilinear'|'bicubic'|'trilinear'|'area'|'"
                                "nearest-exact', align_corners=None, recompute_scale_factor=None";
  registry.layer(fmt::format("Upsample({}, *, {})", Scaling, DataFormat),
                 {.function = "interpolate", .channelAxis = 1, .keepsChannels = true});
  for (StringRef name : {"UpsamplingNearest2d", "UpsamplingBilinear2d"})
    registry.layer(fmt::format("{}(size=None, scale_factor=None, *, mode=None)", name),
                   {.forward =
                        [](Instance &self, Arguments &a) {
                          return call("interpolate", *a.builder,
                                      {{a["input"]},
                                       {self.hyperparameters["size"]},
                                       {self.hyperparameters["scale_factor"]}});
                        },
                    .ranks = {4, 4},
                    .keepsChannels = true});
  registry
      .function(Functional, fmt::format("interpolate(input, {}, antialias=False)", Scaling),
                interpolate)
      .cast = Cast::FloatOnCuda;
  auto add = [&](StringRef layer, StringRef function, StringRef parameters, Builtin::Call call) {
    registry.layer(fmt::format("{}({})", layer, parameters), {.function = function});
    registry.function(function.contains("shuffle") ? Functional | Torch : Functional,
                      fmt::format("{}(input, {})", function, parameters), call);
  };
  add("PixelShuffle", "pixel_shuffle", "upscale_factor", shufflePixels);
  add("PixelUnshuffle", "pixel_unshuffle", "downscale_factor", shufflePixels);
  add("ChannelShuffle", "channel_shuffle", "groups", shuffleChannels);
  add("Unfold", "unfold", "kernel_size, dilation=1, padding=0, stride=1", unfold);
  add("Fold", "fold", "output_size, kernel_size, dilation=1, padding=0, stride=1", fold);
}

} // namespace willfit
