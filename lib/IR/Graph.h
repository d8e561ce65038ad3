// The typed IR: a straight line of tensor operations in SSA form, with explicit releases.
//
// Values and storages are distinct. A view is a new value on its operand's storage, an in-place
// operation replaces its first operand by a new value on the same storage, and a storage dies with
// the last of its values.
#pragma once

#include "IR/OpInfo.h"
#include "IR/TensorType.h"
#include "IR/ValueList.h"
#include "Support/Source.h"

namespace willfit {

using StorageId = Id<struct Storage>;
using LayerId = Id<struct Layer>;
using CallId = Id<struct Call>;

/// What a storage is for; reports split memory by it.
enum class Role : uint8_t {
  Parameter,
  Buffer,
  Input,
  Activation,
  /// The half-precision copy of a weight that autocast keeps.
  WeightCast,
  /// An activation that autograd holds for the backward pass.
  Saved,
  Gradient,
  OptimizerState,
  Average,
  /// The frozen copy of the weights that an objective compares with.
  Reference,
  Temporary,
  /// What a `cache` holds between decoding steps.
  Cache,
  /// Buckets, gathered weights and other buffers of collectives.
  Communication,
  /// A Python number that PyTorch wrapped in a tensor.
  Scalar,
};
constexpr size_t RoleCount = static_cast<size_t>(Role::Scalar) + 1;

/// How a quantized weight is held.
struct PackedFormat {
  /// A product with this many rows, or any in the backward pass, expands the weight first.
  int64_t expandsFromRows;
  /// What expanding allocates and frees again, for each of the weight's elements.
  int64_t scratchPerElement = 0;
  /// Set if it is stored as a GGUF file stores it.
  const struct GgmlType *ggml = nullptr;
};

struct Storage {
  /// Can exceed what its values span.
  Size bytes;
  Role role = Role::Activation;
  /// The value that was made with it.
  ValueId firstValue;
  SourceRange range;
  CallId call;
  /// The operator that made it, or the name of a weight or input.
  StringRef name;
  /// The call that first saved it for the backward pass.
  CallId savedBy = {};
  /// Not zero if a library chooses its size, which may then be off by one part in this many.
  int8_t marginParts = 0;
  /// `bytes` is one of this many parts, each on its own GPU.
  int64_t shards = 1;
  std::optional<PackedFormat> format = {};

  bool isQuantized() const { return format.has_value(); }
  int64_t marginOf(int64_t estimate) const { return marginParts ? estimate / marginParts : 0; }
  void split(int64_t parts) {
    if (parts > 1 && shards == 1)
      bytes = ceilDiv(bytes, shards = parts);
  }
};

/// A library that keeps memory of its own once it has been called.
enum class Library : uint8_t { None, Blas, BlasWithEpilogue };

/// What a library borrows for one call.
struct LibraryWorkspace {
  Size expected = 0;
  Size largest = 0;
  /// The bytes of the call's tensors, and its kind, by which a calibration is applied.
  Size ofTensors = 0;
  StringRef kind = {};
  /// The call has a way to do without it, if there is no room.
  bool isOptional = true;
};

struct Value {
  const TensorType *type;
  StorageId storage;
};

enum class Effect : uint8_t {
  /// Each result has a new storage.
  Allocate,
  /// The results share the first operand's storage, and keep its base alive.
  View,
  /// Like View, but autograd does not know of the sharing.
  Alias,
  Overwrite,
  Release,
  Probe,
  /// The start of a phase.
  Phase,
  /// These enclose one time round a loop over `steps()`, and have that loop's range.
  BeginIteration,
  EndIteration,
};

namespace phase {
/// Figures are for what follows the last of these.
constexpr StringRef Step = "step";
constexpr StringRef Forward = "forward";
constexpr StringRef Backward = "backward";
constexpr StringRef Optimizer = "optimizer";
constexpr StringRef Prefill = "prefill";
constexpr StringRef Decode = "decode";
/// These two follow the training pass in the typed IR, and are run apart from it.
constexpr StringRef Generation = "generation";
constexpr StringRef Evaluation = "evaluation";
/// What a `step` does before its first loop over `steps()`, and after one.
constexpr StringRef Setup = "setup";
constexpr StringRef Afterwards = "afterwards";
} // namespace phase

struct Operation {
  Effect effect;
  /// Whether autograd records it.
  bool isTracked = false;
  /// It works out a gradient, unlike a checkpoint's recomputation.
  bool isBackward = false;
  Library library = Library::None;
  /// Not zero if it is a step inside one of PyTorch's kernels. What such a kernel allocates and
  /// frees again is scratch.
  uint32_t kernel = 0;
  /// Not zero if `torch.compile` takes it. Each graph that is compiled has a number, which the
  /// operations of its backward pass share.
  uint32_t region = 0;
  CallId call;
  SourceRange range;
  OpInfo info = {};
  /// An absent optional operand is an invalid id.
  ValueList<4> operands = {};
  ValueList<2> results = {};
  ArrayRef<Size> attributes = {};

  /// What the kernel allocates and frees again, beyond its results, where that is known.
  Size scratch = 0;
  /// Null if it borrows none. The module owns it.
  const LibraryWorkspace *workspace = nullptr;
  /// For a compiler's kernel, where each thing that it fused was written.
  ArrayRef<SourceRange> fusedFrom = {};

  /// The phase that starts here; empty if none does.
  StringRef phase() const { return effect == Effect::Phase ? info.name : StringRef(); }
};

/// For a rewrite, which has no handles to do it.
inline Operation releaseAfter(const Operation &user, ValueId value) {
  return {.effect = Effect::Release,
          .region = user.region,
          .call = user.call,
          .range = user.range,
          .info = {"release"},
          .operands = {value}};
}

struct Graph {
  IdVector<ValueId, Value> values;
  IdVector<StorageId, Storage> storages;
  std::vector<Operation> operations;
  /// Weights and inputs: there before the first operation.
  std::vector<ValueId> residents;

  const TensorType &typeOf(ValueId value) const { return *values[value].type; }
  Storage &storageOf(ValueId value) { return storages[values[value].storage]; }
  const Storage &storageOf(ValueId value) const { return storages[values[value].storage]; }
  /// Saturates, as it is only reported.
  int64_t multiplyAdds(const Operation &operation) const;
};

/// What an operation's cost is worked out from.
class OperationTypes {
public:
  OperationTypes(const Graph &graph, const Operation &operation)
      : graph(graph), operation(operation) {}

  size_t operandCount() const { return operation.operands.size(); }
  bool has(size_t operand) const { return static_cast<bool>(operation.operands[operand]); }
  /// The present sizes of an operand, or of the first result.
  SmallVector<int64_t> operand(size_t index) const { return sizesOf(operation.operands[index]); }
  SmallVector<int64_t> result() const { return sizesOf(operation.results.front()); }
  ArrayRef<Size> attributes() const { return operation.attributes; }

private:
  SmallVector<int64_t> sizesOf(ValueId value) const;

  const Graph &graph;
  const Operation &operation;
};

/// Of all the numbers in both lists, and `INT64_MAX` at most.
int64_t saturatedProduct(ArrayRef<int64_t> some, ArrayRef<int64_t> others = {});

} // namespace willfit
