// Generation picks a token from the last position's logits, so transformers computes no others:
//
//     h: [batch, seq, 4096] -> view -> mm(head) -> view -> tanh -> logits: [batch, seq, vocabulary]
//
// A slice goes in before the head, and `seq` becomes 1 in the sizes of all that follows from it.
// That is sound only if nothing there mixes positions, or meets another tensor that has them all.
#include "IR/Structure.h"
#include "Runtime/Rewrites/Rewrites.h"

namespace willfit {

namespace {

class LastLogits {
public:
  LastLogits(Module &module, size_t length, const Operation &head)
      : module(module), graph(module.forward), length(length),
        head(&head - graph.operations.data()) {}

  void run() {
    findInput();
    const Shape &shape = graph.typeOf(input).shape;
    auto isLength = [&](Size size) { return size.identical(module.sizes.symbols()[length].size); };
    auto axis = llvm::find_if(shape, isLength);
    if (axis == shape.end() || axis + 1 == shape.end() || !findFollowers())
      return;
    shorten();
    insertSlice(axis - shape.begin());
    module.caveats.emplace_back("Logits are computed for the last position alone.");
  }

private:
  /// A dense layer's call has all that reads its input, an adapter included. Otherwise the
  /// product's factor is followed back through the views and casts that prepare it.
  void findInput() {
    const Operation &product = graph.operations[head];
    const Call &call = module.calls[product.call];
    if (isDense(module.layers[call.layer]) && !call.inputs.empty()) {
      input = call.inputs.front();
      readers = {call.begin, call.end};
      return;
    }
    input = product.operands[product.info.has(trait::AddsFirst) ? 1 : 0];
    readers = {head, head + 1};
    for (size_t index = head; index-- > call.begin;) {
      const Operation &maker = graph.operations[index];
      if (!llvm::is_contained(maker.results, input))
        continue;
      if (maker.call != product.call || maker.operands.size() != 1 || !isPreparation(maker))
        return;
      input = maker.operands.front();
      readers = {index, index + 1};
    }
  }

  bool isPreparation(const Operation &maker) const {
    const TensorType &from = graph.typeOf(maker.operands.front());
    const TensorType &to = graph.typeOf(maker.results.front());
    bool isCast = maker.info.is(OpClass::Pointwise) && from.dtype != to.dtype;
    bool isFold = maker.info.is(OpClass::View) && to.rank() <= from.rank() && hasPositions(input);
    return isCast || isFold;
  }

  bool hasPositions(ValueId value) const {
    return llvm::any_of(graph.typeOf(value).shape,
                        [&](Size size) { return module.sizes.dependsOn(size, length); });
  }
  Size atOne(Size size) const { return module.sizes.substitute(size, length, 1); }

  bool follows(ValueId value, size_t user) const {
    return value && (shortened.contains(value.index) ||
                     (value == input && user >= readers.first && user < readers.second));
  }

  /// False if one of them needs every position.
  bool findFollowers() {
    for (size_t index = readers.first; index < module.calls[RootCall].end; ++index) {
      const Operation &operation = graph.operations[index];
      auto isFollower = [&](ValueId value) { return follows(value, index); };
      if (operation.results.empty() || llvm::none_of(operation.operands, isFollower))
        continue;
      bool readsPositions = false;
      for (ValueId operand : operation.operands) {
        if (!operand || !hasPositions(operand))
          continue;
        if (!isFollower(operand))
          return false;
        readsPositions = true;
      }
      if (operation.effect == Effect::Overwrite &&
          !shortened.contains(operation.operands.front().index))
        return false;
      for (ValueId result : operation.results) {
        bool mixesPositions =
            readsPositions && !hasPositions(result) && !operation.info.is(OpClass::View);
        if (mixesPositions || graph.storageOf(result).role == Role::Cache ||
            llvm::any_of(graph.typeOf(result).shape,
                         [&](Size size) { return atOne(size).value() <= 0; }))
          return false;
        shortened.insert(result.index);
      }
      followers.push_back(index);
    }
    return true;
  }

  void shorten() {
    for (size_t index : followers) {
      Operation &operation = graph.operations[index];
      operation.scratch = atOne(operation.scratch);
      if (const LibraryWorkspace *whole = operation.workspace)
        operation.workspace = new (module.arena)
            LibraryWorkspace{atOne(whole->expected), atOne(whole->largest), atOne(whole->ofTensors),
                             whole->kind, whole->isOptional};
      for (ValueId result : operation.results) {
        TensorType &type = module.types.emplace_back(graph.typeOf(result));
        for (Size &size : llvm::concat<Size>(type.shape, type.strides))
          size = atOne(size);
        graph.values[result].type = &type;
        if (operation.effect == Effect::Allocate)
          graph.storageOf(result).bytes = atOne(graph.storageOf(result).bytes);
      }
    }
  }

  void insertSlice(size_t axis) {
    TensorType &type = module.types.emplace_back(graph.typeOf(input));
    type.shape[axis] = 1;
    ValueId slice = graph.values.add({&type, graph.values[input].storage});
    size_t last = followers.front();
    for (size_t index : followers)
      for (ValueId &operand : graph.operations[index].operands)
        if (operand == input && follows(operand, index)) {
          operand = slice;
          last = index;
        }
    insert(last, 1, releaseAfter(graph.operations[last], slice));
    const Operation &first = graph.operations[followers.front()];
    insert(followers.front(), 0,
           {.effect = Effect::View,
            .call = first.call,
            .range = first.range,
            .info = {"slice", OpClass::View},
            .operands = {input},
            .results = {slice}});
  }

  /// Before or after the operation at `beside`, and in the same calls.
  void insert(size_t beside, size_t offset, Operation operation) {
    graph.operations.insert(
        std::next(graph.operations.begin(), static_cast<ptrdiff_t>(beside + offset)),
        std::move(operation));
    for (Call &call : module.calls) {
      call.begin += call.begin > beside;
      call.end += call.end > beside;
    }
  }

  Module &module;
  Graph &graph;
  size_t length;
  size_t head;
  ValueId input;
  /// The operations that read `input` on the head's behalf lie in this range.
  std::pair<size_t, size_t> readers;
  std::vector<size_t> followers;
  llvm::DenseSet<uint32_t> shortened;
};

} // namespace

void keepLastLogits(Module &module) {
  std::optional<size_t> length = module.sizes.findSymbol(LengthDim);
  if (const Operation *head = length && module.isGeneration ? findHead(module) : nullptr)
    LastLogits(module, *length, *head).run();
}

} // namespace willfit
