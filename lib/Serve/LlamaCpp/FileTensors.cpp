// The model's weights, as the tensors of a GGUF file.
#include "IR/Structure.h"
#include "Serve/LlamaCpp/Network.h"

#include <llvm/ADT/StringSwitch.h>

namespace willfit::llamacpp {

int Network::expertBlocks() const {
  int count = 0;
  for (const FileTensor &tensor : tensors)
    if (!tensor.expertRole.empty())
      count = std::max(count, tensor.block + 1);
  return count;
}

static bool isProjectorPath(StringRef path) {
  static constexpr auto Words = std::to_array<StringRef>(
      {"mmproj", "vision_", "visual", "audio_", "_vision", "_audio", "multi_modal"});
  return llvm::any_of(Words, [&](StringRef word) { return path.contains(word); });
}

/// `blk.3.attn_q` is in block 3.
static int blockInPath(StringRef path) {
  unsigned number = 0;
  constexpr unsigned MostBlocks = 1 << 16;
  return path.consume_front("blk.") && !path.consumeInteger(10, number) && number < MostBlocks
             ? static_cast<int>(number)
             : Absent;
}

static IdVector<LayerId, int> numberBlocks(const Module &module, Network &network) {
  IdVector<LayerId, int> blockOf(module.layers.size(), Absent);
  if (network.isFromFile) {
    for (auto [layer, block] : llvm::zip(module.layers, blockOf)) {
      block = blockInPath(layer.path);
      network.blocks = std::max(network.blocks, block + 1);
    }
    return blockOf;
  }
  for (LayerId block : repeatedBlocks(module)) {
    if (isProjectorPath(module.layers[block].path))
      continue;
    for (SmallVector<LayerId> open{block}; !open.empty();) {
      LayerId id = open.pop_back_val();
      blockOf[id] = network.blocks;
      llvm::append_range(open, module.layers[id].children);
    }
    ++network.blocks;
  }
  return blockOf;
}

static StringRef expertRoleOf(StringRef name) {
  for (StringRef role : {"gate_up", "gate", "up"})
    if (name.contains(role))
      return role;
  return "down";
}

/// An import names its root after the architecture.
static Habits habitsOf(StringRef type) {
  auto isOneOf = [&](std::initializer_list<StringRef> names) {
    return llvm::any_of(names, [&](StringRef name) { return type.starts_with(name); });
  };
  return {.addsToResidualAfterMixer = isOneOf({"Lfm2"}),
          .addsToResidualAfterFeed = isOneOf({"Lfm2", "Phi3"}),
          .loadsTiedHeadTwice = isOneOf({"Gemma3n", "Gemma4"}),
          .keepsLastBlock = isOneOf({"Qwen35", "Qwen3_5"}),
          .repeatsDeltaHeads = isOneOf({"Qwen3next"})};
}

IdVector<LayerId, int> listTensors(const Module &module, Network &network) {
  using Part = FileTensor::Part;
  network.isFromFile =
      llvm::any_of(module.layers, [](const Layer &layer) { return layer.path == "token_embd"; });
  network.habits = habitsOf(module.layers[RootLayer].type);
  IdVector<LayerId, int> blockOf = numberBlocks(module, network);
  const GgmlType *half = findGgmlType("f16");
  for (auto [index, weight] : llvm::enumerate(module.weights)) {
    if (weight.isBuffer)
      continue;
    const Storage &storage = module.forward.storageOf(weight.value);
    const Shape &shape = module.forward.typeOf(weight.value).shape;
    StringRef path = module.layers[weight.owner].path;
    int block = blockOf[weight.owner];
    FileTensor tensor{.weight = WeightId(index),
                      .type = storage.format && storage.format->ggml ? storage.format->ggml : half,
                      .bytes = storage.bytes.value(),
                      .elements = product(shape).value(),
                      .rowLength = shape.empty() ? 1 : shape.back().value(),
                      .part = block != Absent         ? Part::Block
                              : isProjectorPath(path) ? Part::Projector
                                                      : Part::Output,
                      .block = block};
    if (network.isFromFile ? path.ends_with("_exps") : module.expertsOf(weight) != nullptr)
      tensor.expertRole = expertRoleOf(
          network.isFromFile || weight.name == "weight" ? path.rsplit('.').second : weight.name);
    network.tensors.push_back(tensor);
  }
  return blockOf;
}

std::string fileNameOf(const Module &module, const Network &network, const FileTensor &tensor) {
  const Weight &weight = module.weights[tensor.weight];
  if (network.isFromFile || tensor.part == FileTensor::Part::Projector)
    return module.nameOf(weight);
  if (tensor.part == FileTensor::Part::Input || tensor.original != Absent)
    return "token_embd.weight";
  if (tensor.part == FileTensor::Part::Output)
    return tensor.elements > tensor.rowLength ? "output.weight" : "output_norm.weight";
  if (!tensor.expertRole.empty())
    return fmt::format("blk.{}.ffn_{}_exps.{}", tensor.block, tensor.expertRole,
                       weight.name.contains("bias") ? "bias" : "weight");
  StringRef path = module.layers[weight.owner].path;
  StringRef own = path.rsplit('.').second;
  StringRef name = llvm::StringSwitch<StringRef>(own)
                       .Case("q_proj", "attn_q")
                       .Case("k_proj", "attn_k")
                       .Case("v_proj", "attn_v")
                       .Case("qkv_proj", "attn_qkv")
                       .Case("o_proj", "attn_output")
                       .Case("gate_proj", "ffn_gate")
                       .Case("up_proj", "ffn_up")
                       .Case("gate_up_proj", "ffn_up")
                       .Case("down_proj", "ffn_down")
                       .Case("gate", "ffn_gate_inp")
                       .Case("router", "ffn_gate_inp")
                       .Case("input_layernorm", "attn_norm")
                       .Case("post_attention_layernorm", "ffn_norm")
                       .Default(own);
  return fmt::format("blk.{}.{}{}.{}", tensor.block, name,
                     path.contains("shared_expert") ? "_shexp" : "", weight.name);
}

} // namespace willfit::llamacpp
