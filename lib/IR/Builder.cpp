#include "IR/Builder.h"

#include "Support/Limits.h"
#include "Support/Steps.h"
#include "Support/Text.h"

namespace willfit {

int Tensor::axis(int64_t index) const {
  int64_t count = std::max(rank(), 1);
  if (index < -count || index >= count)
    fail(Diag::IndexOutOfRange, "{} has no axis {}; it has {}", str(), index,
         counted(rank(), "axis", "axes"));
  return static_cast<int>(index < 0 ? index + count : index);
}

Size Tensor::size(int64_t index) const {
  if (rank() == 0)
    fail(Diag::RankMismatch, "the scalar {} has no axes", str());
  return shape()[axis(index)];
}

std::string Tensor::str() const { return "`" + type().str() + "`"; }

Kernel::Kernel(const OpInfo &info, ArrayRef<Tensor> operands)
    : builder(&operands.front().builder()), info(info), operands(operands) {}

Kernel &Kernel::attributes(ArrayRef<Size> values) {
  attributeValues = values.copy(builder->module.arena);
  return *this;
}

Kernel &Kernel::scratch(Size bytes) {
  scratchBytes = bytes;
  return *this;
}

Kernel &Kernel::workspace(const LibraryWorkspace &wanted) {
  if (!wanted.largest.identical(0) || !wanted.kind.empty())
    borrowed = new (builder->module.arena) LibraryWorkspace(wanted);
  return *this;
}

Kernel &Kernel::calls(Library used) {
  library = used;
  return *this;
}

Kernel &Kernel::storageBytes(Size bytes) {
  firstStorageBytes = bytes;
  return *this;
}

Tensor Kernel::make(const TensorType &type) { return std::move(makeAll(type).front()); }

SmallVector<Tensor, 3> Kernel::makeAll(ArrayRef<TensorType> types) {
  return builder->emit(*this, Effect::Allocate, types);
}

Tensor Kernel::view(const TensorType &type) { return std::move(views(type).front()); }

SmallVector<Tensor, 3> Kernel::views(ArrayRef<TensorType> types) {
  SmallVector<Tensor, 3> results = builder->emit(*this, Effect::View, types);
  for (const Tensor &result : results)
    result->isPiece = results.size() > 1 || operands[0]->isPiece;
  return results;
}

Tensor Kernel::alias(const TensorType &type) { return aliases(type).front(); }

SmallVector<Tensor, 3> Kernel::aliases(ArrayRef<TensorType> types) {
  return builder->emit(*this, Effect::Alias, types);
}

Tensor Kernel::overwrite() {
  const Tensor &target = operands.front();
  const Tensor &base = target->base ? target->base : target;
  if (target.type().hasOverlap())
    fail(Diag::InvalidInPlace, "{} is expanded, so several of its elements share memory",
         target.str());
  if (base->isLeaf && base.isTracked())
    fail(Diag::InvalidInPlace, "a trainable parameter cannot be overwritten outside `no_grad`");
  if (target->isPiece && target.isTracked())
    fail(Diag::InvalidInPlace, "a piece from `split`, `chunk` or `unbind` cannot be overwritten "
                               "while it needs a gradient");
  return builder->emit(*this, Effect::Overwrite, target.type()).front();
}

/// Operations are many and large, so their list grows in long strides. Room costs nothing unused.
void Builder::grow(size_t needed) {
  graph.operations.reserve(
      std::max<size_t>((needed < limits::Operators / 4 ? 4 : 2) * needed, 2048));
}

Builder::~Builder() {
  isMuted = true;
  castCache.clear();
}

CheckedType Builder::intern(const TensorType &type) {
  auto hash = static_cast<uint64_t>(type.dtype);
  for (size_t axis = 0; axis < type.shape.size(); ++axis)
    hash = mixSize(mixSize(hash, type.shape[axis]), type.strides[axis]);
  CheckedType &recent = module.recentTypes[(hash >> 56) % module.recentTypes.size()];
  if (recent.type && recent.type->identical(type))
    return recent;
  if (type.shape.size() > limits::Rank)
    fail(Diag::LimitExceeded, "a tensor would have more than {} axes", limits::Rank);
  for (Size size : type.shape)
    if (size < 0)
      fail(Diag::InvalidSize, "a size comes out negative: {}", size);
  Size bytes = type.bytes(); // fails on overflow, here, where there is a line to blame
  return recent = {&module.types.emplace_back(type), bytes};
}

/// Adds a result to the operation. `storage` is used only if the operation allocates.
Tensor Builder::define(Operation &operation, ArrayRef<Tensor> operands, const TensorType *type,
                       const Storage &storage) {
  StorageId id;
  if (operation.effect == Effect::Allocate) {
    id = graph.storages.add(storage);
    graph.storages[id].firstValue = ValueId(graph.values.size());
    storageUsers.add(0);
  } else {
    id = graph.values[operands[0]->value].storage;
  }
  ValueId value = graph.values.add({type, id});
  operation.results.push_back(value);
  if (operation.effect == Effect::Overwrite) {
    // A muted run may write to a real weight, and the graph never has that operation.
    if (!isMuted)
      operands[0]->value = value;
    return operands[0];
  }
  ++storageUsers[id];
  ++handleCount;
  Tensor tensor(new (states)
                    TensorState{.builder = this, .type = type, .value = value, .base = {}});
  if (operation.effect == Effect::View)
    tensor->base = operands[0]->base ? operands[0]->base : operands[0];
  return tensor;
}

SmallVector<Tensor, 3> Builder::emit(const Kernel &kernel, Effect effect,
                                     ArrayRef<TensorType> types) {
  StepBudget::spend(kernel.operands.size());
  operatorCount += types.size();
  if (operatorCount > operatorLimit)
    fail(Diag::LimitExceeded, "the model runs more than {} operators", operatorLimit);
  SmallVector<CheckedType, 3> interned;
  for (const TensorType &type : types)
    interned.push_back(intern(type));
  Operation operation{.effect = effect,
                      .isBackward = at.isBackward,
                      .library = kernel.library,
                      .kernel = at.kernel,
                      .region = at.region,
                      .call = at.call,
                      .range = at.range,
                      .info = kernel.info,
                      .attributes = kernel.attributeValues,
                      .scratch = kernel.scratchBytes,
                      .workspace = kernel.borrowed};
  bool isDoubtful = false;
  bool isOmitted = false;
  uint32_t selection = 0;
  for (const Tensor &operand : kernel.operands) {
    operation.operands.push_back(operand ? operand->value : ValueId());
    operation.isTracked |=
        kernel.info.derivative && operand.isTracked() && isInexact(types[0].dtype);
    isDoubtful |= operand && operand->isDoubtful;
    isOmitted |= operand && operand->isOmitted;
    selection = std::max(selection, operand ? operand->selection : 0);
  }
  bool isRecorded = recorder && modes.gradEnabled && !types.empty();
  if (isRecorded)
    recorder->beforeKernel(operation, kernel.operands, types[0].dtype);
  makeRoom(types.size());
  SmallVector<Tensor, 3> results;
  for (auto [type, whole] : interned) {
    Size bytes = results.empty() ? kernel.firstStorageBytes.value_or(whole) : whole;
    Tensor result = define(operation, kernel.operands, type,
                           {bytes, at.role, {}, at.range, at.call, kernel.info.name});
    result->requiresGrad |= operation.isTracked && isInexact(type->dtype);
    if (effect == Effect::Overwrite && result->base)
      result->base->requiresGrad |= operation.isTracked;
    result->isDoubtful = isDoubtful;
    result->isOmitted = isOmitted;
    result->selection = selection;
    results.push_back(std::move(result));
  }
  if (!isMuted && !isOmitted)
    graph.operations.push_back(std::move(operation));
  if (isRecorded)
    recorder->afterKernel(graph.operations.back(), results);
  return results;
}

SmallVector<Tensor, 3> Builder::replay(const Operation &original, const Graph &from,
                                       ArrayRef<Tensor> operands) {
  makeRoom(original.results.size());
  Operation &operation = graph.operations.emplace_back(original);
  operation.kernel = at.kernel;
  operation.results.clear();
  for (auto [id, operand] : llvm::zip(operation.operands, operands))
    id = operand ? operand->value : ValueId();
  SmallVector<Tensor, 3> results;
  for (ValueId result : original.results)
    results.push_back(define(operation, operands, &from.typeOf(result), from.storageOf(result)));
  return results;
}

Tensor Builder::resident(Role kind, StringRef name, const TensorType &type, bool requiresGrad) {
  makeRoom();
  Operation unlisted{.effect = Effect::Allocate};
  Tensor tensor =
      define(unlisted, {}, intern(type).type, {type.bytes(), kind, {}, at.range, at.call, name});
  tensor->isLeaf = true;
  tensor->requiresGrad = requiresGrad;
  graph.residents.push_back(tensor->value);
  return tensor;
}

void Builder::mark(Effect effect, StringRef name) {
  if (isMuted)
    return;
  makeRoom();
  graph.operations.push_back(
      {.effect = effect, .call = at.call, .range = at.range, .info = {module.strings.save(name)}});
}

void Builder::release(TensorState *state) {
  --handleCount;
  --storageUsers[graph.values[state->value].storage];
  if (!isMuted && !state->isOmitted) {
    // Half of all operations are these, so it is made in its place.
    Operation &release = graph.operations.emplace_back();
    release.effect = Effect::Release;
    release.kernel = at.kernel;
    release.call = at.call;
    release.range = at.range;
    release.info.name = "release";
    release.operands.push_back(state->value);
  }
  std::destroy_at(state);
  states.Deallocate(state);
}

void Builder::addCaveat(StringRef text) {
  if (!isMuted)
    module.addCaveat(text);
}

void Builder::addDoubt(StringRef text) {
  if (!llvm::is_contained(module.doubts, text))
    module.doubts.push_back(text.str());
}

bool Builder::agree(Size a, Size b) {
  if (a.identical(b))
    return true;
  if (a != b)
    return false;
  if (const Symbol *symbol = module.sizes.coincidence(a, b))
    findings.push_back(
        {Diag::SizeCoincidence,
         fmt::format("this needs `{}` to equal `{}`, which holds only while `{}` is {}", a.str(),
                     b.str(), symbol->name, symbol->size.value())});
  return true;
}

} // namespace willfit
