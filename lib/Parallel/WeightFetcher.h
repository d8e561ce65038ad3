// Which weights are whole under ZeRO's stage 3: DeepSpeed's `PartitionedParameterCoordinator`.
//
// Each layer fetches its own weights as it starts, forwards or backwards, and releases them as it
// ends. The first pass records that order as a trace. From then on each start also prefetches a
// bucket of what the trace has next, and a weight that the trace needs again soon is not released.
// Each call of the model starts the trace over, and one that strays from it has it recorded anew.
#pragma once

#include "IR/Builder.h"

namespace willfit {

class WeightFetcher {
public:
  /// In elements.
  struct Limits {
    int64_t prefetch;
    int64_t live;
    int64_t reuseDistance;
  };

  struct Sharded {
    int64_t elements = 0;
    /// What gathering it allocates.
    int64_t bytes = 0;
    bool persists = false;
  };

  /// A weight with no elements is not sharded.
  WeightFetcher(Builder &builder, const Limits &limits, IdVector<WeightId, Sharded> weights);

  /// Adds to the trace, as a pass that is not shown would have.
  void rehearse(LayerId layer);
  void enterForward(LayerId layer, bool hasGradients);
  void leaveForward(LayerId layer);
  void enterBackward(LayerId layer);
  void leaveBackward();
  void endBackward();
  /// Around the optimizer's step.
  void releaseAll();
  void gatherPersistent();

  bool readsWeights(LayerId layer) const { return !weightsOf[layer].empty(); }
  /// The whole weight that a value of the forward graph is a view of, if it is one.
  Tensor viewedBy(ValueId value) const;

private:
  /// One all-gather of several weights, whose flat buffer lasts until each has been asked for.
  struct Gathering {
    std::vector<WeightId> weights;
    Tensor flat;
  };

  struct State {
    bool isPresent = false;
    /// Prefetched, and not yet asked for by a layer.
    bool isUnclaimed = false;
    Tensor whole;
    std::shared_ptr<Gathering> gathering;
    /// The layers that have fetched it and not yet ended.
    SmallVector<LayerId, 1> users;
    /// The latest step of the trace that it has been fetched for, and all that need it.
    int64_t fetchedFor = -1;
    std::vector<int64_t> steps;
  };

  struct Use {
    WeightId weight;
    int64_t step;
  };

  /// A layer whose backward pass runs, and the frozen weights that were recomputed with meanwhile.
  struct Running {
    LayerId layer;
    std::vector<WeightId> recomputed = {};
  };

  void separateBaseLayers();
  void startForward(LayerId layer, bool hasGradients);
  void finishBackward();
  void indexTrace();
  void restart();
  void dropUnclaimed();
  void fetch(LayerId layer);
  void prefetch(LayerId layer);
  void gather(ArrayRef<WeightId> wanted);
  void wait(WeightId id);
  bool isNeededSoon(WeightId id) const;
  void release(LayerId layer, ArrayRef<WeightId> recomputed);
  void drop(WeightId id);
  Tensor allocate(int64_t bytes);

  Builder &builder;
  Limits limits;
  IdVector<WeightId, Sharded> weights;
  IdVector<WeightId, State> states;
  IdVector<StorageId, WeightId> weightAt;
  /// Its own weights, and those of others that it reads itself.
  IdVector<LayerId, SmallVector<WeightId, 2>> weightsOf;
  /// peft moves an adapted layer's weights into a module of their own, which runs first, and then
  /// a dropout module. Those two are numbered after the module's layers.
  LayerId dropout;
  IdVector<LayerId, LayerId> baseOf;
  /// For each `lora_A`, the base layer that runs before it.
  IdVector<LayerId, LayerId> baseBefore;
  std::vector<Running> running;
  /// A call without gradients clears the count by which a layer sees its backward pass end, so one
  /// that was last called so keeps its weights until the whole pass ends.
  IdVector<LayerId, char> missesEnd;
  std::vector<Running> unended;

  std::vector<LayerId> trace;
  bool isRecording = true;
  bool followsTrace = false;
  std::vector<Use> uses;
  /// The elements that the steps before each one use.
  std::vector<int64_t> elementsBefore;
  int64_t step = 0;
  size_t nextUse = 0;
  int64_t liveElements = 0;
};

} // namespace willfit
