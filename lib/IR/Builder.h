// Builds a Graph through reference-counted handles, which live and die as PyTorch's tensors do.
//
// Dropping the last handle to a value emits its release. So an operator that is composed of others
// gets PyTorch's lifetimes by keeping its temporaries in the same scopes as PyTorch does.
#pragma once

#include "IR/Module.h"

#include "Support/Diagnostic.h"

#include <llvm/Support/RecyclingAllocator.h>

#include <functional>

namespace willfit {

class Builder;
class Kernels;
struct TensorState;

/// A handle to a value. A default one is PyTorch's undefined tensor.
class Tensor {
public:
  Tensor() = default;
  inline Tensor(const Tensor &other);
  Tensor(Tensor &&other) noexcept : state(std::exchange(other.state, nullptr)) {}
  Tensor &operator=(Tensor other) noexcept {
    std::swap(state, other.state);
    // A parameter would otherwise keep the old value until the caller's whole expression ends.
    Tensor previous = std::move(other);
    return *this;
  }
  inline ~Tensor();

  explicit operator bool() const { return state != nullptr; }
  TensorState *operator->() const { return state; }
  /// Python's `is`.
  bool is(const Tensor &other) const { return state == other.state; }

  inline Builder &builder() const;
  inline const TensorType &type() const;
  DType dtype() const { return type().dtype; }
  const Shape &shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  Size numel() const { return type().numel(); }
  /// Resolves a negative axis, and fails if there is no such axis.
  int axis(int64_t index) const;
  Size size(int64_t index) const;
  inline bool requiresGrad() const;
  /// Whether autograd would record an operation on it now.
  inline bool isTracked() const;
  inline const Kernels &kernels() const;
  /// For messages: its type in backticks.
  std::string str() const;

private:
  friend class Builder;
  friend class Repeater;
  explicit Tensor(TensorState *state) : state(state) {}

  TensorState *state = nullptr;
};

struct TensorState {
  Builder *builder = nullptr;
  const TensorType *type = nullptr;
  ValueId value;
  uint32_t references = 1;
  /// The tensor that this one is a view of.
  Tensor base;
  /// Set for a sparse gradient; `Ops/Core/Sparse.h` explains it.
  Tensor indices = {};
  /// The `Recorder`'s own account of where it came from.
  std::shared_ptr<void> history = {};
  bool requiresGrad = false;
  /// A weight or an input, as opposed to the result of an operation.
  bool isLeaf = false;
  /// One of several views made by one operation.
  bool isPiece = false;
  /// A Python number in an operator's place for a tensor; it barely counts in dtype promotion.
  bool isWrappedNumber = false;
  /// Its shape was guessed after an error, so a mismatch with it is not another mistake.
  bool isDoubtful = false;
  /// A fused loss never makes it. Nor is what follows from it made, though its type is worked out.
  bool isOmitted = false;
  /// The operation, counted from 1, whose data-dependent size this one's shape may carry.
  uint32_t selection = 0;
};

/// One operation about to be emitted.
class Kernel {
public:
  Kernel(const OpInfo &info, ArrayRef<Tensor> operands);
  /// For an operation with no operands.
  Kernel(StringRef name, Builder &builder, uint16_t traits = 0)
      : builder(&builder), info{name, OpClass::Constructor, nullptr, traits} {}

  Kernel &attributes(ArrayRef<Size> values);
  Kernel &scratch(Size bytes);

  Kernel &workspace(const LibraryWorkspace &wanted);
  Kernel &calls(Library used);
  /// Gives the first result a storage larger than its shape needs.
  Kernel &storageBytes(Size bytes);

  Tensor make(const TensorType &type);
  SmallVector<Tensor, 3> makeAll(ArrayRef<TensorType> types);
  Tensor view(const TensorType &type);
  SmallVector<Tensor, 3> views(ArrayRef<TensorType> types);
  Tensor alias(const TensorType &type);
  SmallVector<Tensor, 3> aliases(ArrayRef<TensorType> types);
  /// Writes to the first operand, and returns it.
  Tensor overwrite();

private:
  friend class Builder;

  Builder *builder = nullptr;
  OpInfo info;
  SmallVector<Tensor, 4> operands;
  ArrayRef<Size> attributeValues;

  Size scratchBytes = 0;
  const LibraryWorkspace *borrowed = nullptr;
  Library library = Library::None;
  std::optional<Size> firstStorageBytes;
};

/// Where new operations come from, and what their storages are for.
struct Origin {
  SourceRange range;
  CallId call;
  Role role = Role::Activation;
  uint32_t kernel = 0;
  bool isBackward = false;
  uint32_t region = 0;

  /// Takes the place in the source of an operation or a storage.
  void moveTo(const auto &located) {
    range = located.range;
    call = located.call;
  }
};

/// What `with` sets.
struct Modes {
  bool gradEnabled = false;
  std::optional<DType> autocast;
  bool cachesCasts = true;
};

/// The sizes that depend on data, numbered from 1.
struct Selections {
  uint32_t count = 0;
  /// What `at_most` put on each.
  std::map<uint32_t, Size> bounds;
};

/// Sees each kernel that is emitted while gradients are enabled, and decides whether it is tracked.
class Recorder {
public:
  virtual ~Recorder() = default;
  virtual void beforeKernel(Operation &operation, ArrayRef<Tensor> operands, DType result) = 0;
  virtual void afterKernel(const Operation &operation, ArrayRef<Tensor> results) = 0;
};

class Builder {
public:
  Builder(Module &module, Graph &graph, const Kernels &kernels, size_t operatorLimit = SIZE_MAX)
      : module(module), graph(graph), kernels(kernels), operatorLimit(operatorLimit) {}
  Builder(const Builder &) = delete;
  Builder &operator=(const Builder &) = delete;
  ~Builder();

  Module &module;
  Graph &graph;
  const Kernels &kernels;

  Origin at;
  Modes modes;
  Recorder *recorder = nullptr;
  /// The layer whose body is being evaluated, even while muted.
  LayerId runningModel;
  /// While set, operations are checked but not kept.
  bool isMuted = false;
  /// Each cached weight cast, by the value of its weight.
  std::map<uint32_t, Tensor> castCache;
  Selections selections;
  /// May give the cross-entropy of these logits, in place of PyTorch's.
  std::function<Tensor(const Tensor &logits)> replaceLoss;
  /// For each model that is running, from the root in: what `keep_alive` holds until it returns.
  std::vector<SmallVector<Tensor, 0>> keptAlive;
  /// Warnings, and errors that an operator got past, waiting for the pass to report them.
  std::vector<Failure> findings;

  Tensor resident(Role kind, StringRef name, const TensorType &type, bool requiresGrad);
  /// A value for `at.kernel` that no other operation has.
  uint32_t newKernel() { return ++module.kernelCount; }
  void mark(Effect effect, StringRef name);
  /// Emits again an operation of another graph, on this graph's `operands`.
  SmallVector<Tensor, 3> replay(const Operation &operation, const Graph &from,
                                ArrayRef<Tensor> operands);
  void addCaveat(StringRef text);
  void addDoubt(StringRef text);

  Storage &storageOf(const Tensor &tensor) {
    return graph.storages[graph.values[tensor->value].storage];
  }
  /// Whether no other tensor shares its storage.
  bool ownsStorage(const Tensor &tensor) const {
    return storageUsers[graph.values[tensor->value].storage] == 1;
  }
  bool isLive(StorageId storage) const { return storageUsers[storage] > 0; }
  /// Whether two sizes that must be equal are. Warns if that is a coincidence.
  bool agree(Size a, Size b);

private:
  friend class Kernel;
  friend class Repeater;
  friend class Tensor;

  SmallVector<Tensor, 3> emit(const Kernel &kernel, Effect effect, ArrayRef<TensorType> types);

  Tensor define(Operation &operation, ArrayRef<Tensor> operands, const TensorType *type,
                const Storage &storage);
  CheckedType intern(const TensorType &type);
  void release(TensorState *state);
  /// There is always room for the release of each handle, since a destructor must not run out of
  /// memory.
  void makeRoom(size_t operations = 0) {
    if (size_t needed = graph.operations.size() + operations + handleCount + 2;
        needed > graph.operations.capacity())
      grow(needed);
  }
  void grow(size_t needed);

  llvm::RecyclingAllocator<llvm::BumpPtrAllocator, TensorState> states;
  IdVector<StorageId, uint32_t> storageUsers;
  size_t handleCount = 0;
  size_t operatorLimit;
  size_t operatorCount = 0;
};

Tensor::Tensor(const Tensor &other) : state(other.state) {
  if (state)
    ++state->references;
}

Tensor::~Tensor() {
  if (state && --state->references == 0)
    state->builder->release(state);
}

Builder &Tensor::builder() const { return *state->builder; }

bool Tensor::requiresGrad() const {
  return state && (state->requiresGrad || (state->base && state->base->requiresGrad));
}

bool Tensor::isTracked() const { return requiresGrad() && builder().modes.gradEnabled; }

const Kernels &Tensor::kernels() const { return builder().kernels; }

const TensorType &Tensor::type() const { return *state->type; }

} // namespace willfit
