// A model specialised for one scenario: its layers, their calls, and the forward graph.
#pragma once

#include "IR/Graph.h"
#include "IR/SizeContext.h"
#include "IR/Target.h"

#include <llvm/Support/StringSaver.h>

namespace willfit {

using WeightId = Id<struct Weight>;

struct Weight {
  StringRef name;
  LayerId owner;
  ValueId value;
  bool isBuffer;
  bool isTrainable;
  /// Added by LoRA.
  bool isAdapter = false;
  /// A `keep_in_f32` names it, so it is never quantized.
  bool isKeptInF32 = false;
  /// The optimizer of the default loop is given it.
  bool isOptimized = true;
};

/// One name of a `keep_in_f32`. It holds under f16, and if it is strict under bf16 too.
struct KeptInF32 {
  StringRef pattern;
  bool isStrict;

  bool operator==(const KeptInF32 &) const = default;
};

struct Layer {
  /// Empty for the root.
  std::string path;
  StringRef type;
  SourceRange range;
  LayerId parent;
  /// In order of first call; those never called come last.
  std::vector<LayerId> children = {};
  /// Layers that it was given but that belong to another.
  std::vector<LayerId> borrowed = {};
  /// Its own, and those tied to it.
  std::vector<WeightId> weights = {};
  std::vector<CallId> calls = {};
  /// Neither it nor any of its weights is used.
  bool isUnused = false;
  /// Written in the language, as opposed to built in.
  bool isModel = false;
  /// If not zero, its weights are this many experts, of which each token uses `chosenExperts`.
  int64_t experts = 0;
  int64_t chosenExperts = 0;
  /// If not zero, it works on this many groups of features apart, between its projections.
  int64_t separateGroups = 0;
  std::vector<KeptInF32> keptInF32 = {};
};

struct Call {
  LayerId layer;
  CallId caller;
  SourceRange range;
  SmallVector<ValueId, 2> inputs = {};
  SmallVector<ValueId, 1> outputs = {};
  /// Its operations in the forward graph.
  size_t begin = 0;
  size_t end = 0;
};

/// What one `cache` holds at the end of generation, less what has slid out of its window.
struct CacheUse {
  StorageId storage;
  Size bytes;
  /// More tokens would add nothing: it is a state, or a window that is full.
  bool isFixed = false;
};

/// Operations of the forward graph that `with compiled(...)` encloses.
struct CompiledSpan {
  size_t begin;
  size_t end;
  bool isEnabled = true;
};

/// Blocks that are alike, and how many more like them were left out of the module.
struct Sample {
  static constexpr size_t Count = 3;

  std::array<LayerId, Count> blocks;
  int64_t others = 0;
};

struct CheckedType {
  const TensorType *type = nullptr;
  Size bytes;
};

struct Module {
  explicit Module(SizeContext &sizes) : sizes(sizes) {}

  SizeContext &sizes;
  Target target;
  /// These own the types, names and attributes of every graph made from this module.
  std::deque<TensorType> types;
  /// By hash. Layers repeat, so most new tensors find their type here.
  std::array<CheckedType, 256> recentTypes;
  llvm::BumpPtrAllocator arena;
  llvm::UniqueStringSaver strings{arena};

  /// The root is the first layer, and its call the first call.
  IdVector<LayerId, Layer> layers;
  IdVector<CallId, Call> calls;
  IdVector<WeightId, Weight> weights;
  Graph forward;
  uint32_t kernelCount = 0;
  std::vector<ValueId> outputs;
  /// What a call with `use_cache` returns beside them.
  std::vector<ValueId> returnedCaches;
  /// The statement that gave the outputs.
  SourceRange outputRange;
  /// In training, the scalar that the backward pass starts from.
  ValueId loss;
  /// What a trainer's loop holds beside it, until the next micro-batch replaces that.
  std::vector<ValueId> keptByLoop;
  /// The logits of each plain cross-entropy, with the index of its first operation.
  std::vector<std::pair<ValueId, size_t>> scoredLogits;
  /// The head runs inside a fused loss. No operation makes its logits, or anything from them.
  bool omitsLogits = false;
  /// The root's call is a prefill, and decoding steps may follow it.
  bool isGeneration = false;
  std::vector<CacheUse> caches;
  std::vector<CompiledSpan> compiledSpans;
  /// Each is before the operation of that index.
  std::vector<std::pair<size_t, SourceRange>> graphBreaks;
  bool hasQuantizedWeights = false;
  /// Once tensors have been split: what any number of GPUs must divide, for none to need a copy.
  int64_t splitParts = 0;
  /// Empty unless it is for an estimate.
  std::vector<Sample> samples;
  /// Why a real run could pass any ceiling. Each is a clause, and stops the verdict `fits`.
  std::vector<std::string> doubts;
  /// What a reader of the figures should know about how they were reached.
  std::vector<std::string> caveats;

  /// Unless it has been said already.
  void addCaveat(StringRef text) {
    if (!llvm::is_contained(caveats, text))
      caveats.push_back(text.str());
  }
  bool hasCompiledSpan() const {
    return llvm::any_of(compiledSpans, [](const CompiledSpan &span) { return span.isEnabled; });
  }
  /// All that a caller holds by holding the output.
  std::vector<ValueId> returned() const {
    std::vector<ValueId> values = outputs;
    llvm::append_range(values, returnedCaches);
    return values;
  }
  /// The layer's path, or the root's type.
  StringRef nameOf(CallId call) const;
  std::string nameOf(const Weight &weight) const;
  /// The layer of experts that the weight is in; null if there is none.
  const Layer *expertsOf(const Weight &weight) const;
  /// Every weight in or under the layer, each once, in the order of PyTorch's `parameters()`.
  std::vector<WeightId> weightsUnder(LayerId layer) const;
};

constexpr LayerId RootLayer(0);
constexpr CallId RootCall(0);

} // namespace willfit
