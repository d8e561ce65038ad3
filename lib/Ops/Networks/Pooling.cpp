// Max, average and adaptive pooling. The 1-d forms run the 2-d kernels on a view, as PyTorch's do.
#include "Ops/Core/Instance.h"
#include "Ops/Core/Layouts.h"
#include "Ops/Networks/Window.h"
#include "Ops/Second/Second.h"

namespace willfit {

using namespace ops;

namespace {

constexpr Derivative MaxPooling{saves::input(0) | saves::result(1), rules::inInputFormat,
                                &second::SavingAdjoint};
constexpr Derivative AveragePooling{saves::input(0), rules::inInputFormat, &second::SavingAdjoint};
constexpr Derivative VolumeMaxPooling{saves::input(0) | saves::result(1), rules::contiguous,
                                      &second::SavingAdjoint};
constexpr Derivative VolumeAveragePooling{saves::input(0), rules::contiguous,
                                          &second::SavingAdjoint};
/// It gathers from the gradient, once that is laid out as the indices are.
constexpr Derivative Unpooling{
    saves::input(1),
    [](Backward &b) {
      Tensor original =
          std::exchange(b.grads[0], contiguous(b.grad(), b.inputType(1).suggestedFormat()));
      b.set(0, b.kernel().make(b.gradientType(0)));
      b.grads[0] = original;
    },
    &second::Adjoint};
/// CUDA's kernel for this works on contiguous copies of all that it reads and writes.
constexpr Derivative AdaptiveMaxPooling{
    saves::input(0) | saves::result(1),
    [](Backward &b) {
      TensorType type = b.gradientType(0, b.inputType().suggestedFormat());
      Size copies = 0;
      for (const TensorType &each : {type, b.grad().type(), b.resultType(1)})
        copies += repackedBytes(b.builder.kernels, each);
      b.set(0, b.kernel().scratch(copies).make(type));
    },
    &second::SavingAdjoint};

enum class Pool : uint8_t { Max, Average, AdaptiveMax, AdaptiveAverage };

Cast castOf(size_t spatialAxes) { return spatialAxes == 3 ? Cast::FloatOnCpu : Cast::None; }

Shape withSpatialSize(const Tensor &input, ArrayRef<Size> size) {
  Shape shape(ArrayRef(input.shape()).drop_back(size.size()));
  llvm::append_range(shape, size);
  return shape;
}

/// The pooled tensor, and for the max pools its indices.
SmallVector<Tensor, 3> runKernel(Pool pool, const Tensor &input, ArrayRef<Size> size,
                                 const Window *window = nullptr) {
  if (size.size() == 1) {
    SmallVector<Tensor, 3> results = runKernel(pool, unsqueeze(input, -2), {1, size[0]}, window);
    for (Tensor &result : results)
      result = squeeze(result, -2);
    return results;
  }
  static constexpr std::array<StringRef, 4> Names{"max_pool", "avg_pool", "adaptive_max_pool",
                                                  "adaptive_avg_pool"};
  bool isMax = pool == Pool::Max || pool == Pool::AdaptiveMax;
  bool keepsFormat =
      input.shape().size() == size.size() + 2 && (size.size() == 2 || pool == Pool::Max);
  MemoryFormat format = keepsFormat ? input.type().suggestedFormat() : MemoryFormat::Contiguous;
  SmallVector<TensorType, 2> types{{input.dtype(), withSpatialSize(input, size), format}};
  if (isMax)
    types.emplace_back(DType::I64, withSpatialSize(input, size), format);
  bool isAdaptiveMax = pool == Pool::AdaptiveMax;
  Size copies = repackedBytes(input.kernels(), input.type(),
                              isAdaptiveMax ? MemoryFormat::Contiguous : format);
  for (const TensorType &type : types)
    copies += isAdaptiveMax ? repackedBytes(input.kernels(), type) : 0;
  const Derivative &maxPooling = isAdaptiveMax ? AdaptiveMaxPooling : MaxPooling;
  const Derivative &derivative = isMax ? (keepsFormat ? maxPooling : VolumeMaxPooling)
                                       : (keepsFormat ? AveragePooling : VolumeAveragePooling);
  // A compiler reads the kernel and the stride. An adaptive pool's are those of even windows.
  Shape attributes(2 * size.size(), 1);
  for (size_t back = 1; back <= (window ? window->kernel.size() : size.size()); ++back) {
    Size even = window ? 0 : ceilDiv(*(input.shape().end() - back), *(size.end() - back));
    attributes[size.size() - back] = window ? *(window->kernel.end() - back) : even;
    attributes[attributes.size() - back] = window ? *(window->stride.end() - back) : even;
  }
  return Kernel({Names[static_cast<size_t>(pool)], OpClass::Opaque, &derivative}, input)
      .attributes(attributes)
      .scratch(copies)
      .makeAll(types);
}

void checkRank(const Arguments &a) {
  requireRank(a.input(), a.variant + 1, a.variant + 2, fmt::format("`{}`", a.signature->name));
}

Window poolingWindow(const Arguments &a) {
  checkRank(a);
  Window window(a, a.input(), a.sizes("kernel_size", a.variant, 1));
  for (auto [padding, kernel] : llvm::zip(window.padding, window.kernel))
    if (!a["padding"].is<StringRef>() && padding * 2 > kernel)
      a.reject("padding", fmt::format("the padding of {} is more than half the kernel of {}",
                                      padding, kernel));
  return window;
}

Object pooled(const Arguments &a, ArrayRef<Tensor> results) {
  return a.flag("return_indices") ? Object::tupleOf(results) : results.front();
}

Object maxPool(Arguments &a) {
  Window window = poolingWindow(a);
  Tensor input = window.padUnevenly(a.input());
  bool needsIndices = a.flag("return_indices");
  AutocastScope cast(needsIndices ? Cast::None : castOf(a.variant), &input);
  if (a.variant == 1 && !needsIndices && !input.isTracked() &&
      input.kernels().poolsWithoutIndices())
    return Kernel({"max_pool"}, input).make({input.dtype(), withSpatialSize(input, window.output)});
  return pooled(a, runKernel(Pool::Max, input, window.output, &window));
}

Tensor average(Tensor input, const Window &window) {
  AutocastScope cast(castOf(window.output.size()), &input, AutocastScope::OfKernel);
  if (input.dtype() != DType::I64)
    requireFloating(input, "avg_pool");
  return runKernel(Pool::Average, input, window.output, &window).front();
}

Object averagePoolOf(Arguments &a) {
  Window window = poolingWindow(a);
  return average(window.padUnevenly(a.input()), window);
}

/// `None` keeps an axis as it is.
Shape adaptiveSize(const Arguments &a) {
  checkRank(a);
  Arguments resolved = a;
  if (const Sequence *sequence = a["output_size"].shared<Sequence>();
      sequence && std::ssize(sequence->items) == a.variant) {
    std::vector<Object> sizes = sequence->items;
    for (auto [size, original] : llvm::zip(sizes, ArrayRef(a.input().shape()).take_back(a.variant)))
      size = size.is<None>() ? original : size;
    resolved.set("output_size", Object::tuple(sizes));
  }
  return resolved.sizes("output_size", a.variant, 1);
}

Object adaptiveMaxPool(Arguments &a) {
  Shape size = adaptiveSize(a);
  Tensor input = a.input();
  AutocastScope cast(castOf(a.variant), &input, AutocastScope::OfKernel);
  return pooled(a, runKernel(Pool::AdaptiveMax, input, size));
}

Object powerPool(Arguments &a) {
  checkRank(a);
  a.real("norm_type");
  Tensor pooled =
      average(pow(a.input(), C), Window(a, a.input(), a.sizes("kernel_size", a.variant, 1)));
  Tensor sign = unary("sign", pooled);
  Tensor result = relu(unary("abs", pooled));
  result = std::exchange(sign, {}) * result;
  result = result * operand(*a.builder, 1);
  return pow(result, C);
}

Object maxUnpool(Arguments &a) {
  checkRank(a);
  Tensor input = a.input();
  requireDType(a.tensor("indices"), DType::I64, "`indices`");
  requireShape(a.tensor("indices"), input.shape(), "`indices`");
  Shape kernel = a.sizes("kernel_size", a.variant, 1);
  Shape stride = a.has("stride") ? a.sizes("stride", a.variant, 1) : kernel;
  Shape padding = a.sizes("padding", a.variant, 0);
  Shape size;
  for (auto [axis, original] : llvm::enumerate(ArrayRef(input.shape()).take_back(a.variant)))
    size.push_back((original - 1) * stride[axis] + kernel[axis] - 2 * padding[axis]);
  if (a.has("output_size")) {
    Shape requested = a.sizes("output_size");
    if (requested.size() < size.size())
      a.reject("output_size", "`output_size` must give every spatial axis");
    size = Shape(ArrayRef(requested).take_back(a.variant));
  }
  AutocastScope cast(Cast::FloatOnCpu, &input, AutocastScope::OfKernel);
  return Kernel({"max_unpool", OpClass::Opaque, &Unpooling}, {input, a.tensor("indices")})
      .scratch(repackedBytes(input.kernels(), input.type()) +
               repackedBytes(input.kernels(), a.tensor("indices").type()))
      .make({input.dtype(), withSpatialSize(input, size),
             formatKeptOnCpu(input.kernels(), input.type())});
}

} // namespace

Tensor ops::averagePool(const Tensor &input, ArrayRef<Size> kernel) {
  return average(input, Window(input, kernel));
}

Tensor ops::adaptiveAveragePool(Tensor input, ArrayRef<Size> size) {
  AutocastScope cast(castOf(size.size()), &input);
  requireFloating(input, "adaptive_avg_pool");
  if (product(size) != 1)
    return runKernel(Pool::AdaptiveAverage, input, size).front();
  SmallVector<int> axes;
  for (int axis = input.rank() - static_cast<int>(size.size()); axis < input.rank(); ++axis)
    axes.push_back(axis);
  Tensor averaged = mean(input, axes, true);
  if (size.size() == 1)
    return view(averaged, averaged.shape());
  if (input.type().suggestedFormat() == MemoryFormat::Contiguous ||
      input.shape().size() != size.size() + 2)
    return averaged;
  return Kernel({"as_strided", OpClass::View, &FromShape}, averaged)
      .alias({averaged.dtype(), averaged.shape(), MemoryFormat::ChannelsLast});
}

void registerPooling(Registry &registry) {
  auto add = [&](StringRef layer, StringRef function, StringRef layerParameters,
                 StringRef parameters, Builtin::Call call, int n) {
    std::string name = fmt::format("{}{}d", function, n);
    registry.layer(fmt::format("{}{}d({}, *, {})", layer, n, layerParameters, DataFormat),
                   {.function = name,
                    .channelAxis = -n - 1,
                    .ranks = {n + 1, n + 2},
                    .keepsChannels = true,
                    .variant = n});
    registry.function(Functional, fmt::format("{}(input, {})", name, parameters), call, n);
  };
  std::string start = "kernel_size, stride=None, padding=0|'same'|'valid'";
  registry.describe("Pooling",
                    "Max pooling also allocates an `i64` index for each result, even in inference, "
                    "unless it is 1-d. The backward pass keeps the indices and the input.");
  for (int n : {1, 2, 3})
    add("MaxPool", "max_pool", start + ", dilation=1, return_indices=False, ceil_mode=False",
        start + ", dilation=1, ceil_mode=False, return_indices=False", maxPool, n);
  for (int n : {1, 2, 3})
    add("AdaptiveMaxPool", "adaptive_max_pool", "output_size, return_indices=False",
        "output_size, return_indices=False", adaptiveMaxPool, n);
  for (int n : {1, 2, 3}) {
    std::string name = fmt::format("max_unpool{}d", n);
    registry.layer(
        fmt::format("MaxUnpool{}d(kernel_size, stride=None, padding=0)", n),
        {.function = name, .inputs = "(input, indices, output_size=None)", .keepsChannels = true});
    registry.function(Functional,
                      name +
                          "(input, indices, kernel_size, stride=None, padding=0, output_size=None)",
                      maxUnpool, n);
  }
  registry.describe("Pooling", "Average pooling keeps its input for the backward pass. Adaptive "
                               "pooling to size 1 is a mean, and keeps nothing.");
  for (int n : {1, 2, 3}) {
    std::string parameters = start + ", ceil_mode=False, count_include_pad=True" +
                             (n > 1 ? ", divisor_override=None" : "");
    add("AvgPool", "avg_pool", parameters, parameters, averagePoolOf, n);
  }
  for (int n : {1, 2, 3}) {
    constexpr StringRef Parameters = "norm_type, kernel_size, stride=None, ceil_mode=False";
    add("LPPool", "lp_pool", Parameters, Parameters, powerPool, n);
  }
  for (int n : {1, 2, 3})
    add(
        "AdaptiveAvgPool", "adaptive_avg_pool", "output_size", "output_size",
        [](Arguments &a) -> Object { return adaptiveAveragePool(a.input(), adaptiveSize(a)); }, n);
}

} // namespace willfit
