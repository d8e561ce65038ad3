// Queries, keys and values are [batch, tokens, heads, size].
#include "Import/Gguf/Block.h"

namespace willfit::gguf {

BlockWriter::Heads BlockWriter::heads() const {
  constexpr int64_t Most = 1 << 20;
  Heads found{model.heads(index), model.kvHeads(index), model.headSize("key", index),
              model.headSize("value", index)};
  for (int64_t size : {found.queries, found.keys, found.keySize, found.valueSize})
    fitIf(size > 0 && size < Most);
  fitIf(found.queries % found.keys == 0);
  return found;
}

std::string BlockWriter::rotated(StringRef code) {
  if (!model.isRotary(index))
    return code.str();
  body.helper("rope", "GgufRope()");
  return fmt::format("rope({}, positions)", code);
}

void BlockWriter::prepareHeads(StringRef variable, Flow projected, int64_t size, StringRef norm) {
  bool isForEachHead = body.has(norm) && body.shapeOf(norm) == ArrayRef(size);
  if (!isForEachHead)
    projected = body.norm(norm, projected);
  Flow split{fmt::format("{}.unflatten(-1, (-1, {}))", projected.code, size), size};
  body.line("{} = {}", variable, rotated((isForEachHead ? body.norm(norm, split) : split).code));
}

Flow BlockWriter::attend(int64_t outputWidth, bool isOwnCache) {
  int64_t window = model.window(index);
  title = window > 0 ? "Windowed" : "Attention";
  StringRef kind = window > 0 ? "windowed" : "full";
  if (!isOwnCache) {
    title += "Sharing";
    body.line("k, v = shared[\"{}\"]", kind);
  } else if (model.isCausal()) {
    body.helper("kv_cache",
                window > 0 ? fmt::format("GgufCache(window={})", window) : "GgufCache()");
    body.line("k, v = kv_cache(k, v)");
    body.hasCache = true;
  }
  // As in llama.cpp, the last two blocks with caches are the ones that lend them.
  if (model.firstSharingBlock < model.blocks &&
      index == model.firstSharingBlock - (window > 0 ? 2 : 1))
    body.line("shared[\"{}\"] = (k, v)", kind);
  body.helper("attend", model.isCausal() ? "GgufAttention()" : "GgufAttention(causal=False)");
  return {"attend(q, k, v).flatten(2)", outputWidth};
}

Flow BlockWriter::gateAndProject(Flow attended, const Flow &input) {
  if (body.has("attn_gate")) {
    Flow gate = body.linear("attn_gate", input);
    fitIf(attended.width % gate.width == 0);
    attended.code = gate.width == attended.width
                        ? fmt::format("{} * sigmoid({})", attended.code, gate.code)
                        : fmt::format("({}.unflatten(-1, ({}, -1)) * sigmoid({})[..., None])"
                                      ".flatten(2)",
                                      attended.code, gate.width, gate.code);
  }
  // The second name is Ollama's.
  return body.linear(body.firstOf({"attn_output", "attn_out"}),
                     body.norm("attn_sub_norm", body.assign("y", attended)));
}

Flow BlockWriter::attention(const Flow &input) {
  auto [queries, keys, keySize, valueSize] = heads();
  Flow q{"q", queries * keySize};
  Flow k{"k", keys * keySize};
  Flow v{"v", keys * valueSize};
  bool isOwnCache = index < model.firstSharingBlock;
  bool isGated = false;
  if (body.has("attn_qkv")) {
    Flow fused = body.linear("attn_qkv", input);
    fitIf(fused.width == q.width + k.width + v.width);
    body.line("q, k, v = {}.split([{}, {}, {}], dim=-1)", fused.code, q.width, k.width, v.width);
  } else {
    Flow projected = body.linear("attn_q", input);
    isGated = projected.width == 2 * q.width && keySize == valueSize;
    fitIf(isGated || projected.width == q.width);
    body.line(fmt::runtime(isGated ? "q, gate = {}.chunk(2, dim=-1)" : "q = {}"), projected.code);
    if (isOwnCache) {
      fitIf(body.assign("k", body.linear("attn_k", input)).width == k.width);
      fitIf(body.assign("v", body.has("attn_v") ? body.linear("attn_v", input) : k).width ==
            v.width);
    }
  }
  prepareHeads("q", q, keySize, "attn_q_norm");
  if (isOwnCache) {
    prepareHeads("k", k, keySize, "attn_k_norm");
    body.line("v = v.unflatten(-1, (-1, {}))", valueSize);
    if (model.name == "gemma3n" || model.name == "gemma4")
      body.line("v = rms_norm(v, [{}])", valueSize);
  } else {
    int64_t lender = model.firstSharingBlock - (model.window(index) > 0 ? 2 : 1);
    fitIf(lender >= 0 && (model.window(lender) > 0) == (model.window(index) > 0));
    // They are loaded all the same.
    for (StringRef idle : {"attn_k", "attn_v", "attn_k_norm"})
      if (body.has(idle))
        body.parameter(idle);
  }
  Flow attended = attend(queries * valueSize, isOwnCache);
  if (isGated)
    attended.code += " * sigmoid(gate)";
  return gateAndProject(attended, input);
}

Flow BlockWriter::latentAttention(const Flow &input) {
  int64_t queries = model.heads(index);
  Flow q = body.has("attn_q_a")
               ? body.linear("attn_q_b", body.norm("attn_q_a_norm", body.linear("attn_q_a", input)))
               : body.linear("attn_q", input);
  Flow joint = body.linear("attn_kv_a_mqa", input);
  int64_t latent = body.shapeOf("attn_kv_a_norm").back();
  int64_t turning = joint.width - latent;
  fitIf(queries > 0 && q.width % queries == 0 && turning > 0 && q.width / queries > turning);
  int64_t still = q.width / queries - turning;
  body.line("q, q_pe = {}.unflatten(-1, ({}, -1)).split([{}, {}], dim=-1)", q.code, queries, still,
            turning);
  body.line("latent, k_pe = {}[:, :, None].split([{}, {}], dim=-1)", joint.code, latent, turning);
  body.line("q_pe, k_pe = {}, {}", rotated("q_pe"), rotated("k_pe"));
  Flow compressed = body.assign("latent", body.norm("attn_kv_a_norm", {"latent", latent}));

  // Older files have one matrix that expands the latent, and so a cache of whole heads.
  if (!body.has("attn_k_b") || !model.has("attention.key_length_mla")) {
    Flow expanded = body.linear("attn_kv_b", compressed);
    int64_t valueSize = expanded.width / queries - still;
    fitIf(expanded.width % queries == 0 && valueSize > 0);
    body.line("k, v = {}[:, :, 0].unflatten(-1, ({}, -1)).split([{}, {}], dim=-1)", expanded.code,
              queries, still, valueSize);
    body.line("q = cat([q, q_pe], dim=-1)");
    body.line("k = cat([k, k_pe.expand(-1, -1, {}, -1)], dim=-1)", queries);
    return gateAndProject(attend(queries * valueSize), input);
  }
  auto forEachHead = [&](StringRef layer, int64_t inputs) {
    ArrayRef<int64_t> shape = body.shapeOf(layer);
    fitIf(shape.size() == 3 && shape[0] == queries && shape[2] == inputs);
    body.declare(layer, "GgufHeadLinear", fmt::format("{}, {}, {}", queries, inputs, shape[1]));
    return shape[1];
  };
  fitIf(forEachHead("attn_k_b", still) == latent);
  int64_t valueSize = forEachHead("attn_v_b", latent);
  title = "Latent";
  body.hasCache = true;
  body.helper("kv_cache", fmt::format("GgufLatentCache({})", latent));
  body.helper("attend", "GgufAttention()");
  body.line("q = cat([attn_k_b(q), q_pe], dim=-1)");
  body.line("k, v = kv_cache(cat([latent, k_pe], dim=-1))");
  return gateAndProject({"attn_v_b(attend(q, k, v)).flatten(2)", queries * valueSize}, input);
}

Flow BlockWriter::bareAttention(const Flow &input) {
  auto [queries, keys, keySize, valueSize] = heads();
  auto standIn = [&](StringRef variable, int64_t count, int64_t size) {
    body.line("{} = {}[..., :1, None].expand(-1, -1, {}, {})", variable, input.code, count, size);
  };
  standIn("q", queries, keySize);
  standIn("k", keys, keySize);
  standIn("v", keys, valueSize);
  return {fmt::format("{} + {}[..., :1]", input.code, attend(queries * valueSize).code), width};
}

} // namespace willfit::gguf
