// The parts of a model that vLLM treats apart, found from the data flow of its pass.
#pragma once

#include "Scenario/Settings.h"
#include "Serve/Vllm/Family.h"

namespace willfit::vllm {

/// What a tensor follows from. Where two meet, the later one is the result's.
enum class Origin : uint8_t { Constant, TokenIds, Image, Text };

struct Outline {
  Outline(const Module &module, const Settings &asked);

  const Module &module;
  const Graph &graph;
  Family family;
  /// The tokens of the pass.
  int64_t rows = 1;
  /// What the model was made for; 0 if that is unknown.
  int64_t ownLength = 0;
  /// The narrowest; 0 if there is none.
  int64_t window = 0;
  int64_t width = 0;
  /// 0 without a head.
  int64_t vocabulary = 0;
  /// The index of the head's product, or else the end of the graph.
  size_t head = 0;
  /// The token embedding, if there is one.
  const Operation *lookup = nullptr;
  bool hasEncoder = false;

  IdVector<StorageId, Origin> origins;
  /// The language model's repeated blocks.
  int64_t blocks = 0;
  /// By operation: the block that it is in, or else the last that ran before it.
  std::vector<int32_t> blockAt;
  /// By call: whether it is in one of those, or in one of an encoder's.
  IdVector<CallId, char> isInBlock;
  /// By call: the outermost one around it of a layer of experts.
  IdVector<CallId, CallId> expertsAround;
  /// By layer.
  IdVector<LayerId, char> isEncoder;

  Origin originOf(ValueId value) const {
    return value ? origins[graph.values[value].storage] : Origin::Constant;
  }
  bool isData(ValueId value) const { return originOf(value) >= Origin::Image; }
  /// What a product or a convolution multiplies its data by, if that is no data itself.
  ValueId weightOf(const Operation &operation) const;
  const Layer &layerOf(CallId call) const { return module.layers[module.calls[call].layer]; }
  /// The call itself or the nearest around it that is `separable`; null if there is none.
  const Layer *separableAround(CallId call) const;

private:
  void followData();
  void findBlocks();
};

/// The blocks that each stage of a pipeline runs, as `get_pp_indices` deals them.
class Pipeline {
public:
  Pipeline(const Outline &outline, int64_t stages);

  size_t size() const { return blocks.size(); }
  int64_t blocksOf(size_t stage) const { return blocks[stage]; }
  size_t stageAt(size_t operation) const { return stageOfBlock[outline.blockAt[operation]]; }

private:
  const Outline &outline;
  std::vector<int64_t> blocks;
  std::vector<size_t> stageOfBlock;
};

} // namespace willfit::vllm
