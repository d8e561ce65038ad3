// Convolution and transposed convolution in one to three dimensions.
#include "Ops/Core/ConvolutionCall.h"
#include "Ops/Core/Instance.h"
#include "Ops/Core/Layouts.h"
#include "Ops/Networks/Window.h"
#include "Ops/Second/Second.h"

namespace willfit {

using namespace ops;

namespace {

/// Channels-last if either operand is. In f64, only the CPU's kernels for images can be.
MemoryFormat formatOf(const Kernels &kernels, const TensorType &input, const TensorType &weight) {
  if ((input.rank() == 5 || kernels.isCuda()) && input.dtype == DType::F64)
    return MemoryFormat::Contiguous;
  return std::max(input.suggestedFormat(), weight.suggestedFormat());
}

constexpr Derivative Convolution{
    saves::input(0) | saves::input(1),
    [](Backward &b) {
      const Kernels &kernels = b.builder.kernels;
      MemoryFormat format = formatOf(kernels, b.inputType(0), b.inputType(1));
      b.needed[1] |= b.needs(2) && kernels.joinsBiasGradient(b.grad().dtype());
      SmallVector<size_t, 3> computed;
      SmallVector<TensorType, 3> types;
      for (size_t index : {0, 1, 2}) {
        if (b.needs(index)) {
          computed.push_back(index);
          types.push_back(b.gradientType(index, format));
        }
      }
      Size copies = repackedBytes(kernels, b.grad().type(), format) +
                    (b.needs(1) ? repackedBytes(kernels, b.inputType(0), format) : 0) +
                    (b.needs(0) ? repackedBytes(kernels, b.inputType(1), format) : 0);
      for (auto [index, gradient] : llvm::zip(
               computed, b.kernel()
                             .scratch(copies)
                             .workspace(kernels.convolutionWorkspace(
                                 {b.inputType(0), b.inputType(1), b.resultType(), b.attributes()[0],
                                  b.attribute(1) != 0, b.builder.module.target}))
                             .makeAll(types)))
        b.set(index, gradient);
    },
    &second::Convolution};

/// One filter is applied for each element of `positions`.
int64_t filterCost(ArrayRef<int64_t> positions, const OperationTypes &types) {
  SmallVector<int64_t> weight = types.operand(1);
  return saturatedProduct(positions, ArrayRef(weight).drop_front());
}

constexpr OpInfo Direct{
    .name = "convolution",
    .derivative = &Convolution,
    .cast = Cast::Lower,
    .cost = [](const OperationTypes &types) { return filterCost(types.result(), types); }};
constexpr OpInfo Transposed{
    .name = "transposed_convolution",
    .derivative = &Convolution,
    .cast = Cast::Lower,
    .cost = [](const OperationTypes &types) { return filterCost(types.operand(0), types); }};

struct Operands {
  Tensor input;
  Tensor weight;
  Tensor bias;
  Size groups;
  bool isTransposed;
  /// For each spatial axis, how many more taps the filter could have with the same output.
  Shape spareTaps = {};

  int spatialAxes() const { return weight.rank() - 2; }
  ArrayRef<Size> kernel() const { return ArrayRef(weight.shape()).drop_front(2); }
  Size inputChannels() const { return isTransposed ? weight.size(0) : weight.size(1) * groups; }
  Size outputChannels() const { return isTransposed ? weight.size(1) * groups : weight.size(0); }
};

void checkOperands(const Operands &conv, int spatialAxes, StringRef name) {
  requireRank(conv.weight, spatialAxes + 2, spatialAxes + 2,
              fmt::format("the weight of `{}`", name));
  requireRank(conv.input, spatialAxes + 1, spatialAxes + 2, fmt::format("`{}`", name));
  requireDivisible(conv.weight.size(0), "the weight's first axis", conv.groups, "groups");
  Size channels = conv.input.size(-spatialAxes - 1);
  if (!conv.input.builder().agree(channels, conv.inputChannels()))
    fail(Diag::ChannelMismatch, "the weight {} expects {} channels, but {} has {} on axis {}",
         conv.weight.str(), conv.inputChannels(), conv.input.str(), channels,
         conv.input.axis(-spatialAxes - 1));
  if (conv.bias)
    requireShape(conv.bias, conv.outputChannels(), "the bias");
}

/// With a `window`, uneven padding is left to be done here, after autocast, as PyTorch's "same" is.
Tensor convolve(Operands conv, ArrayRef<Size> outputSize, const Window *window) {
  const OpInfo &op = conv.isTransposed ? Transposed : Direct;
  AutocastScope cast(op.cast, {&conv.input, &conv.weight, &conv.bias});
  requireSameDType(conv.input, conv.weight, "convolution");
  requireSameDType(conv.input, conv.bias, "convolution");
  bool isBatched = conv.input.rank() == conv.weight.rank();
  Tensor input = isBatched ? conv.input : unsqueeze(conv.input, 0);
  if (window)
    input = window->padUnevenly(input);
  Shape shape{input.size(0), conv.outputChannels()};
  llvm::append_range(shape, outputSize);
  MemoryFormat format = formatOf(input.kernels(), input.type(), conv.weight.type());
  TensorType type(input.dtype(), shape, format);
  Shape attributes{conv.groups, conv.isTransposed};
  attributes.append(conv.spareTaps);
  Tensor output = Kernel(op, {input, conv.weight, conv.bias})
                      .attributes(attributes)
                      .scratch(repackedBytes(input.kernels(), input.type(), format) +
                               repackedBytes(input.kernels(), conv.weight.type(), format))
                      .workspace(input.kernels().convolutionWorkspace(
                          {input.type(), conv.weight.type(), type, conv.groups, conv.isTransposed,
                           input.builder().module.target}))
                      .make(type);
  return isBatched ? output : squeeze(output, 0);
}

Tensor forward(Operands conv, const Arguments &options) {
  Window window(options, conv.input, conv.kernel());
  for (int axis = 0; axis < conv.spatialAxes(); ++axis) {
    Size padded =
        conv.input.size(axis - conv.spatialAxes()) + 2 * window.padding[axis] + window.extra[axis];
    Size lastStart = (window.output[axis] - 1) * window.stride[axis];
    conv.spareTaps.push_back(floorDiv(padded - lastStart - 1, window.dilation[axis]) + 1 -
                             window.kernel[axis]);
  }
  if (options.has("padding_mode") && options.string("padding_mode") != "zeros")
    conv.input = pad(conv.input, window.padAmounts(true), options.string("padding_mode"));
  else if (product(window.stride) == 1)
    return convolve(conv, window.output, &window);
  else
    conv.input = window.padUnevenly(conv.input);
  return convolve(conv, window.output, nullptr);
}

Tensor transposed(Operands conv, const Arguments &options, ArrayRef<Size> requested = {}) {
  size_t count = conv.spatialAxes();
  Shape stride = options.sizes("stride", count, 1);
  Shape dilation = options.sizes("dilation", count, 1);
  Shape added = options.sizes("output_padding", count, 0);
  const StringRef *word = options["padding"].get<StringRef>();
  Shape padding = word ? Shape(count, 0) : options.sizes("padding", count, 0);
  Shape output;
  for (auto [axis, size] : llvm::enumerate(ArrayRef(conv.input.shape()).take_back(count))) {
    if (added[axis] >= stride[axis] && added[axis] >= dilation[axis])
      options.reject("output_padding",
                     "`output_padding` must be smaller than the stride or the dilation");
    Size least = (size - 1) * stride[axis] - 2 * padding[axis] +
                 dilation[axis] * (conv.kernel()[axis] - 1) + 1;
    output.push_back(!requested.empty()        ? requested[axis]
                     : word && *word == "same" ? size * stride[axis]
                                               : least + added[axis]);
    if (!requested.empty() && (output[axis] < least || output[axis] >= least + stride[axis]))
      fail(Diag::ShapeMismatch, "`output_size` asks for {}, but {} can give only {} to {}",
           output[axis], conv.input.str(), least, least + stride[axis] - 1);
    if (output[axis] < 1)
      fail(Diag::KernelTooLarge, "the padding of {} leaves no output from {}", padding[axis],
           conv.input.str());
    conv.spareTaps.push_back(word ? 0 : floorDiv(output[axis] - least, dilation[axis]));
  }
  return convolve(conv, output, nullptr);
}

Object callFunction(Arguments &a) {
  Operands conv{a.input(), a.tensor("weight"), a.optionalTensor("bias"), a.positive("groups"),
                a.takes("output_padding")};
  checkOperands(conv, a.variant, a.signature->name);
  return conv.isTransposed ? transposed(conv, a) : forward(conv, a);
}

Object callLayer(Instance &self, Arguments &a) {
  const Arguments &own = self.hyperparameters;
  Operands conv{a.input(), self.weight("weight"), self.weight("bias"), own.size("groups"),
                own.takes("output_padding")};
  checkOperands(conv, a.variant, self.typeName());
  if (!conv.isTransposed)
    return forward(conv, own);
  Shape requested = a.has("output_size") ? a.sizes("output_size") : Shape();
  if (a.has("output_size") && requested.size() != conv.kernel().size() &&
      requested.size() != conv.input.shape().size())
    a.reject("output_size", "`output_size` must give every axis, or every spatial one");
  return transposed(conv, own, ArrayRef(requested).take_back(a.variant));
}

void declareFilters(Instance &self) {
  const Arguments &own = self.hyperparameters;
  Size groups = own.positive("groups");
  Shape shape{own.positive("out_channels"), own.positive("in_channels")};
  requireDivisible(shape[1], "`in_channels`", groups, "groups");
  requireDivisible(shape[0], "`out_channels`", groups, "groups");
  if (own.takes("output_padding"))
    std::swap(shape[0], shape[1]);
  shape[1] = floorDiv(shape[1], groups);
  shape.append(own.sizes("kernel_size", self.kind->variant, 1));
  self.parameter("weight", shape);
  if (own.flag("bias"))
    self.parameter("bias", own.size("out_channels"));
}

} // namespace

const Derivative &ops::convolutionDerivative() { return Convolution; }

void registerConvolutions(Registry &registry) {
  constexpr StringRef Start =
      "in_channels=_, out_channels, kernel_size, stride=1, padding=0|'same'|'valid'";
  constexpr StringRef FunctionStart =
      "input, weight, bias=None, stride=1, padding=0|'same'|'valid'";
  auto kind = [](int n, StringRef inputs) {
    return LayerKind{.declare = declareFilters,
                     .forward = callLayer,
                     .inputs = inputs,
                     .widths = {{"in_channels"}},
                     .channelAxis = -n - 1,
                     .outputWidth = "out_channels",
                     .ranks = {n + 1, n + 2},
                     .variant = n};
  };
  registry.describe("Convolutions",
                    "A padding mode other than zeros makes a padded copy of the input, and so does "
                    "`same` when it pads one side more than the other. With a stride, `same` gives "
                    "`ceil(size / stride)`, as in Keras. The backward pass keeps the input.");
  for (int n : {1, 2, 3}) {
    registry.layer(fmt::format("Conv{}d({}, dilation=1, groups=1, bias=True, "
                               "padding_mode='zeros'|'reflect'|'replicate'|'circular', "
                               "device=None, dtype=None, *, {})",
                               n, Start, DataFormat),
                   kind(n, "(input)"));
    registry.function(Functional | Torch,
                      fmt::format("conv{}d({}, dilation=1, groups=1)", n, FunctionStart),
                      callFunction, n);
  }
  registry.describe("Convolutions",
                    "Transposed convolutions. `same` gives `size * stride`, as in Keras.");
  for (int n : {1, 2, 3}) {
    registry.layer(fmt::format("ConvTranspose{}d({}, output_padding=0, groups=1, bias=True, "
                               "dilation=1, padding_mode='zeros'|, device=None, dtype=None, *, {})",
                               n, Start, DataFormat),
                   kind(n, "(input, output_size=None)"));
    registry.function(Functional | Torch,
                      fmt::format("conv_transpose{}d({}, output_padding=0, groups=1, dilation=1)",
                                  n, FunctionStart),
                      callFunction, n);
  }
}

} // namespace willfit
