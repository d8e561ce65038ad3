// From the typed IR to ggml's steps.
//
// PyTorch spells a norm in eight operators and attention in up to a dozen, where ggml has one or
// two. So a call of a layer is first matched as a whole, by what it contains (LowerCalls.cpp), and
// only otherwise an operation at a time (LowerOperations.cpp). What does not follow from a weight
// is a mask or an angle, and is dropped: llama.cpp has inputs of its own for those.
#pragma once

#include "Serve/LlamaCpp/Network.h"

namespace willfit::llamacpp {

class Lowering {
public:
  explicit Lowering(const Module &module);
  Network run();

private:
  /// What a value of the IR stands for.
  struct Meaning {
    enum class Kind : uint8_t {
      Constant,
      /// `index` is a tensor.
      Weight,
      /// `operand` is a step.
      Active,
      /// It follows from the cache `index`, and from nothing active.
      Cached,
      /// It follows from the product of the queries, `operand`, with the cache `index`.
      Scores,
    };
    Kind kind = Kind::Constant;
    Operand operand = {};
    int index = Absent;

    bool is(Kind wanted) const { return kind == wanted; }
  };

  /// How many operations of each sort come before some point.
  struct Tally {
    int pointwise = 0;
    int reductions = 0;
    int products = 0;
    int convolutions = 0;
    int stores = 0;
    int copies = 0;
    int others = 0;

    Tally operator-(const Tally &earlier) const;
  };

  // LowerOperations.cpp
  void lower(size_t index);
  void lowerView(const Operation &operation);
  void lowerAppend(const Operation &operation, int axis, int64_t window);
  void lowerStore(const Operation &operation);
  bool lowerCacheUse(const Operation &operation);
  void attend(const Operation &operation, Operand queries, int cache);
  void lowerPlain(const Operation &operation);
  void finish();

  // LowerIdioms.cpp
  void lowerTopK(const Operation &operation);
  bool lowerGate(const Operation &operation);
  std::optional<Operand> gateInput(Operand operand) const;
  bool lowerInlineNorm(const Operation &operation, ArrayRef<Operand> operands);
  void arrangeOperands(Step &step);
  void reshapeProductUnder(Operand operand);

  // LowerCalls.cpp
  void countOperations();
  bool lowerCall(const Call &call);
  void lowerNorm(const Call &call, ArrayRef<ValueId> inputs);
  bool lowerExperts(const Call &call, ArrayRef<ValueId> inputs);
  void lowerConvolution(const Call &call, ValueId input);
  void lowerScan(const Call &call, ArrayRef<ValueId> inputs);
  SmallVector<int, 2> weightsIn(const Call &call) const;
  const Operation &lastOperation(const Call &call) const;

  Meaning meaningOf(ValueId value) const;
  Operand operandOf(ValueId value) const { return meaningOf(value).operand; }
  bool isActive(ValueId value) const { return meaningOf(value).is(Meaning::Kind::Active); }
  void bind(ValueId value, Operand operand) { meanings[value] = {Meaning::Kind::Active, operand}; }
  int64_t elementsOf(ValueId value) const;
  int64_t rowLengthOf(ValueId value) const;
  bool isPerToken(ValueId value) const;
  int blockOf(const Operation &operation) const;
  Operand add(Step step);
  Step &stepOf(Operand operand) { return network.steps[operand.index]; }

  const Module &module;
  const Graph &graph;
  Network network;
  IdVector<LayerId, int> blockOfLayer;
  std::optional<size_t> lengthSymbol;
  IdVector<ValueId, Meaning> meanings;
  /// What was last written into a storage in place.
  IdVector<StorageId, Meaning> contents;
  std::vector<Tally> tallies;
  /// What the last cache has been given, and no attention has yet read.
  SmallVector<Operand, 2> appended;
  /// The last cache has been multiplied by a weight, so it holds a latent.
  bool isLatent = false;
  /// A scan whose state is yet to be stored, and the step that loads that state.
  Operand openScan;
  Operand openLoad;
  Operand lastNorm;
};

inline Operand viewOf(Operand operand) { return {operand.index, true}; }

} // namespace willfit::llamacpp
