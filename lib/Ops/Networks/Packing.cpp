// Packing a padded batch of sequences, and padding it again.
#include "Ops/Networks/Packing.h"

#include "Ops/Operators.h"

namespace willfit {

using namespace ops;

static constexpr std::array<StringRef, 4> PackedFields{"data", "batch_sizes", "sorted_indices",
                                                       "unsorted_indices"};

std::optional<PackedSequence> PackedSequence::from(const Object &value) {
  const Sequence *tuple = value.shared<Sequence>();
  if (!tuple || tuple->isList || tuple->items.size() != PackedFields.size())
    return std::nullopt;
  auto item = [&](size_t index) {
    const Tensor *tensor = tuple->items[index].get<Tensor>();
    return tensor ? *tensor : Tensor();
  };
  PackedSequence packed{item(0), item(1), item(2), item(3)};
  bool isValid = packed.data && packed.data.rank() > 0 && packed.batchSizes &&
                 packed.batchSizes.dtype() == DType::I64 && packed.batchSizes.rank() == 1 &&
                 packed.steps() > 0 && packed.data.size(0) % packed.steps() == 0;
  return isValid ? std::optional(packed) : std::nullopt;
}

Object PackedSequence::object() const {
  return Object::tuple({data, batchSizes, sortedIndices, unsortedIndices});
}

std::optional<Object> PackedSequence::field(StringRef name) const {
  for (auto [each, tensor] :
       llvm::zip(PackedFields, std::array{data, batchSizes, sortedIndices, unsortedIndices}))
    if (each == name)
      return tensor;
  return std::nullopt;
}

const Tensor &tensorOrPackedData(const Arguments &a, StringRef name) {
  return PackedSequence::from(a[name]) ? a[name].shared<Sequence>()->items[0].tensor(name)
                                       : a.tensor(name);
}

Tensor reorderBatch(const Tensor &input, int axis, const Tensor &indices) {
  if (!input || !indices)
    return input;
  return call("index_select", input.builder(), {{input}, {axis}, {indices}}).tensor("");
}

static Object packPadded(Arguments &a) {
  requireRank(a.input(), 2, INT_MAX, "`pack_padded_sequence`");
  int batchAxis = a.flag("batch_first") ? 0 : 1;
  Size batch = a.input().size(batchAxis);
  if (a.input().numel() == 0)
    fail(Diag::InvalidSize, "the empty tensor {} cannot be packed", a.input().str());
  if (a["lengths"].is<Tensor>())
    requireShape(a.tensor("lengths"), batch, "`lengths`");
  else if (a.has("lengths") && !a["lengths"].shared<Sequence>())
    a["lengths"].reject("`lengths`", "a tensor or a list");
  auto indices = [&](Size count) { return fresh(*a.builder, "indices", {DType::I64, count}); };
  PackedSequence packed;
  if (!a.flag("enforce_sorted"))
    packed.sortedIndices = indices(batch);
  Tensor steps = moveAxis(reorderBatch(a.input(), batchAxis, packed.sortedIndices), batchAxis, 1);
  Shape shape(ArrayRef(steps.shape()).drop_front());
  shape[0] *= steps.size(0);
  packed.data = Kernel({"pack_padded_sequence", OpClass::Opaque, &FromShape}, steps)
                    .scratch(steps.type().isContiguous() ? 0 : steps.type().bytes())
                    .make({steps.dtype(), shape});
  packed.batchSizes = indices(steps.size(0));
  if (packed.sortedIndices)
    packed.unsortedIndices = indices(batch);
  a.builder->addCaveat("Packed sequences are counted at their full, padded length.");
  return packed.object();
}

static Object padPacked(Arguments &a) {
  std::optional<PackedSequence> packed = PackedSequence::from(a["sequence"]);
  if (!packed)
    a["sequence"].reject("`sequence`", "a packed sequence");
  Size length = a.has("total_length") ? a.size("total_length") : packed->steps();
  if (length < packed->steps())
    a.reject("total_length",
             fmt::format("`total_length` is {}, but the sequences may have {} steps", length,
                         packed->steps()));
  Shape shape{length, packed->batch()};
  llvm::append_range(shape, ArrayRef(packed->data.shape()).drop_front());
  Tensor padded = fresh(*a.builder, "full", {packed->data.dtype(), shape});
  shape[0] = packed->steps();
  Tensor steps = reshape(narrow(packed->data, 0, packed->data.size(0)), shape);
  copyInto(narrow(padded, 0, packed->steps()), steps);
  int batchAxis = a.flag("batch_first") ? 0 : 1;
  return Object::tuple(
      {reorderBatch(moveAxis(padded, 1, batchAxis), batchAxis, packed->unsortedIndices),
       fresh(*a.builder, "lengths", {DType::I64, packed->batch()})});
}

static Object makePacked(Arguments &a) {
  Object packed =
      PackedSequence{a.input(), a.tensor("batch_sizes"), a.optionalTensor("sorted_indices"),
                     a.optionalTensor("unsorted_indices")}
          .object();
  if (!PackedSequence::from(packed))
    fail(Diag::ShapeMismatch, "{} is not whole sequences with the `batch_sizes` {}",
         a.input().str(), a.tensor("batch_sizes").str());
  return packed;
}

void registerPacking(Registry &registry) {
  registry.describe("Recurrent layers",
                    "`nn.utils.rnn`. `RNN`, `LSTM` and `GRU` take a packed sequence, and then give "
                    "one. Every sequence counts at the padded length, so `lengths` may be `None`. "
                    "On the CPU even an LSTM then runs a cell for each step.");
  registry.function(Functional,
                    "pack_padded_sequence(input, lengths, batch_first=False, enforce_sorted=True)",
                    packPadded);
  registry.function(
      Functional,
      "pad_packed_sequence(sequence, batch_first=False, padding_value=0.0, total_length=None)",
      padPacked);
  registry.function(Functional,
                    "PackedSequence(data, batch_sizes, sorted_indices=None, unsorted_indices=None)",
                    makePacked);
}

} // namespace willfit
