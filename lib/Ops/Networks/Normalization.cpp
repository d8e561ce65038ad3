// Batch, instance, group, layer and RMS norm.
#include "Ops/Core/Instance.h"
#include "Ops/Second/Second.h"

#include <llvm/ADT/Sequence.h>

namespace willfit {

using namespace ops;
using namespace saves;

namespace {

/// Operands: input, weight, bias. Results: output and two statistics.
constexpr Saves InputAndStatistics = input(0) | input(1) | result(1) | result(2);

/// A tensor that is packed both ways, as [N, C, 1, 1] is, counts as contiguous.
MemoryFormat batchNormFormat(const TensorType &input) {
  return input.isContiguous()                             ? MemoryFormat::Contiguous
         : input.isContiguous(MemoryFormat::ChannelsLast) ? MemoryFormat::ChannelsLast
                                                          : input.suggestedFormat();
}

constexpr Derivative BatchNormalization{InputAndStatistics | input(3) | input(4),
                                        rules::inInputFormat, &second::BatchNorm};
constexpr Derivative LayerNormalization{InputAndStatistics | input(2), rules::contiguous,
                                        &second::LayerNorm};
constexpr Derivative GroupNormalization{InputAndStatistics, [](Backward &b) {
                                          if (second::isWrittenOut(b))
                                            return second::groupNormGradient(b);
                                          MemoryFormat format = b.inputType().suggestedFormat();
                                          Tensor original = std::exchange(
                                              b.grads[0], contiguous(b.grad(), format));
                                          b.setAllByKernel(format);
                                          b.grads[0] = original;
                                        }};

/// A half-precision input may have f32 weights; the statistics then are f32 too.
DType statisticsType(const Tensor &input, ArrayRef<Tensor> weights, StringRef name) {
  requireFloating(input, name);
  DType dtype =
      name == "group_norm" ? input.dtype() : input.kernels().statisticsType(input.dtype());
  for (const Tensor &weight : weights) {
    if (weight && isHalf(input.dtype()) && weight.dtype() == DType::F32)
      dtype = DType::F32;
    else
      requireSameDType(input, weight, name);
  }
  return dtype;
}

void requirePerChannel(const Tensor &input, ArrayRef<Tensor> weights, StringRef name) {
  requireRank(input, 2, INT_MAX, fmt::format("`{}`", name));
  for (const Tensor &weight : weights)
    if (weight && !input.builder().agree(weight.numel(), input.size(1)))
      fail(Diag::ChannelMismatch, "`{}` has weights {}, but {} has {} channels on axis 1", name,
           weight.str(), input.str(), input.size(1));
}

/// `weights` are the weight, bias, running mean and running variance.
Tensor batchNorm(const Tensor &input, ArrayRef<Tensor> weights, bool usesBatchStatistics) {
  requirePerChannel(input, weights, "batch_norm");
  if (!usesBatchStatistics && (!weights[2] || !weights[3]))
    fail(Diag::MissingArgument, "outside training, a norm needs `running_mean` and `running_var`");
  TensorType statistic(statisticsType(input, weights, "batch_norm"),
                       usesBatchStatistics ? input.size(1) : 0);
  return Kernel({"batch_norm", OpClass::Normalization, &BatchNormalization},
                {input, weights[0], weights[1], weights[2], weights[3]})
      .makeAll(
          {{input.dtype(), input.shape(), batchNormFormat(input.type())}, statistic, statistic})
      .front();
}

SmallVector<Tensor, 4> normWeights(const Arguments &a) {
  return {a.optionalTensor("weight"), a.optionalTensor("bias"), a.optionalTensor("running_mean"),
          a.optionalTensor("running_var")};
}

SmallVector<Tensor, 4> normWeights(const Instance &self) {
  return {self.weight("weight"), self.weight("bias"), self.weight("running_mean"),
          self.weight("running_var")};
}

void requireSeveralValues(const Tensor &input, Size count, StringRef per) {
  if (count == 1)
    throw Failure{
        .id = Diag::SingleValueNorm,
        .message = fmt::format("statistics need more than one value per {}, but {} has only one",
                               per, input.str()),
        .hint =
            input.size(0).dependsOnBatch() && per == "channel" ? "use a batch of 2 or more" : ""};
}

Tensor checkedBatchNorm(const Tensor &input, ArrayRef<Tensor> weights, bool usesBatchStatistics) {
  requirePerChannel(input, weights, "batch_norm");
  if (usesBatchStatistics)
    requireSeveralValues(input, input.size(0) * product(ArrayRef(input.shape()).drop_front(2)),
                         "channel");
  return batchNorm(input, weights, usesBatchStatistics);
}

/// Batch norm over one sample whose channels are those of every sample.
Tensor instanceNorm(const Tensor &input, ArrayRef<Tensor> weights, bool usesInputStatistics) {
  requirePerChannel(input, weights, "instance_norm");
  if (usesInputStatistics)
    requireSeveralValues(input, product(ArrayRef(input.shape()).drop_front(2)),
                         "sample and channel");
  SmallVector<Tensor, 4> repeated;
  for (const Tensor &weight : weights)
    repeated.push_back(weight ? repeat(weight, input.size(0)) : Tensor());
  Shape shape = input.shape();
  shape[1] *= std::exchange(shape[0], 1);
  Tensor merged = view(contiguous(input), shape);
  Tensor output = batchNorm(merged, repeated, usesInputStatistics);
  for (int index : {2, 3})
    if (weights[index])
      copyInto(weights[index], mean(view(repeated[index], {input.size(0), input.size(1)}), 0));
  return view(output, input.shape());
}

Object groupNorm(Arguments &a) {
  SmallVector<Tensor, 2> weights{a.optionalTensor("weight"), a.optionalTensor("bias")};
  requirePerChannel(a.input(), weights, "group_norm");
  requireDivisible(a.input().size(1), "the channel count", a.positive("num_groups"), "num_groups");
  MemoryFormat format = a.builder->kernels.groupNormFormat(a.input().type());
  Tensor input = contiguous(a.input(), format);
  TensorType statistic(statisticsType(input, weights, "group_norm"),
                       {input.size(0), a.size("num_groups")});
  return Kernel({"group_norm", OpClass::Normalization, &GroupNormalization},
                {input, weights[0], weights[1]})
      .makeAll({{input.dtype(), input.shape(), format}, statistic, statistic})
      .front();
}

/// Checks `normalized_shape` against the input's last axes and the weights, and gives its length.
int normalizedAxes(const Arguments &a) {
  const Tensor &input = a.input();
  Shape shape = a.sizes("normalized_shape");
  int count = static_cast<int>(shape.size());
  requireRank(input, std::max(count, 1), INT_MAX,
              fmt::format("a norm over `{}`", formatShape(shape)));
  for (int axis = input.rank() - count; Size size : shape) {
    if (!a.builder->agree(size, input.size(axis)))
      a.reject("normalized_shape",
               fmt::format("`normalized_shape` is `{}`, but {} has {} on axis {}",
                           formatShape(shape), input.str(), input.size(axis), axis),
               Diag::ShapeMismatch);
    ++axis;
  }
  for (StringRef name : {"weight", "bias"})
    if (a.has(name))
      requireShape(a.tensor(name), shape, fmt::format("`{}`", name));
  return count;
}

Object layerNorm(Arguments &a) {
  const Tensor &input = a.input();
  SmallVector<Tensor, 2> weights{a.optionalTensor("weight"), a.optionalTensor("bias")};
  TensorType statistic(statisticsType(input, weights, "layer_norm"),
                       ArrayRef(input.shape()).drop_back(normalizedAxes(a)));
  return Kernel({"layer_norm", OpClass::Normalization, &LayerNormalization},
                {input, weights[0], weights[1]})
      .scratch(input.type().isContiguous() ? 0 : input.type().bytes())
      .makeAll({{input.dtype(), input.shape()}, statistic, statistic})
      .front();
}

Object rmsNorm(Arguments &a) {
  const Tensor &input = a.input();
  requireFloating(input, "rms_norm");
  auto axes = llvm::to_vector(llvm::seq(input.rank() - normalizedAxes(a), input.rank()));
  if (Tensor fused = input.kernels().fusedRmsNorm(input, a.optionalTensor("weight"), axes.size()))
    return fused;
  Tensor result;
  {
    Tensor upcast = to(input, mathType(input.dtype()));
    Tensor scale = unary("rsqrt", addInPlace(mean(pow(upcast, C), axes, true), C));
    result = upcast * scale;
    if (a.has("weight"))
      result = result * a.tensor("weight");
    if (input.type().suggestedFormat() == MemoryFormat::Contiguous)
      result = contiguous(result);
  }
  return to(result, input.dtype());
}

Object localResponseNorm(Arguments &a) {
  const Tensor &input = a.input();
  requireRank(input, 3, INT_MAX, "`local_response_norm`");
  Size size = a.positive("size");
  Tensor divisor = input * input;
  Shape shape{input.size(0), 1, input.size(1), input.size(2)};
  Shape kernel{size, 1};
  Shape amounts{0, 0, floorDiv(size, 2), floorDiv(size - 1, 2)};
  if (input.rank() > 3) {
    shape.emplace_back(-1);
    kernel.emplace_back(1);
    amounts.insert(amounts.begin(), 2, 0);
  }
  divisor = pad(view(divisor, shape), amounts);
  divisor = view(averagePool(divisor, kernel), input.shape());
  Tensor scaled = divisor * operand(*a.builder, 1.0);
  scaled = scaled + operand(*a.builder, 1.0);
  divisor = pow(std::exchange(scaled, {}), C);
  return input / divisor;
}

void declareChannelNorm(Instance &self) {
  const Arguments &own = self.hyperparameters;
  Size channels = own.positive(self.kind->widths.front().parameter);
  if (own.takes("num_groups"))
    requireDivisible(channels, "`num_channels`", own.positive("num_groups"), "num_groups");
  if (own.flag("affine")) {
    self.parameter("weight", channels);
    self.parameter("bias", channels);
  }
  if (own.flag("track_running_stats")) {
    self.buffer("running_mean", channels);
    self.buffer("running_var", channels);
    self.buffer("num_batches_tracked", {}, DType::I64);
  }
}

void declareFeatureNorm(Instance &self) {
  const Arguments &own = self.hyperparameters;
  if (!own.flag("elementwise_affine"))
    return;
  self.parameter("weight", own.sizes("normalized_shape"));
  if (own.flag("bias"))
    self.parameter("bias", own.sizes("normalized_shape"));
}

bool usesOwnStatistics(const Instance &self) {
  return self.isTraining() || !self.weight("running_mean");
}

Object batchNormLayer(Instance &self, Arguments &a) {
  return checkedBatchNorm(a.input(), normWeights(self), usesOwnStatistics(self));
}

Object instanceNormLayer(Instance &self, Arguments &a) {
  if (a.input().rank() == a.variant + 2)
    return instanceNorm(a.input(), normWeights(self), usesOwnStatistics(self));
  return squeeze(instanceNorm(unsqueeze(a.input(), 0), normWeights(self), usesOwnStatistics(self)),
                 0);
}

} // namespace

void registerNormalization(Registry &registry) {
  std::string tail = fmt::format("device=None, dtype=None, *, {}", DataFormat);
  auto channelNorm = [](LayerKind::Forward forward, int axis, std::pair<int, int> ranks, int n) {
    return LayerKind{.declare = declareChannelNorm,
                     .forward = forward,
                     .widths = {{"num_features"}},
                     .channelAxis = axis,
                     .ranks = ranks,
                     .keepsShape = true,
                     .variant = n};
  };
  constexpr StringRef Statistics = "running_mean=None, running_var=None, weight=None, bias=None";
  registry.describe("Normalization",
                    "Norms over channels. Running statistics are buffers. The backward pass keeps "
                    "the input, and two numbers for each group that is normalised.");
  for (int n : {1, 2, 3})
    registry.layer(fmt::format("BatchNorm{}d(num_features=_, eps=1e-05, momentum=0.1, affine=True, "
                               "track_running_stats=True, {})",
                               n, tail),
                   channelNorm(batchNormLayer, 1, {n == 1 ? 2 : n + 2, n + 2}, n));
  for (int n : {1, 2, 3})
    registry.layer(fmt::format("InstanceNorm{}d(num_features=_, eps=1e-05, momentum=0.1, "
                               "affine=False, track_running_stats=False, {})",
                               n, tail),
                   channelNorm(instanceNormLayer, -n - 1, {n + 1, n + 2}, n));
  registry.layer(
      fmt::format("GroupNorm(num_groups, num_channels=_, eps=1e-05, affine=True, {})", tail),
      {.declare = declareChannelNorm,
       .function = "group_norm",
       .widths = {{"num_channels"}},
       .channelAxis = 1,
       .ranks = {2, INT_MAX},
       .keepsShape = true});
  registry.layer(
      fmt::format("LocalResponseNorm(size, alpha=0.0001, beta=0.75, k=1.0, *, {})", DataFormat),
      {.function = "local_response_norm",
       .channelAxis = 1,
       .ranks = {3, INT_MAX},
       .keepsShape = true});
  registry.function(
      Functional,
      fmt::format("batch_norm(input, {}, training=False, momentum=0.1, eps=1e-05)", Statistics),
      [](Arguments &a) -> Object {
        return checkedBatchNorm(a.input(), normWeights(a), a.flag("training"));
      });
  registry.function(
      Functional,
      fmt::format("instance_norm(input, {}, use_input_stats=True, momentum=0.1, eps=1e-05)",
                  Statistics),
      [](Arguments &a) -> Object {
        return instanceNorm(a.input(), normWeights(a), a.flag("use_input_stats"));
      });
  registry
      .function(Functional, "group_norm(input, num_groups, weight=None, bias=None, eps=1e-05)",
                groupNorm)
      .cast = Cast::FloatOnCuda;
  registry.function(Functional, "local_response_norm(input, size, alpha=0.0001, beta=0.75, k=1.0)",
                    localResponseNorm);

  registry.describe("Normalization",
                    "Norms over the last axes, so `data_format` changes nothing. RMS norm is one "
                    "kernel on CUDA from PyTorch 2.9, and otherwise a chain of elementwise "
                    "operators in f32, each with its own result.");
  auto featureNorm = [](StringRef function) {
    return LayerKind{.declare = declareFeatureNorm,
                     .function = function,
                     .widths = {{"normalized_shape"}},
                     .ranks = {1, INT_MAX},
                     .keepsShape = true};
  };
  registry.layer(
      fmt::format(
          "LayerNorm(normalized_shape=_, eps=1e-05, elementwise_affine=True, bias=True, {})", tail),
      featureNorm("layer_norm"));
  registry.layer(
      fmt::format("RMSNorm(normalized_shape=_, eps=None, elementwise_affine=True, {})", tail),
      featureNorm("rms_norm"));
  registry
      .function(Functional,
                "layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-05)", layerNorm)
      .cast = Cast::FloatOnCuda;
  registry.function(Functional, "rms_norm(input, normalized_shape, weight=None, eps=None)", rmsNorm)
      .cast = Cast::FloatOnRecentCuda;
}

} // namespace willfit
