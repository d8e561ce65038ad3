#include "Import/Gguf/Block.h"

namespace willfit::gguf {

Flow BlockWriter::add(const Flow &left, const Flow &right) const {
  fitIf(left.width == width && right.width == width);
  return {fmt::format("{} + {}", left.code, right.code), width};
}

std::optional<Flow> BlockWriter::mixer(const Flow &input) {
  bool attends = body.has("attn_q") || body.has("attn_qkv");
  if (body.has("ssm_conv1d_q"))
    return kimiDeltaNet(input);
  if (body.has("ssm_ba") || body.has("ssm_beta"))
    return deltaNet(input);
  if (body.has("ssm_in") && attends) {
    Flow attended = body.assign("attended", attention(input));
    return add(attended, mamba2(input));
  }
  if (body.has("ssm_in"))
    return body.has("ssm_x") ? mamba(input) : mamba2(input);
  if (body.has("shortconv.conv"))
    return shortConvolution(input);
  if (body.has("attn_kv_a_mqa"))
    return latentAttention(input);
  if (attends)
    return attention(input);
  if (body.has("attn_output"))
    return body.linear("attn_output", input);
  return std::nullopt;
}

void BlockWriter::mixAndFeed(const Flow &x) {
  bool feeds = body.has("ffn_down") || body.has("ffn_down_exps");
  // The norm that follows attention is the feed-forward layer's own, unless that has another.
  StringRef afterMixer = body.firstOf({"post_attention_norm", "attn_output_norm"});
  StringRef afterFeed = body.firstOf({"post_ffw_norm", "layer_output_norm"});
  StringRef beforeFeed = body.firstOf({"ffn_norm"});
  if (beforeFeed.empty() && afterFeed.empty())
    std::swap(beforeFeed, afterMixer);

  Flow normed = x;
  std::optional<Flow> mixed;
  bool isPlaced = body.attempt([&] {
    Flow input = body.has("attn_norm") ? body.assign("h", body.norm("attn_norm", x)) : x;
    std::optional<Flow> output =
        mixer(body.has("attn_norm_2") ? body.assign("h2", body.norm("attn_norm_2", x)) : input);
    fitIf(!output || output->width == width);
    if (output)
      mixed = body.assign("y", body.norm(afterMixer, *output));
    normed = input;
  });
  if (!isPlaced)
    body.attempt([&] { body.assign("x", bareAttention(x)); });
  if (mixed && body.has("laurel_l"))
    body.attempt([&] {
      Flow low = body.linear("laurel_r", body.linear("laurel_l", normed));
      body.assign("y", add(*mixed, add(body.norm("laurel_post_norm", low), normed)));
    });

  bool isParallel =
      (beforeFeed.empty() && body.has("attn_norm")) || model.size("use_parallel_residual") != 0;
  if (mixed && !(feeds && isParallel))
    body.assign("x", add(*std::exchange(mixed, std::nullopt), x));
  if (feeds)
    body.attempt([&] {
      Flow input = !beforeFeed.empty() ? body.assign("h", body.norm(beforeFeed, x))
                   : isParallel        ? normed
                                       : x;
      body.assign("x", add(body.norm(afterFeed, feedForward(input, x)), x));
    });
  if (mixed)
    body.assign("x", add(x, *mixed));
}

Flow BlockWriter::layerEmbedding(const Flow &x) {
  Flow gate = body.linear("inp_gate", x);
  fitIf(gate.width == model.layerEmbeddingSize());
  gate.code = fmt::format("gelu({}) * embedded", gate.code);
  Flow added = body.norm("post_norm", body.linear("proj", gate));
  fitIf(added.width == width);
  return added;
}

void BlockWriter::write() {
  const Flow x{"x", width};
  mixAndFeed(x);
  if (body.has("inp_gate"))
    body.attempt([&] { body.assign("x", add(x, layerEmbedding(x))); });
  body.line("output x");
}

} // namespace willfit::gguf
