// The losses that are plain PyTorch on a chunk of tokens at a time: torchtune's two, and TRL's.
#include "Ops/Fused/Fused.h"

namespace willfit::fused {

using namespace ops;

/// The `index`th piece of `tensor_split`.
static Size pieceOf(Size whole, int64_t pieces, int64_t index) {
  return floorDiv(whole + (pieces - 1 - index), pieces);
}

static Size labelledOf(Size tokens, double share) {
  return share == 1 ? tokens : std::max<Size>(scaleSize(tokens, share), 1);
}

/// The rows that `indices` choose. Their gradient is scattered into zeros.
static Tensor chooseRows(const Tensor &input, const Tensor &indices) {
  static constexpr Derivative Scattered{saves::input(1), [](Backward &b) {
                                          Tensor empty =
                                              fresh(b.builder, "zeros", b.gradientType(0));
                                          b.set(0, b.kernel().make(b.gradientType(0)));
                                        }};
  return Kernel({"index_select", OpClass::Opaque, &Scattered}, {input, indices})
      .make({input.dtype(), {indices.size(0), input.size(1)}});
}

/// `score` gives the logits of the rows.
static void addCrossEntropy(Tensor &total, const Tensor &rows, Projection score, bool isCompiled) {
  Builder &builder = rows.builder();
  Tensor labels = fresh(builder, "labels", {DType::I64, rows.size(0)});
  size_t begin = builder.graph.operations.size();
  Tensor loss =
      call("cross_entropy", builder, {{to(score(rows), DType::F32)}, {labels}}).tensor("");
  if (isCompiled && !builder.isMuted)
    builder.module.compiledSpans.push_back({begin, builder.graph.operations.size()});
  total = total ? total + loss : loss;
}

/// Nothing is recomputed, so every chunk's log-probabilities last until the backward pass.
Tensor chunkedHeadLoss(const Tensor &hidden, Projection project, Chunking chunking,
                       double labelled) {
  auto [chunks, isCompiled] = chunking;
  Size tokens = hidden.size(0) * hidden.size(1);
  Tensor rows =
      chooseRows(reshape(hidden, {tokens, hidden.size(2)}),
                 fresh(hidden.builder(), "where", {DType::I64, labelledOf(tokens, labelled)}));
  Tensor total;
  for (int64_t index = 0; index < chunks; ++index)
    if (Size count = pieceOf(rows.size(0), chunks, index); count > 0)
      addCrossEntropy(total, narrow(rows, 0, count), project, isCompiled);
  return total;
}

/// All the logits are made first, in the model's precision.
Tensor chunkedLogitsLoss(const Tensor &hidden, Projection project, Chunking chunking) {
  auto [chunks, isCompiled] = chunking;
  SmallVector<Tensor> pieces;
  for (int64_t index = 0; index < chunks; ++index)
    if (Size count = pieceOf(hidden.size(1), chunks, index); count > 0)
      pieces.push_back(project(narrow(hidden, 1, count)));
  Tensor total;
  for (const Tensor &logits : pieces)
    addCrossEntropy(
        total, flatten(logits, 0, 1), [](const Tensor &rows) { return rows; }, isCompiled);
  return total;
}

namespace {

/// TRL's `_chunk`, which each checkpoint runs once in each pass.
class CheckpointedChunk {
public:
  /// What the operation hands to its derivative, ahead of the rows of each chunk.
  enum Attribute : uint8_t { ProductType, IsScaled, IsCapped, FirstChunk };

  /// With `keeps`, it holds what autograd would save.
  CheckpointedChunk(const Head &head, Size count, DType dtype, bool keeps)
      : head(head), dtype(dtype) {
    rows = narrow(head.hidden, 0, count);
    Tensor logits = project(keeps);
    if (head.bias)
      logits = logits + to(head.bias, DType::F32);
    if (head.isScaled)
      logits = logits * C;
    if (head.isCapped) {
      capped = unary("tanh", logits * C);
      logits = capped * C;
      capped = keeps ? capped : Tensor();
    }
    logitsType = logits.dtype();
    Builder &builder = rows.builder();
    bool isWidened =
        builder.kernels.resolve(Cast::FloatResultOnCuda, builder.module.target) != Cast::None;
    scores = call("log_softmax", builder,
                  {{logits}, {-1}, {isWidened ? DType::F32 : logitsType, "dtype"}})
                 .tensor("");
    // Where autocast has left the scores narrow, `nll_loss` saves a wide copy.
    wideScores = to(scores, DType::F32);
    wideScores = keeps ? wideScores : Tensor();
    // Its entropy, for the log.
    Tensor shares = unary("exp", scores);
    Tensor terms = shares * scores;
  }

  /// Adds its part to the gradient of each of the input, the weight and the bias that needs one.
  void addGradients(Backward &b) {
    Tensor grad = fresh(b.builder, "nll_loss_backward", wideScores.type());
    wideScores = {};
    grad = to(grad, scores.dtype());
    grad = Kernel({"log_softmax_backward", OpClass::Normalization}, {grad, scores})
               .make(scores.type());
    scores = {};
    grad = to(grad, logitsType);
    if (head.isCapped) {
      grad = grad * C;
      grad = untracked("tanh_backward", {grad, capped});
      capped = {};
    }
    if (head.isScaled || head.isCapped)
      grad = grad * C;
    if (b.needs(2))
      add(b, 2, to(sum(grad, 0), head.bias.dtype()));
    grad = to(grad, dtype);
    Tensor ofWeight = b.needs(1) ? product(grad, head.weight.shape()) : Tensor();
    Tensor ofRows = b.needs(0) ? product(grad, rows.shape()) : Tensor();
    grad = castWeight = castRows = {};
    if (ofWeight) {
      ofWeight = to(ofWeight, DType::F32);
      ofWeight = to(ofWeight, head.weight.dtype());
      add(b, 1, std::move(ofWeight));
    }
    if (ofRows) {
      ofRows = to(ofRows, rows.dtype());
      add(b, 0, Kernel({"slice_backward"}, ofRows).make(b.gradientType(0)));
    }
  }

private:
  Tensor product(const Tensor &operand, ArrayRef<Size> shape) const {
    return Kernel({"mm"}, operand)
        .calls(operand.kernels().productLibrary(false))
        .make({dtype, shape});
  }

  /// Both factors go to f32, and under autocast back again.
  Tensor project(bool keeps) {
    Tensor wideRows = to(rows, DType::F32);
    Tensor wideWeight = to(head.weight, DType::F32);
    Tensor weight = to(wideWeight, dtype);
    Tensor input = to(wideRows, dtype);
    if (keeps) {
      castWeight = weight;
      castRows = input;
    }
    return product(input, {rows.size(0), weight.size(0)});
  }

  static void add(Backward &b, size_t index, Tensor gradient) {
    if (b.gradients[index])
      addInPlace(b.gradients[index], gradient);
    else
      b.set(index, std::move(gradient));
  }

  const Head &head;
  DType dtype;
  DType logitsType;
  Tensor rows;
  Tensor castRows;
  Tensor castWeight;
  Tensor capped;
  Tensor scores;
  Tensor wideScores;
};

void recomputeChunks(Backward &b) {
  using enum CheckpointedChunk::Attribute;
  Head head{b.input(0), b.input(1), b.input(2), b.attribute(IsScaled) != 0,
            b.attribute(IsCapped) != 0};
  for (Size count : llvm::reverse(b.attributes().drop_front(FirstChunk)))
    CheckpointedChunk(head, count, static_cast<DType>(b.attribute(ProductType)), true)
        .addGradients(b);
}

} // namespace

/// A chunk leaves nothing but scalars, so the first two stand for all of them. In the backward pass
/// each but the last finds the gradients that the one before it began.
Tensor checkpointedChunksLoss(const Head &head, int64_t chunkTokens, double labelled) {
  static constexpr Derivative Recomputed{saves::Inputs, recomputeChunks};
  Builder &builder = head.hidden.builder();
  Size length = std::max<Size>(head.hidden.size(1) - 1, 1);
  Size tokens = head.hidden.size(0) * length;
  Head sorted = head;
  sorted.hidden = reshape(narrow(head.hidden, 1, length), {tokens, head.hidden.size(2)});
  sorted.hidden = chooseRows(sorted.hidden, fresh(builder, "argsort", {DType::I64, tokens}));
  Tensor labels = fresh(builder, "labels", {DType::I64, tokens});
  DType dtype = builder.modes.autocast.value_or(DType::F32);
  Shape attributes{static_cast<int64_t>(dtype), head.isScaled, head.isCapped,
                   std::min<Size>(chunkTokens, tokens)};
  if (labelledOf(tokens, labelled) > chunkTokens)
    attributes.push_back(std::min<Size>(chunkTokens, tokens - chunkTokens));
  {
    auto inside = withoutAutograd(builder);
    llvm::SaveAndRestore plain(builder.modes.autocast, std::optional<DType>());
    CheckpointedChunk(sorted, attributes[CheckpointedChunk::FirstChunk], dtype, false);
  }
  return Kernel({.name = "chunked_nll", .derivative = &Recomputed, .cost = headCost},
                {sorted.hidden, head.weight, head.bias, labels})
      .attributes(attributes)
      .make({DType::F32, {}});
}

} // namespace willfit::fused
