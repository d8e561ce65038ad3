#include "Runtime/Compile/Aot/Attention.h"

namespace willfit::aot {
namespace {

class AttentionMatcher {
public:
  AttentionMatcher(const Graph &graph, const Region &region, ArrayRef<Operation> operations)
      : graph(graph) {
    for (const Operation &operation : operations) {
      for (ValueId value : operation.results)
        makers[value.index] = &operation;
      for (ValueId value : operation.operands)
        if (value && operation.effect < Effect::Release)
          ++readers[value.index];
    }
    for (ValueId value : region.outputs)
      ++readers[value.index];
  }

  std::optional<WrittenAttention> match(const Operation &product, bool isCuda) const;

private:
  /// If that operation made `value` for one reader alone, goes back to its first operand.
  const Operation *undo(ValueId &value, StringRef name) const {
    const Operation *maker = makers.lookup(value.index);
    if (!maker || maker->info.name != name || maker->effect == Effect::Overwrite ||
        readers.lookup(value.index) != 1)
      return nullptr;
    value = maker->operands[0];
    return maker;
  }
  bool undoPermutation(ValueId &value, ArrayRef<Size> order) const {
    const Operation *permute = undo(value, "permute");
    return permute && identical(permute->attributes, order);
  }
  /// What `matmul` does to a factor. Counts it if it had to be copied.
  bool undoFolding(ValueId &value, int &copies) const {
    if (!undo(value, "view"))
      return false;
    copies += undo(value, "clone") != nullptr;
    return undo(value, "expand") && graph.typeOf(value).rank() == 4;
  }
  bool undoDropout(ValueId &value) const {
    const Operation *maker = makers.lookup(value.index);
    const Operation *noise =
        maker && maker->operands.size() == 2 ? makers.lookup(maker->operands[1].index) : nullptr;
    return undo(value, noise && noise->info.has(trait::MakesNoise) ? "mul" : "dropout");
  }

  const Graph &graph;
  llvm::DenseMap<uint32_t, const Operation *> makers;
  llvm::DenseMap<uint32_t, uint32_t> readers;
};

std::optional<WrittenAttention> AttentionMatcher::match(const Operation &product,
                                                        bool isCuda) const {
  ValueId scores = product.operands[0];
  ValueId value = product.operands[1];
  int copies = 0;
  if (!undoFolding(scores, copies) || copies > 0 || !undoFolding(value, copies))
    return std::nullopt;
  bool hasDropout = undoDropout(scores);
  const Operation *softmax = undo(scores, "softmax");
  if (!softmax || !softmax->attributes[1].identical(3))
    return std::nullopt;
  const Operation *masking = undo(scores, "add");
  const Operation *division = undo(scores, "div");
  const Operation *scaling = division || masking ? division : undo(scores, "mul");
  if (!scaling || scaling->operands.size() != 2 ||
      graph.storageOf(scaling->operands[1]).role != Role::Scalar || !undo(scores, "view"))
    return std::nullopt;
  const Operation *first = undo(scores, "bmm");
  ValueId query = scores;
  ValueId key = first ? first->operands[1] : ValueId();
  if (!first || !undoFolding(query, copies) || !undoFolding(key, copies) ||
      !undoPermutation(key, {0, 1, 3, 2}))
    return std::nullopt;
  WrittenAttention found{{query, key, value}, hasDropout};
  auto hasHeadsMoved = [&](ValueId each) { return undoPermutation(each, {0, 2, 1, 3}); };
  if (copies > 0 && (copies < 3 || !division || !llvm::all_of(found.inputs, hasHeadsMoved) ||
                     (isCuda && masking && hasDropout)))
    return std::nullopt;
  const TensorType &type = graph.typeOf(query);
  auto isAlike = [&](ValueId each) {
    const TensorType &other = graph.typeOf(each);
    return other.dtype == type.dtype &&
           identical(ArrayRef(other.shape).take_front(2), ArrayRef(type.shape).take_front(2));
  };
  if (!llvm::all_of(found.inputs, isAlike))
    return std::nullopt;
  if (!masking)
    return found;
  ValueId mask = masking->operands.back();
  const Operation *maker = makers.lookup(mask.index);
  if (masking->operands.size() != 2 || graph.typeOf(mask).dtype != type.dtype ||
      graph.typeOf(mask).rank() == 0 ||
      (maker ? maker->isTracked : graph.storageOf(mask).role == Role::Parameter) ||
      !identical(graph.typeOf(masking->results[0]).shape, graph.typeOf(masking->operands[0]).shape))
    return std::nullopt;
  found.inputs.push_back(mask);
  return found;
}

} // namespace

std::map<const Operation *, WrittenAttention>
findWrittenAttention(const Graph &graph, const Region &region, bool isCuda) {
  auto operations = ArrayRef(graph.operations).slice(region.begin, region.end - region.begin);
  auto isProduct = [](const Operation &each) {
    return each.info.is(OpClass::Product) && each.info.name == "bmm";
  };
  std::map<const Operation *, WrittenAttention> found;
  if (llvm::count_if(operations, isProduct) < 2)
    return found;
  AttentionMatcher matcher(graph, region, operations);
  for (const Operation &product : llvm::make_filter_range(operations, isProduct))
    if (std::optional<WrittenAttention> attention = matcher.match(product, isCuda))
      found[&product] = *attention;
  return found;
}

} // namespace willfit::aot
