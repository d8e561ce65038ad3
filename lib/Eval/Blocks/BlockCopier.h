// Evaluates a repeated block once.
//
// A large model is a few kinds of block many times over. When a numbered layer's first call has the
// same `CallKey` as that of an earlier sibling, its body is not run. What the earlier call added to
// the module is appended again, and the layer is from then on a *copy* of that *original*: each of
// its later calls repeats the original's. Every id comes out as it would have.
//
// A call can be repeated only if it changed nothing but the module, its caches and autocast's. The
// key leaves it no way to reach a layer, and counting references shows that it kept no tensor.
//
// A copy's parts have no instances. If the model later asks for one, or treats a copy and its
// original differently, the run is aborted, and made again with every block evaluated.
#pragma once

#include "Adapt/BlockDigests.h"
#include "Eval/Blocks/CallKey.h"
#include "Eval/Blocks/Survivors.h"
#include "Ops/Networks/Cache.h"

namespace willfit {

class Evaluator;

class BlockCopier {
public:
  /// `planned` covers all that goes by the paths of layers.
  BlockCopier(Evaluator &evaluator, const BlockDigests &planned, bool samples);

  /// The output of a model's call, from `runBody` or from the same call of its original.
  Object call(Instance &layer, const Arguments &inputs, bool isFirst,
              function_ref<Object()> runBody);

  // The evaluator tells of these as they happen.
  void noteCall(const Instance &layer);
  /// The layer's parts are about to be read or changed.
  void noteUse(const Instance &used);
  void noteCache(std::shared_ptr<Cache> cache) { caches.push_back(std::move(cache)); }
  void noteConstant(const Object &value, bool ranOperators);
  void noteChange(const Container &collection);

  /// The model has run, and only the layers that it never called are left to declare.
  void endCalls();
  /// After the layer tree has been written to the module, gives the copies their parts.
  void finish();
  bool hasCopies() const { return !copies.empty(); }
  /// Each part of an original, and the same part of a copy. An inner block's come first.
  std::vector<std::pair<LayerId, LayerId>> copiedParts;

private:
  /// What a layer holds from one call to the next, beside its weights.
  struct Holdings {
    std::vector<std::shared_ptr<Cache>> caches;
    /// Its keys in `Builder::castCache`.
    std::vector<ValueId> cast;
  };

  /// One call of an original.
  struct Recording {
    SmallVector<uint64_t, 0> key;
    CallId call;
    Stretch stretch;
    /// Where in the source it ended.
    SourceRange lastRange = {};
    /// Those of `CallKey::tensors`, as the call found them.
    SmallVector<ValueId, 8> given;
    /// How many of them are its inputs.
    size_t inputCount = 0;
    size_t cachesMade = 0;
    Survivors survivors = Survivors();
    /// With None for each tensor; a sequence is flat.
    Object output = {};
    SmallVector<Survivors::Place, 2> outputs = {};
    /// For each of `Holdings::caches`.
    SmallVector<Survivors::Place, 2> cached = {};
    SmallVector<std::pair<ValueId, Survivors::Place>, 0> cast = {};
  };

  /// What a model's body says of a layer.
  struct Declarations {
    LayerId layer;
    int64_t experts;
    int64_t chosenExperts;
    int64_t separateGroups;
    std::vector<KeptInF32> keptInF32;
  };

  struct Block {
    /// As `CallKey` has them.
    SmallVector<Instance *, 8> layers;
    /// Null for an original.
    Block *original = nullptr;
    size_t calls = 0;
    Holdings holdings = {};
    /// An original's stand for themselves.
    Counterparts counterparts = {};

    // An original's.
    /// Its latest call.
    Recording last = {};
    /// None of its weights is older.
    ValueId firstValue = {};
    std::vector<Declarations> declarations = {};
    SmallVector<LayerId, 2> copies = {};
    /// All that its calls have made.
    std::vector<const Instance *> parts = {};
    SmallVector<std::pair<uint32_t, uint32_t>, 1> layerSpans = {};
    /// Each of those has been called.
    bool isSettled = false;
    bool isRunning = false;
    bool isWithdrawn = false;

    LayerId id() const { return layers.front()->id; }
  };

  // BlockCopier.cpp
  CallKey describeCall(const Arguments &inputs) const;
  void describeBlock(Instance &layer, CallKey &key) const;
  void describeHoldings(const Holdings &holdings, CallKey &key) const;
  Object callFirst(Instance &layer, const Arguments &inputs, function_ref<Object()> runBody);
  bool mayFollow(const Block &original, const CallKey &key, size_t callsMade) const;
  Block &addBlock(const CallKey &key, Block *original);
  void watch(const Object &value);
  void withdraw(Block &original);
  void giveUp();
  void copyParts(const Block &copy, LayerId from, LayerId to);

  // Recordings.cpp
  Object record(Block &original, const Arguments &inputs, const CallKey &key, size_t inputCount,
                function_ref<Object()> runBody);
  static Survivors heldInCaches(const Holdings &holdings);
  static bool recordOutput(Recording &recording, const Object &output);
  void recordHoldings(Block &original, size_t firstCache);
  void recordDeclarations(Block &original);
  static bool arePartsSettled(const Block &original);
  Counterparts counterpartsInCall(Block &block, const Recording &recording, ArrayRef<ValueId> given,
                                  CallId call, const Extent &start) const;
  Object repeat(Block &copy, const CallKey &key);
  void repeatHoldings(Block &copy, ArrayRef<Tensor> handles, const Counterparts &of);
  std::optional<Object> leaveOut(Block &original, const CallKey &key);

  Evaluator &evaluator;
  Builder &builder;
  Module &module;
  Repeater repeater;
  const BlockDigests &planned;
  bool samples;
  bool hasGivenUp = false;
  bool hasEnded = false;

  std::deque<Block> blocks;
  llvm::DenseMap<const Instance *, Block *> byLayer;
  /// By the hash of their first key.
  std::map<size_t, Block *> originals;
  std::vector<Block *> copies;
  /// The parents of the blocks that have been declared.
  llvm::DenseSet<const Instance *> listsBegun;
  /// Every cache so far, in order.
  std::vector<std::shared_ptr<Cache>> caches;
  /// Lists and dicts that a block may read, but that no later key describes.
  llvm::DenseMap<const Container *, Object> watched;
};

} // namespace willfit
