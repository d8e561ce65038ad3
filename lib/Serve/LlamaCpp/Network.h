// A model as llama.cpp sees it, before any option is applied: the tensors of its file, its caches,
// and the steps of one pass. Activations are f32, so a step's size is a count of elements.
#pragma once

#include "IR/Module.h"
#include "Support/GgmlTypes.h"

namespace willfit::llamacpp {

/// An index that refers to nothing.
constexpr int Absent = -1;

struct FileTensor {
  enum class Part : uint8_t { Input, Block, Output, Projector };

  WeightId weight;
  const GgmlType *type;
  int64_t bytes;
  int64_t elements;
  int64_t rowLength;
  Part part;
  int block = Absent;
  /// `gate`, `up` and so on, if it is a stack of experts' matrices.
  StringRef expertRole = {};
  /// A tied head is a copy of this tensor, unless the two are in one buffer.
  int original = Absent;
};

/// The keys and values of one layer. Widths count all heads.
struct CacheLayer {
  const Operation *source;
  int block;
  int64_t window;
  int64_t keyWidth = 0;
  int64_t keyHeadSize = 0;
  /// 0 if the values are a part of the keys.
  int64_t valueWidth = 0;
  int64_t valueHeadSize = 0;
  bool isAttended = false;
};

/// What a recurrent layer holds for each sequence.
struct RecurrentState {
  const Operation *source;
  int block;
  int64_t elements;
};

/// ggml never overwrites a tensor through a view of it, so that is all that is kept of views.
struct Operand {
  int index = Absent;
  bool isView = false;
};

struct Step {
  enum class Kind : uint8_t {
    /// Rows of its first weight, by token.
    Lookup,
    /// With its first weight, if it has any.
    Product,
    Norm,
    /// It reads the positions too.
    Rotation,
    /// It takes the place of an operand of its own size that nothing else needs.
    InPlace,
    Fresh,
    /// Its operands are the queries, and the keys and values that it adds to its cache, if any.
    Attention,
    LoadState,
    StoreState,
    /// The rows that logits are wanted for.
    SelectOutputs,
  };

  Kind kind;
  StringRef name;
  const Operation *source;
  /// At the length of the pass.
  int64_t elements = 0;
  SmallVector<Operand, 3> operands = {};
  /// Those that the step itself does not read are applied after it, in place.
  SmallVector<int, 2> weights = {};
  int64_t elementsPerSequence = 0;
  /// Of `Network::caches`, or of `states`.
  int cache = Absent;
  int64_t heads = 0;
  /// It is computed before any later step, and not only when one needs it.
  bool isEager = false;
  /// It is never freed.
  bool isOutput = false;
  /// It has a row for each output, not for each token.
  bool isSelected = false;
};

/// Where llama.cpp's code for an architecture differs from the usual, in ways that move bytes.
struct Habits {
  /// It adds a branch to the residual, and not the residual to the branch.
  bool addsToResidualAfterMixer = false;
  bool addsToResidualAfterFeed = false;
  /// It loads a tied head before the embedding, and so a second time even on the host.
  bool loadsTiedHeadTwice = false;
  /// It keeps the last block's result for every token, for its own draft head.
  bool keepsLastBlock = false;
  /// The delta rule's queries and keys are repeated for each head of its values.
  bool repeatsDeltaHeads = false;
};

struct Network {
  std::vector<FileTensor> tensors;
  std::vector<CacheLayer> caches;
  std::vector<RecurrentState> states;
  /// Each follows its operands.
  std::vector<Step> steps;
  /// The step that gives the logits.
  int result = Absent;
  int blocks = 0;
  /// The length of the pass.
  int64_t tokens = 1;
  int64_t width = 0;
  int64_t vocabulary = 0;
  /// It has llama.cpp's own names, so it was written in llama.cpp's order of operations too.
  bool isFromFile = false;
  Habits habits;

  bool generates() const { return !caches.empty() || !states.empty(); }
  bool hasWindows() const {
    return llvm::any_of(caches, [](const CacheLayer &cache) { return cache.window > 0; });
  }
  bool has(FileTensor::Part part) const {
    return llvm::any_of(tensors, [&](const FileTensor &tensor) { return tensor.part == part; });
  }
  /// One more than the last block that has experts.
  int expertBlocks() const;
};

/// The block that each layer is in. Fills in `blocks`, `isFromFile`, `habits` and `tensors`.
IdVector<LayerId, int> listTensors(const Module &module, Network &network);
/// As a GGUF file would have it: `blk.3.ffn_up_exps.weight`.
std::string fileNameOf(const Module &module, const Network &network, const FileTensor &tensor);

Network lowerNetwork(const Module &module);
/// Moves the choice of the outputs' rows to where llama.cpp makes it.
void selectOutputs(Network &network);

} // namespace willfit::llamacpp
