// Loss functions. Under autocast, those that PyTorch writes in C++ run in f32.
#include "Ops/Core/Instance.h"
#include "Ops/Second/Second.h"

namespace willfit {

using namespace ops;
using namespace saves;

namespace {

/// The tensors of a loss, cast to f32 for as long as this lives.
class LossCall {
public:
  LossCall(const Arguments &a, ArrayRef<StringRef> names,
           AutocastScope::Extent extent = AutocastScope::OfComposite, Cast policy = Cast::Float)
      : reduction(a.string("reduction")), tensors(gather(a, names)),
        cast(policy, SmallVector<Tensor *>(llvm::make_pointer_range(tensors)), extent) {
    requireFloating(tensors.front(), a.signature->name);
  }

  const Tensor &operator[](size_t index) const { return tensors[index]; }
  Tensor take(size_t index) { return std::exchange(tensors[index], {}); }
  bool isReduced() const { return reduction != "none"; }
  Tensor reduce(const Tensor &losses) const {
    return !isReduced() ? losses : reduction == "mean" ? mean(losses) : sum(losses);
  }

  StringRef reduction;

private:
  static SmallVector<Tensor, 4> gather(const Arguments &a, ArrayRef<StringRef> names) {
    SmallVector<Tensor, 4> found;
    for (StringRef name : names)
      found.push_back(name.ends_with("weight") ? a.optionalTensor(name) : a.tensor(name));
    return found;
  }

  SmallVector<Tensor, 4> tensors;
  AutocastScope cast;
};

constexpr Derivative Likelihood{Inputs | result(1), rules::contiguous, &second::SavingAdjoint};
/// The backward kernel fills a second table of alignments.
constexpr Derivative Alignment{
    Inputs | result(0) | result(1), [](Backward &b) {
      b.set(0, b.kernel().scratch(b.resultType(1).bytes()).make(b.gradientType(0)));
    }};

void distanceGradients(Backward &b) {
  for (int index : {0, 1})
    if (b.needs(index))
      b.set(index, b.kernel().make(b.gradientType(index)));
}

template <const Derivative *Second>
constexpr Derivative Distance{Inputs, distanceGradients, Second};

/// Where it is recorded, no step of this works in place.
Tensor recordedLogitGradient(const Backward &b) {
  const Tensor &target = b.input(1);
  Tensor gradient;
  if (b.hasInput(3)) {
    Tensor weighted = b.input(3) * target;
    Tensor shifted = weighted + C;
    Tensor factor = shifted - target;
    gradient = factor * unary("sigmoid", b.input(0)) - weighted;
  } else {
    gradient = unary("sigmoid", b.input(0)) - target;
  }
  gradient = gradient * b.grad();
  if (b.hasInput(2))
    gradient = gradient * b.input(2);
  return b.attribute(0) != 0 ? mulInPlace(gradient, C) : gradient;
}

/// The attribute says whether it takes the mean.
constexpr Derivative WithLogits{Inputs, [](Backward &b) {
                                  if (b.needs(0) && b.isRecorded()) {
                                    b.set(0, recordedLogitGradient(b));
                                  } else if (b.needs(0) && b.hasInput(3)) {
                                    Tensor weighted = b.input(3) * b.input(1);
                                    Tensor probability = unary("sigmoid", b.input(0));
                                    b.set(0, weighted + C);
                                  } else if (b.needs(0)) {
                                    b.set(0, unary("sigmoid", b.input(0)));
                                  }
                                  if (b.needs(1))
                                    b.set(1, -b.input(0) * b.grad());
                                }};

Tensor negativeLogLikelihood(Tensor input, const Tensor &target, Tensor weight, bool isReduced) {
  requireRank(input, 1, INT_MAX, "a classification loss");
  requireDType(target, {DType::I64, DType::U8}, "a target of class indices");
  int classAxis = input.rank() > 1;
  Shape shape = input.shape();
  shape.erase(shape.begin() + classAxis);
  requireShape(target, shape, fmt::format("the target for {}", input.str()));
  if (weight)
    requireShape(weight, input.size(classAxis), "the class weights");
  // Ranks other than 1, 2 and 4 are viewed as 4, which needs them packed.
  bool isRepacked = input.rank() == 3 || input.rank() > 4;
  Tensor scores = isRepacked ? view(contiguous(input), input.shape()) : input;
  Tensor classes = isRepacked ? contiguous(target) : target;
  Tensor widened = scores;
  AutocastScope cast(Cast::Float, {&widened, &weight});
  return Kernel({"nll_loss", OpClass::Reduction, &Likelihood}, {widened, classes, weight})
      .makeAll({{widened.dtype(), isReduced ? Shape() : shape}, {widened.dtype(), {}}})
      .front();
}

Tensor perClass(const Tensor &weight, const Tensor &scores) {
  Shape shape(scores.rank(), 1);
  shape[scores.rank() > 1] = weight.numel();
  return view(weight, shape);
}

/// Nothing unless `kernels` replaces this call. Only the plain form can be fused.
Tensor replacedCrossEntropy(const Arguments &a) {
  Builder &builder = *a.builder;
  if (builder.isMuted || a.has("weight") || a.string("reduction") == "none" ||
      a.probability("label_smoothing") > 0 || isFloating(a.tensor("target").dtype()))
    return {};
  if (Tensor loss = builder.replaceLoss ? builder.replaceLoss(a.input()) : Tensor())
    return loss;
  builder.module.scoredLogits.emplace_back(a.input()->value, builder.graph.operations.size());
  return {};
}

Object crossEntropy(Arguments &a) {
  if (Tensor loss = replacedCrossEntropy(a))
    return loss;
  LossCall loss(a, {"input", "target", "weight"}, AutocastScope::OfComposite, Cast::FloatOnCpu);
  bool isSmoothed = a.probability("label_smoothing") > 0;
  int classAxis = loss[0].rank() > 1;
  Tensor scores = softmax(loss[0], classAxis, "log_softmax");
  if (isFloating(loss[1].dtype()) && loss[1].rank() == scores.rank()) {
    requireShape(loss[1], scores.shape(), "a target of class probabilities");
    Tensor target = isSmoothed ? loss[1] * C + C : loss[1];
    Tensor terms = loss[2] ? scores * target * perClass(loss[2], scores) : scores * target;
    return loss.isReduced() ? -sum(terms) * C : -sum(terms, classAxis);
  }
  Tensor likelihood = negativeLogLikelihood(scores, loss[1], loss[2], loss.isReduced());
  if (!isSmoothed)
    return likelihood;
  Tensor uniform = -sum(loss[2] ? scores * perClass(loss[2], scores) : scores, classAxis);
  Tensor isIgnored = compare("eq", loss[1]);
  maskedFill(uniform, isIgnored, true);
  Tensor smoothing = loss.isReduced() ? sum(uniform) : uniform;
  if (loss.reduction == "mean")
    smoothing = smoothing / sum(unary("logical_not", isIgnored));
  Tensor scaled = smoothing * C;
  return likelihood * C + scaled;
}

/// transformers' `ForCausalLMLoss`.
Object causalLanguageLoss(Instance &, Arguments &a) {
  const Tensor &labels = a.tensor("target");
  requireRank(a.input(), 2, INT_MAX, "`CausalLMLoss`");
  requireShape(labels, ArrayRef(a.input().shape()).drop_back(),
               fmt::format("the labels for {}", a.input().str()));
  Tensor logits = to(a.input(), DType::F32);
  Tensor padded = pad(labels, {0, 1});
  Tensor shifted = contiguous(narrow(padded, -1, labels.size(-1)));
  logits = view(logits, {-1, logits.size(-1)});
  return call("cross_entropy", *a.builder, {{logits}, {view(shifted, {Size(-1)})}});
}

/// Most of these kernels reduce into the tensor that held the elementwise losses, so the scalar
/// that they return keeps a block of the input's size.
Object distanceKernel(Arguments &a) {
  StringRef name = a.signature->name;
  if (name == "smooth_l1_loss" && a.real("beta") == 0)
    return call("l1_loss", *a.builder,
                {{a["input"]}, {a["target"]}, {a["reduction"], "reduction"}});
  if (name == "binary_cross_entropy" && a.builder->modes.autocast &&
      a.builder->kernels.hasStrictAutocast())
    fail(Diag::DtypeMismatch,
         "PyTorch refuses `binary_cross_entropy` under CUDA autocast; use the form with logits");
  LossCall loss(a, {"input", "target", "weight"}, AutocastScope::OfKernel);
  bool isBinary = name.starts_with("binary");
  if (isBinary) {
    requireShape(loss[1], loss[0].shape(), "the target");
    requireSameDType(loss[1], loss[0], name);
  }
  Shape shape = broadcastShapes(*a.builder, loss[0].shape(), loss[1].shape());
  auto broadcast = [&](const Tensor &side) {
    return identical(side.shape(), shape) ? side : expand(side, shape);
  };
  SmallVector<Tensor, 3> operands{broadcast(loss[0]), broadcast(loss[1]), loss[2]};
  TensorType type = elementwiseType(resultType({loss[0], loss[1]}), shape,
                                    {&operands[0].type(), &operands[1].type()});
  const Derivative *derivative = isBinary                     ? &Distance<&second::BinaryEntropy>
                                 : name == "mse_loss"         ? &Distance<&second::SquaredError>
                                 : name == "soft_margin_loss" ? &Distance<nullptr>
                                                              : &Distance<&second::SmoothError>;
  Kernel kernel({name, loss.isReduced() ? OpClass::Reduction : OpClass::Pointwise, derivative},
                operands);
  if (name != "huber_loss")
    kernel.storageBytes(type.bytes());
  return kernel.make(loss.isReduced() ? TensorType(type.dtype, {}) : type);
}

Object binaryWithLogits(Arguments &a) {
  LossCall loss(a, {"input", "target", "weight", "pos_weight"}, AutocastScope::OfKernel);
  requireShape(loss[1], loss[0].shape(), "the target");
  requireFloating(loss[1], "the target of binary_cross_entropy_with_logits");
  for (int index : {2, 3})
    if (loss[index])
      requireBroadcastsTo(loss[index], loss[0].shape(), "a weight");
  return Kernel({"binary_cross_entropy_with_logits", OpClass::Reduction, &WithLogits},
                {loss[0], loss[1], loss[2], loss[3]})
      .attributes({loss.reduction == "mean"})
      .make(loss.isReduced() ? TensorType(loss[1].dtype(), {}) : loss[1].type().like());
}

Object divergence(Arguments &a) {
  Tensor total;
  {
    LossCall loss(a, {"input", "target"});
    bool isLog = a.flag("log_target");
    Tensor second = isLog ? loss[1] - loss[0] : loss[1] * loss[0];
    Tensor terms = isLog ? unary("exp", loss[1]) * second : loss[1] * loss[1] - second;
    second = {};
    total = loss.reduce(terms);
  }
  return a.string("reduction") == "batchmean" ? total / operand(*a.builder, 1) : total;
}

Object marginRanking(Arguments &a) {
  LossCall loss(a, {"input1", "input2", "target"});
  Tensor difference = loss[0] - loss[1];
  Tensor margins = -loss[2] * difference + C;
  difference = {};
  return loss.reduce(clampMin(margins, true));
}

/// `positive` where the target is 1 and `negative` where it is -1.
Tensor byTarget(const Tensor &target, const Tensor &positive, const Tensor &negative,
                const Tensor &nothing) {
  Tensor first = where(compare("eq", target), positive, nothing);
  Tensor second = where(compare("eq", target), negative, nothing);
  return first + second;
}

Object hingeEmbedding(Arguments &a) {
  LossCall loss(a, {"input", "target"});
  Tensor nothing = zerosLike(loss[0]);
  Tensor margins = clampMin(C - loss[0], true);
  return loss.reduce(byTarget(loss[1], margins, loss[0], nothing));
}

Object cosineEmbedding(Arguments &a) {
  LossCall loss(a, {"input1", "input2", "target"});
  int axis = loss[2].rank();
  requireRank(loss[2], 0, 1, "the target");
  requireRank(loss[0], axis + 1, axis + 1, "`cosine_embedding_loss`");
  Tensor cross = sum(loss[0] * loss[1], axis);
  Tensor first = sum(loss[0] * loss[0], axis) + C;
  Tensor second = sum(loss[1] * loss[1], axis) + C;
  Tensor cosine = cross / unary("sqrt", first * second, true);
  Tensor nothing = zerosLike(cosine);
  Tensor positive = C - cosine;
  return loss.reduce(byTarget(loss[2], positive, clampMin(cosine + C, true), nothing));
}

Object tripletMargin(Arguments &a) {
  LossCall loss(a, {"anchor", "positive", "negative"});
  Tensor near = pairwiseDistance(loss[0], loss[1], a.real("p"));
  Tensor far = pairwiseDistance(loss[0], loss[2], a.real("p"));
  if (a.flag("swap"))
    far = minimum(far, pairwiseDistance(loss[1], loss[2], a.real("p")));
  return loss.reduce(clampMin(near + C - far));
}

Object poisson(Arguments &a) {
  LossCall loss(a, {"input", "target"});
  if (a.flag("full"))
    a.reject("full", "the Stirling term of `poisson_nll_loss` is not supported", Diag::Unsupported);
  bool isLog = a.flag("log_input");
  Tensor weighted = loss[1] * (isLog ? loss[0] : unary("log", loss[0] + C));
  Tensor terms = (isLog ? unary("exp", loss[0]) : loss[0]) - weighted;
  weighted = {};
  return loss.reduce(terms);
}

Object multiMargin(Arguments &a) {
  LossCall loss(a, {"input", "target"}, AutocastScope::OfKernel);
  requireRank(loss[0], 1, 2, fmt::format("`{}`", a.signature->name));
  requireDType(loss[1], DType::I64, "a target of class indices");
  ArrayRef<Size> samples = ArrayRef(loss[0].shape()).drop_back();
  requireShape(loss[1], samples, "the target");
  return Kernel({"multi_margin_loss", OpClass::Reduction, &Distance<&second::Missing>},
                {loss[0], loss[1]})
      .make({loss[0].dtype(), loss.isReduced() ? ArrayRef<Size>() : samples});
}

Object multiLabelSoftMargin(Arguments &a) {
  LossCall loss(a, {"input", "target"}, AutocastScope::OfComposite, Cast::None);
  auto logSigmoid = [&](const Tensor &x) {
    return call("logsigmoid", *a.builder, Argument{x}).tensor("");
  };
  Tensor terms = loss[1] * logSigmoid(loss[0]);
  Tensor absent = C - loss[1];
  absent = absent * logSigmoid(-loss[0]);
  terms = terms + std::exchange(absent, {});
  terms = -terms;
  terms = sum(terms, terms.axis(-1)) / operand(*a.builder, 1);
  return loss.reduce(terms);
}

Object gaussian(Arguments &a) {
  LossCall loss(a, {"input", "target", "var"}, AutocastScope::OfComposite, Cast::None);
  // It checks that no variance is negative, which Dynamo cannot trace.
  if (!a.builder->isMuted)
    a.builder->module.graphBreaks.emplace_back(a.builder->graph.operations.size(),
                                               a.builder->at.range);
  Tensor variance = clone(loss.take(2));
  a.drop("var");
  Tensor terms = unary("log", variance);
  Tensor error = pow(loss[0] - loss[1], C);
  error = error / variance;
  terms = terms + std::exchange(error, {});
  terms = terms * operand(*a.builder, 0.5);
  return loss.reduce(terms);
}

/// The table of alignments is sized for the longest target: the one stated, if the lengths are
/// numbers, or else the longest that the targets could hold.
Object temporalClassification(Arguments &a) {
  LossCall loss(a, {"log_probs", "targets"});
  requireRank(loss[0], 2, 3, "`ctc_loss`");
  requireRank(loss[1], 1, 2, "the targets of `ctc_loss`");
  requireDType(loss[0], {DType::F32, DType::F64}, "the input of `ctc_loss`");
  bool isBatched = loss[0].rank() == 3;
  Tensor scores = isBatched ? loss[0] : unsqueeze(loss[0], 1);
  Size batch = scores.size(1);
  if (loss[1].rank() == 2)
    requireSameSize(scores, 1, loss[1], 0, "ctc_loss");
  Size longest = loss[1].rank() == 2 ? loss[1].size(1) : std::min(loss[1].size(0), scores.size(0));
  if (!a["target_lengths"].is<Tensor>())
    if (Shape lengths = a.sizes("target_lengths"); !lengths.empty())
      longest = *llvm::max_element(lengths);
  Tensor losses = Kernel({"ctc_loss", OpClass::Opaque, &Alignment}, {scores, loss[1]})
                      .makeAll({{scores.dtype(), batch},
                                {scores.dtype(), {batch, scores.size(0), 2 * longest + 1}}})
                      .front();
  return loss.reduce(isBatched ? losses : squeeze(losses, 0));
}

struct Loss {
  StringRef layer;
  StringRef function;
  StringRef inputs;
  /// `{}` stands for `reduction`.
  StringRef parameters;
  Builtin::Call call;
};

constexpr StringRef Pair = "input, target";

constexpr auto Losses = std::to_array<Loss>({
    {"CrossEntropyLoss", "cross_entropy", Pair,
     "weight=None, *, ignore_index=-100, {}, label_smoothing=0.0", crossEntropy},
    {"NLLLoss", "nll_loss", Pair, "weight=None, *, ignore_index=-100, {}",
     [](Arguments &a) -> Object {
       LossCall loss(a, {"input", "target", "weight"}, AutocastScope::OfComposite, Cast::None);
       return negativeLogLikelihood(loss[0], loss[1], loss[2], loss.isReduced());
     }},
    {"MSELoss", "mse_loss", Pair, "*, {}", distanceKernel},
    {"L1Loss", "l1_loss", Pair, "*, {}",
     [](Arguments &a) -> Object {
       LossCall loss(a, {"input", "target"});
       return loss.reduce(unary("abs", loss[0] - loss[1]));
     }},
    {"SmoothL1Loss", "smooth_l1_loss", Pair, "*, {}, beta=1.0", distanceKernel},
    {"HuberLoss", "huber_loss", Pair, "{}, delta=1.0", distanceKernel},
    {"SoftMarginLoss", "soft_margin_loss", Pair, "*, {}", distanceKernel},
    {"BCELoss", "binary_cross_entropy", Pair, "weight=None, *, {}", distanceKernel},
    {"BCEWithLogitsLoss", "binary_cross_entropy_with_logits", Pair,
     "weight=None, *, {}, pos_weight=None", binaryWithLogits},
    {"KLDivLoss", "kl_div", Pair, "*, {}|'batchmean', log_target=False", divergence},
    {"PoissonNLLLoss", "poisson_nll_loss", Pair, "log_input=True, full=False, *, eps=1e-08, {}",
     poisson},
    {"HingeEmbeddingLoss", "hinge_embedding_loss", Pair, "margin=1.0, *, {}", hingeEmbedding},
    {"MarginRankingLoss", "margin_ranking_loss", "input1, input2, target", "margin=0.0, *, {}",
     marginRanking},
    {"CosineEmbeddingLoss", "cosine_embedding_loss", "input1, input2, target", "margin=0.0, *, {}",
     cosineEmbedding},
    {"TripletMarginLoss", "triplet_margin_loss", "anchor, positive, negative",
     "margin=1.0, p=2.0, eps=1e-06, swap=False, *, {}", tripletMargin},
    {"MultiMarginLoss", "multi_margin_loss", Pair, "p=1, margin=1.0, *, {}", multiMargin},
    {"MultiLabelSoftMarginLoss", "multilabel_soft_margin_loss", Pair, "*, {}",
     multiLabelSoftMargin},
    {"GaussianNLLLoss", "gaussian_nll_loss", "input, target, var", "*, full=False, eps=1e-06, {}",
     gaussian},
    {"CTCLoss", "ctc_loss", "log_probs, targets, input_lengths, target_lengths",
     "blank=0, {}, zero_infinity=False", temporalClassification},
});

} // namespace

void registerLosses(Registry &registry) {
  registry.describe("Losses",
                    "Cross-entropy keeps a tensor of log-probabilities as large as its input. On "
                    "the CPU, the scalar that `mse_loss`, `smooth_l1_loss`, `soft_margin_loss` or "
                    "`binary_cross_entropy` returns holds on to a block of the input's size.");
  for (const Loss &loss : Losses) {
    std::string parameters =
        fmt::format(fmt::runtime(loss.parameters.str()), "reduction='mean'|'sum'|'none'");
    registry.layer(fmt::format("{}({})", loss.layer, parameters),
                   {.function = loss.function, .inputs = fmt::format("({})", loss.inputs)});
    registry.function(Functional, fmt::format("{}({}, {})", loss.function, loss.inputs, parameters),
                      loss.call);
  }
  registry.describe("Losses",
                    "The loss of transformers' causal language models: logits with classes on the "
                    "last axis are upcast to f32, and the labels are shifted by one.");
  registry.layer("CausalLMLoss()", {.forward = causalLanguageLoss, .inputs = "(input, target)"});
}

} // namespace willfit
