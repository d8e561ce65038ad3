// The mixers that keep a state of a fixed size.
#include "Import/Gguf/Block.h"

namespace willfit::gguf {

Flow BlockWriter::convolve(StringRef layer, const Flow &input) {
  ArrayRef<int64_t> shape = body.shapeOf(layer);
  int64_t kernel = shape.back();
  fitIf(kernel > 1 && llvm::product_of(shape.drop_back()) == input.width);
  body.hasCache = true;
  std::string name =
      body.declare(layer, "GgufConv", fmt::format("{}, {}", input.width, kernel), input.width);
  return {fmt::format("{}({})", name, input.code), input.width};
}

Flow BlockWriter::shortConvolution(const Flow &input) {
  title = "Conv";
  Flow parts = body.linear("shortconv.in_proj", input);
  fitIf(parts.width % 3 == 0);
  body.line("b, c, u = {}.chunk(3, dim=-1)", parts.code);
  Flow mixed = convolve("shortconv.conv", {"b * u", parts.width / 3});
  return body.linear("shortconv.out_proj", {"c * " + mixed.code, mixed.width});
}

Flow BlockWriter::mamba(const Flow &input) {
  title = "Mamba";
  int64_t inner = model.size("ssm.inner_size");
  int64_t state = model.size("ssm.state_size");
  int64_t rank = model.size("ssm.time_step_rank");
  Flow parts = body.linear("ssm_in", input);
  fitIf(parts.width == 2 * inner && state > 0);
  body.line("u, gate = {}.chunk(2, dim=-1)", parts.code);
  body.line("u = silu({})", convolve("ssm_conv1d", {"u", inner}).code);
  Flow steps = body.linear("ssm_x", {"u", inner});
  fitIf(steps.width == rank + 2 * state);
  body.line("dt, b, c = {0}.split([{1}, {2}, {2}], dim=-1)", steps.code, rank, state);
  body.assign("b", body.norm("ssm_b_norm", {"b", state}));
  body.assign("c", body.norm("ssm_c_norm", {"c", state}));
  fitIf(body.assign("dt", body.linear("ssm_dt", body.norm("ssm_dt_norm", {"dt", rank}))).width ==
        inner);
  body.helper("scan", fmt::format("GgufScan({})", state));
  body.line("y = scan(u, dt, {}, b, c)", body.parameter("ssm_a", inner * state));
  body.line("y = y + u * {}.view(-1)", body.parameter("ssm_d", inner));
  return body.linear("ssm_out", {"silu(gate) * y", inner});
}

Flow BlockWriter::mamba2(const Flow &input) {
  title = "Mamba";
  int64_t inner = model.size("ssm.inner_size");
  int64_t state = model.size("ssm.state_size");
  int64_t count = model.size("ssm.time_step_rank");
  int64_t grouped = model.size("ssm.group_count") * state;
  Flow parts = body.linear("ssm_in", input);
  fitIf(count > 0 && inner > 0 && inner % count == 0 && grouped > 0 && grouped < parts.width &&
        parts.width == 2 * inner + 2 * grouped + count);
  Flow mixed{"u", inner + 2 * grouped};
  body.line("gate, u, dt = {}.split([{}, {}, {}], dim=-1)", parts.code, inner, mixed.width, count);
  body.line("u, b, c = silu({0}).split([{1}, {2}, {2}], dim=-1)",
            convolve("ssm_conv1d", mixed).code, inner, grouped);
  body.line("dt = dt + {}.view(-1)", body.parameter("ssm_dt.bias", count));
  body.helper("scan", fmt::format("GgufScan({})", state));
  body.line("y = scan(u, dt, {}, b, c)", body.parameter("ssm_a", count));
  body.line("y = y + (u.unflatten(-1, ({}, -1)) * {}.view(-1, 1)).flatten(2)", count,
            body.parameter("ssm_d", count));
  return body.linear("ssm_out", body.norm("ssm_norm", {"silu(gate) * y", inner}));
}

Flow BlockWriter::deltaNet(const Flow &input) {
  title = "Delta";
  int64_t inner = model.size("ssm.inner_size");
  int64_t size = model.size("ssm.state_size");
  int64_t count = model.size("ssm.time_step_rank");
  int64_t groups = model.size("ssm.group_count");
  fitIf(size > 0 && groups > 0 && count > 0 && count % groups == 0 && inner == count * size);
  Flow mixed{"u", inner + 2 * groups * size};
  if (body.has("ssm_in")) {
    Flow parts = body.linear("ssm_in", input);
    fitIf(parts.width == mixed.width + inner);
    body.line("u, gate = {}.split([{}, {}], dim=-1)", parts.code, mixed.width, inner);
  } else {
    fitIf(body.assign("u", body.linear("attn_qkv", input)).width == mixed.width);
    fitIf(body.assign("gate", body.linear("attn_gate", input)).width == inner);
  }
  if (body.has("ssm_ba")) {
    Flow both = body.linear("ssm_ba", input);
    fitIf(both.width == 2 * count);
    body.line("beta, alpha = {}.chunk(2, dim=-1)", both.code);
  } else {
    fitIf(body.assign("beta", body.linear("ssm_beta", input)).width == count);
    fitIf(body.assign("alpha", body.linear("ssm_alpha", input)).width == count);
  }
  std::string shift = body.parameter(body.firstOf({"ssm_dt.bias", "ssm_dt"}), count);
  body.line("decay = softplus(alpha + {}.view(-1)) * {}.view(-1)", shift,
            body.parameter("ssm_a", count));
  body.line("q, k, v = silu({0}).split([{1}, {1}, {2}], dim=-1)",
            convolve("ssm_conv1d", mixed).code, groups * size, inner);
  body.helper("delta", fmt::format("GgufDeltaRule({})", size));
  body.assign("y", body.norm("ssm_norm", {"delta(q, k, v, decay, sigmoid(beta))", size}));
  return body.linear("ssm_out", {"y.flatten(2) * silu(gate)", inner});
}

Flow BlockWriter::kimiDeltaNet(const Flow &input) {
  title = "Delta";
  int64_t size = model.size("kda.head_dim");
  int64_t count = model.heads(index);
  int64_t inner = count * size;
  for (StringRef part : {"q", "k", "v"}) {
    Flow mixed = convolve("ssm_conv1d_" + part.str(), body.linear("attn_" + part.str(), input));
    fitIf(mixed.width == inner);
    body.line("{} = silu({})", part, mixed.code);
  }
  Flow decay = body.linear("ssm_f_b", body.linear("ssm_f_a", input));
  Flow gate = body.linear("ssm_g_b", body.linear("ssm_g_a", input));
  Flow beta = body.linear("ssm_beta", input);
  fitIf(decay.width == inner && gate.width == inner && beta.width == count);
  body.line("decay = softplus({} + {}.view(-1))", decay.code, body.parameter("ssm_dt.bias", inner));
  body.line("decay = decay.unflatten(-1, ({}, -1)) * {}.view(-1, 1)", count,
            body.parameter("ssm_a", count));
  body.helper("delta", fmt::format("GgufDeltaRule({})", size));
  body.line("y = delta(q, k, v, decay[..., 0], sigmoid({}))", beta.code);
  body.assign("y", body.norm("ssm_norm", {"y", size}));
  return body.linear("attn_output", {fmt::format("y.flatten(2) * sigmoid({})", gate.code), inner});
}

} // namespace willfit::gguf
