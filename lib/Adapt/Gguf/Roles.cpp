#include "Adapt/Gguf/Roles.h"

#include "IR/Structure.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSwitch.h>

namespace willfit::gguf {

using enum WeightRole;

static bool containsAny(StringRef path, std::initializer_list<StringRef> parts) {
  return llvm::any_of(parts, [&](StringRef part) { return path.contains(part); });
}

static int64_t blockOf(StringRef path) {
  for (StringRef part : llvm::split(path, '.'))
    if (uint16_t number = 0; !part.getAsInteger(10, number))
      return number;
  return -1;
}

static std::optional<WeightRole> roleByName(StringRef path) {
  path.consume_back(".weight");
  StringRef name = path.contains('.') ? path.rsplit('.').second : path;
  name.consume_back("_exps");
  name.consume_back("_shexp");
  bool isInAttention = containsAny(path, {"attn", "attention"}) && !path.contains("linear_attn");
  return llvm::StringSwitch<std::optional<WeightRole>>(name)
      .Cases({"ffn_gate_inp", "router", "shared_expert_gate", "position_embd", "wpe"}, Exact)
      .Cases({"embed_positions", "position_embeddings", "A_log", "ssm_a", "ssm_d"}, Exact)
      .Cases({"token_embd", "per_layer_token_embd", "embed_tokens_per_layer"}, Embedding)
      .Cases({"attn_q", "q_proj", "wq"}, Query)
      .Cases({"attn_k", "k_proj", "wk"}, Key)
      .Cases({"attn_v", "v_proj", "wv", "attn_qkv", "qkv_proj", "qkv", "query_key_value"}, Value)
      .Cases({"c_attn", "in_proj_qkv", "in_proj_qkvz", "attn_kv_b"}, Value)
      .Cases({"attn_output", "o_proj"}, AttentionOutput)
      .Cases({"out_proj", "dense"}, isInAttention ? AttentionOutput : Other)
      .Cases({"c_proj", "wo"}, isInAttention ? AttentionOutput : Down)
      .Cases({"ffn_gate", "ffn_up", "ffn_gate_up", "gate_proj", "up_proj", "gate_up_proj"}, Up)
      .Cases({"w1", "w3", "fc1", "c_fc", "fc_in", "dense_h_to_4h", "input_linear"}, Up)
      .Cases({"ffn_down", "down_proj", "w2", "fc2", "fc_out", "dense_4h_to_h"}, Down)
      .Case("output_linear", Down)
      .Cases({"ssm_out", "ssm_in", "in_proj", "attn_gate", "attn_q_b", "q_b_proj"}, Other)
      .Default(std::nullopt);
}

static WeightRole roleOf(const RoledWeight &weight, int64_t width, int64_t experts) {
  StringRef path = weight.path;
  if (weight.rows == 1 || weight.rowLength == 1 || path.ends_with("bias") ||
      containsAny(path, {"norm", "conv1d", "conv.conv", "shortconv_conv"}))
    return Exact;
  if (containsAny(path, {"vision", "visual", "audio", "multi_modal_projector", "mmproj", "altup",
                         "laurel", "per_layer_model_proj"}))
    return Half;
  if (std::optional<WeightRole> named = roleByName(path))
    return *named;
  if (weight.rows == experts && weight.rowLength == width && !weight.isExpert)
    return Exact;
  if (weight.block < 0)
    return Other;
  if (weight.rowLength == width && weight.rows == 3 * width)
    return Value;
  return weight.rows == width && weight.rowLength > 2 * width ? Down : Other;
}

/// From the first block that has both: its values are narrower than its output by that much.
static int64_t findGroupSize(ArrayRef<RoledWeight> weights) {
  auto find = [&](WeightRole role, int64_t block) {
    return llvm::find_if(weights, [&](const RoledWeight &each) {
      return each.role == role && (block < 0 || each.block == block);
    });
  };
  const RoledWeight *output = find(AttentionOutput, -1);
  const RoledWeight *value = output == weights.end() ? output : find(Value, output->block);
  if (value == weights.end())
    return 1;
  int64_t queries = output->rowLength;
  int64_t values = value->rows > queries ? (value->rows - queries) / 2 : value->rows;
  return std::max<int64_t>(queries / std::max<int64_t>(values, 1), 1);
}

RoledModel assignRoles(const Module &module) {
  RoledModel model;
  const Graph &graph = module.forward;
  for (const Layer &layer : module.layers) {
    model.experts = std::max(model.experts, layer.experts);
    model.isFalcon |= layer.type.starts_with("Falcon") && !layer.type.starts_with("FalconH");
    model.hasPackedExperts |= layer.type.starts_with_insensitive("GptOss");
  }
  // The largest table is taken for the tokens', and its rows for the model's width.
  const Weight *table = nullptr;
  auto shapeOf = [&](const Weight &weight) { return ArrayRef(graph.typeOf(weight.value).shape); };
  for (const Weight &weight : module.weights)
    if (module.layers[weight.owner].type.ends_with("Embedding") && !weight.isBuffer &&
        shapeOf(weight).size() == 2 && !StringRef(module.nameOf(weight)).contains("per_layer") &&
        (!table || shapeOf(weight)[0].value() > shapeOf(*table)[0].value()))
      table = &weight;
  int64_t width = table ? shapeOf(*table)[1].value() : 0;
  const Operation *head = findHead(module);

  for (const Weight &weight : module.weights) {
    if (weight.isBuffer)
      continue;
    ArrayRef<Size> shape = shapeOf(weight);
    const Layer &owner = module.layers[weight.owner];
    RoledWeight &made = model.weights.emplace_back();
    made.path = module.nameOf(weight);
    made.block = blockOf(made.path);
    made.rowLength = shape.empty() ? 1 : shape.back().value();
    made.rows = shape.size() < 2 ? 1 : shape.end()[-2].value();
    made.isExpert = shape.size() == 3 && module.expertsOf(weight);
    made.role = roleOf(made, width, model.experts);
    // Conversion transposes those that have their inputs first.
    bool isTransposed = made.isExpert
                            ? (made.role == Down ? made.rows : made.rowLength) != width &&
                                  (made.role == Down ? made.rowLength : made.rows) == width
                            : owner.isModel && isDense(owner) && shape.size() == 2;
    if (isTransposed)
      std::swap(made.rows, made.rowLength);
    if (&weight == table)
      made.role = Embedding;
    else if (head &&
             graph.values[head->operands.back()].storage == graph.values[weight.value].storage)
      made.role = Output;
    if (made.role != Exact && made.role != Half)
      model.blocks = std::max(model.blocks, made.block + 1);
  }
  llvm::sort(model.weights, [](const RoledWeight &a, const RoledWeight &b) {
    return std::tie(a.block, a.path) < std::tie(b.block, b.path);
  });
  model.groupSize = findGroupSize(model.weights);
  return model;
}

} // namespace willfit::gguf
