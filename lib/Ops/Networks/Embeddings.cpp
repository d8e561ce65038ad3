// Rows of a table, one for each index or pooled in bags, with dense or sparse gradients.
#include "Ops/Core/Instance.h"
#include "Ops/Core/Sparse.h"
#include "Ops/Second/Second.h"

namespace willfit {

using namespace ops;

namespace {

constexpr Derivative TableLookup{saves::input(1),
                                 [](Backward &b) {
                                   Size scratch = b.builder.kernels.embeddingBackwardScratch(
                                       b.input(1).numel(), b.inputType().shape);
                                   b.set(0, b.kernel().scratch(scratch).make(b.gradientType(0)));
                                 },
                                 &second::Adjoint};

/// The attribute says whether there is padding. Leaving that out copies the rest: at worst, all.
constexpr Derivative SparseLookup{
    saves::input(1), [](Backward &b) {
      Tensor indices = b.input(1);
      Tensor rows = b.grad();
      Size count = indices.numel();
      Shape shape{count, rows.size(-1)};
      Tensor isKept = b.attribute(0) != 0 ? compare("ne", indices) : Tensor();
      if (isKept) {
        indices = Kernel({"index"}, {indices, isKept}).make({indices.dtype(), count});
        rows = Kernel({"index"}, {rows, isKept}).make({rows.dtype(), shape});
      }
      indices = reshape(indices, count);
      rows = reshape(rows, shape);
      b.set(0, sparse::of(rows, to(indices, DType::I64)));
    }};

enum BagOperand : uint8_t { Table, BagIndices, BagOffsets, SampleWeights };
enum BagAttribute : uint8_t { IsSparse, IsPadded, IsMaximum };

Tensor sparseBagGradient(const Backward &b) {
  const Tensor &indices = b.input(BagIndices);
  TensorType rows(b.grad().dtype(), {indices.numel(), b.grad().size(1)});
  TensorType positions(DType::I64, indices.numel());
  Kernel kernel = b.kernel();
  if (b.attribute(IsPadded) == 0) {
    Tensor values = kernel.scratch(positions.bytes()).make(rows);
    return sparse::of(values, to(indices, DType::I64));
  }
  SmallVector<Tensor, 3> parts =
      kernel.scratch(rows.bytes() + positions.bytes()).makeAll({positions, rows});
  return sparse::of(parts[1], parts[0]);
}

constexpr Derivative BagLookup{
    saves::inputFor(Table, SampleWeights) | saves::input(BagIndices) | saves::input(BagOffsets) |
        saves::inputFor(SampleWeights, Table) | Saves{.results = 0b1110},
    [](Backward &b) {
      if (b.needs(SampleWeights))
        b.set(SampleWeights, b.kernel().make(b.gradientType(SampleWeights)));
      if (!b.needs(Table))
        return;
      if (b.attribute(IsSparse) != 0)
        return b.set(Table, sparseBagGradient(b));
      Size scratch = b.attribute(IsMaximum) != 0
                         ? 0
                         : b.builder.kernels.embeddingBackwardScratch(b.input(BagIndices).numel(),
                                                                      b.inputType().shape);
      b.set(Table, b.kernel().scratch(scratch).make(b.gradientType(Table)));
    },
    &second::Missing};

void checkTable(const Arguments &a) {
  const Tensor &weight = a.tensor("weight");
  requireDType(a.input(), {DType::I64, DType::I32}, "the input of an embedding");
  requireRank(weight, 2, 2, fmt::format("the weight of `{}`", a.signature->name));
  if (a.has("padding_idx") &&
      (a.size("padding_idx") >= weight.size(0) || a.size("padding_idx") < -weight.size(0)))
    a.reject("padding_idx",
             fmt::format("`padding_idx` is outside the table's {} rows", weight.size(0)));
  if (a.flag("sparse") && a.flag("scale_grad_by_freq") && weight.isTracked())
    a.reject("scale_grad_by_freq", "a sparse gradient cannot be scaled by frequency");
}

Object embedding(Arguments &a) {
  checkTable(a);
  const Tensor &weight = a.tensor("weight");
  Shape shape = a.input().shape();
  shape.push_back(weight.size(1));
  OpInfo info{"embedding", OpClass::Lookup, &TableLookup};
  if (a.flag("sparse"))
    info = {"embedding", OpClass::Lookup, &SparseLookup, trait::HasSparseGradient};
  return Kernel(info, {weight, a.input()})
      .attributes({a.has("padding_idx")})
      .make({weight.dtype(), shape});
}

void checkBags(const Arguments &a) {
  const Tensor &input = a.input();
  requireRank(input, 1, 2, "`embedding_bag`");
  requireFloating(a.tensor("weight"), "embedding_bag");
  if (input.rank() == 2 && a.has("offsets"))
    a.reject("offsets",
             fmt::format("each row of {} is a bag, so it takes no `offsets`", input.str()));
  if (input.rank() == 1 && !a.has("offsets"))
    fail(Diag::MissingArgument, "{} needs `offsets` to say where each bag starts", input.str());
  if (a.has("offsets")) {
    requireRank(a.tensor("offsets"), 1, 1, "`offsets`");
    requireDType(a.tensor("offsets"), {DType::I64, DType::I32}, "`offsets`");
    if (a.flag("include_last_offset") && a.tensor("offsets").numel() == 0)
      a.reject("offsets", "with `include_last_offset`, there must be at least one offset");
  }
  if (a.string("mode") == "max" && (a.flag("sparse") || a.flag("scale_grad_by_freq")))
    a.reject("mode", "the gradient of the mode `max` can be neither sparse nor scaled");
  if (!a.has("per_sample_weights"))
    return;
  if (a.string("mode") != "sum")
    a.reject("per_sample_weights", "`per_sample_weights` needs the mode `sum`");
  requireShape(a.tensor("per_sample_weights"), input.shape(), "`per_sample_weights`");
  requireSameDType(a.tensor("per_sample_weights"), a.tensor("weight"), "embedding_bag");
}

/// Beside the bags, the kernel gives each index's bag, each bag's size, and where its maxima are.
Object embeddingBag(Arguments &a) {
  checkTable(a);
  checkBags(a);
  const Tensor &weight = a.tensor("weight");
  Tensor indices = a.input();
  Tensor offsets = a.optionalTensor("offsets");
  Tensor factors = a.optionalTensor("per_sample_weights");
  Size count = indices.numel();
  Size bags = offsets ? offsets.numel() - (a.flag("include_last_offset") ? 1 : 0) : indices.size(0);
  if (!offsets) {
    offsets = fresh(*a.builder, "arange", {indices.dtype(), bags});
    indices = reshape(indices, count);
    factors = factors ? reshape(factors, count) : factors;
  }
  indices = contiguous(indices);
  offsets = contiguous(offsets);
  bool isMaximum = a.string("mode") == "max";
  bool isCuda = a.builder->kernels.isCuda();
  // The CPU's fast sum needs no index's bag, and its backward pass works them out.
  bool isFastSum = !isCuda && a.string("mode") == "sum" && !a.has("padding_idx") &&
                   weight.dtype() != DType::F64 && weight.type().strides[1] == 1;
  DType position = promote(indices.dtype(), offsets.dtype());
  Shape pooled{bags, weight.size(1)};
  return Kernel({"embedding_bag", OpClass::Opaque, &BagLookup,
                 a.flag("sparse") ? trait::HasSparseGradient : uint16_t{0}},
                {weight, indices, offsets, factors})
      .attributes({a.flag("sparse"), a.has("padding_idx"), isMaximum})
      .makeAll({{weight.dtype(), pooled},
                {position, isFastSum ? 0 : count + (isCuda ? 0 : 1)},
                {position, offsets.numel()},
                {position, isMaximum ? pooled : Shape{isCuda ? 0 : bags}}})
      .front();
}

void declareTable(Instance &self) {
  const Arguments &own = self.hyperparameters;
  self.parameter("weight", {own.size("num_embeddings"), own.size("embedding_dim")});
}

} // namespace

void registerEmbeddings(Registry &registry) {
  registry.describe("Linear layers and embeddings",
                    "A row of a table for each integer of the input. Its gradient is as large as "
                    "the table, or with `sparse` has a row for each integer. Only `SGD`, `Adagrad` "
                    "and `SparseAdam` take a sparse gradient.");
  constexpr StringRef Options =
      "padding_idx=None, max_norm=None, norm_type=2.0, scale_grad_by_freq=False, sparse=False";
  registry.layer(
      fmt::format("Embedding(num_embeddings, embedding_dim, {}, *, device=None, dtype=None)",
                  Options),
      {.declare = declareTable, .function = "embedding", .outputWidth = "embedding_dim"});
  registry.function(Functional, fmt::format("embedding(input, weight, {})", Options), embedding);

  registry.describe("Linear layers and embeddings",
                    "One row for each bag of integers, pooled without making the bag's own rows. A "
                    "bag is a row of the input, or starts at each of the `offsets` into it.");
  constexpr StringRef BagOptions = "max_norm=None, norm_type=2.0, scale_grad_by_freq=False, "
                                   "mode='mean'|'sum'|'max', sparse=False";
  registry.layer(
      fmt::format("EmbeddingBag(num_embeddings, embedding_dim, {}, *, "
                  "include_last_offset=False, padding_idx=None, device=None, dtype=None)",
                  BagOptions),
      {.declare = declareTable,
       .function = "embedding_bag",
       .inputs = "(input, offsets=None, per_sample_weights=None)",
       .outputWidth = "embedding_dim"});
  registry.function(Functional,
                    fmt::format("embedding_bag(input, weight, offsets=None, {}, "
                                "per_sample_weights=None, include_last_offset=False, "
                                "padding_idx=None)",
                                BagOptions),
                    embeddingBag);
}

} // namespace willfit
