// Every activation takes the same memory, so the code has SiLU where there is a gate, and GELU
// where there is none.
#include "Import/Gguf/Block.h"

namespace willfit::gguf {

/// Activates `up`, for a layer that takes `wanted` features. Without a `gate` of its own, an `up`
/// of twice as many holds one.
static Flow activate(Body &body, const Flow &up, const std::optional<Flow> &gate, int64_t wanted) {
  if (!gate && up.width == 2 * wanted) {
    body.line("gate, up = {}.chunk(2, dim=-1)", up.code);
    return {"silu(gate) * up", wanted};
  }
  fitIf(!gate || gate->width == up.width);
  return {gate ? fmt::format("silu({}) * {}", gate->code, up.code)
               : fmt::format("gelu({})", up.code),
          up.width};
}

Flow BlockWriter::dense(const Flow &input, StringRef suffix) {
  auto named = [&](StringRef part) { return fmt::format("ffn_{}{}", part, suffix); };
  std::optional<Flow> gate;
  if (body.has(named("gate")))
    gate = body.linear(named("gate"), input);
  Flow up = body.linear(named("up"), input);
  Flow hidden = activate(body, up, gate, body.shapeOf(named("down")).back());
  return body.linear(named("down"), body.norm("ffn_sub_norm", hidden));
}

Flow BlockWriter::stack(StringRef layer, const Flow &input) {
  ArrayRef<int64_t> shape = body.shapeOf(layer);
  fitIf(shape.size() == 3 && shape[0] == model.size("expert_count") && shape[2] == input.width);
  body.declare(layer, "GgufExperts", fmt::format("{}, {}, {}", shape[0], shape[2], shape[1]),
               shape.drop_back());
  return {fmt::format("{}({}, chosen)", layer, input.code), shape[1]};
}

Flow BlockWriter::experts(const Flow &input, const Flow &routed) {
  int64_t used = model.size("expert_used_count", index);
  Flow logits = body.linear("ffn_gate_inp", routed);
  fitIf(logits.width == model.size("expert_count") && used > 0 && used <= logits.width);
  body.helper("route", fmt::format("GgufRouter({})", used));
  body.helper("combine", "GgufCombine()");
  StringRef bias = body.firstOf({"exp_probs_b.bias", "exp_probs_b"});
  body.line("chosen, shares = route({}{})", logits.code,
            bias.empty() ? "" : fmt::format(", {}.view(-1)", body.parameter(bias, logits.width)));
  bool isLatent = body.has("ffn_latent_down");
  Flow rows = isLatent ? body.assign("rows", body.linear("ffn_latent_down", input)) : input;
  std::optional<Flow> gate;
  if (body.has("ffn_gate_exps"))
    gate = stack("ffn_gate_exps", rows);
  Flow up = stack(body.firstOf({"ffn_gate_up_exps", "ffn_up_exps"}), rows);
  Flow each =
      stack("ffn_down_exps", activate(body, up, gate, body.shapeOf("ffn_down_exps").back()));
  Flow total{fmt::format("combine({}, shares)", each.code), each.width};
  return isLatent ? body.linear("ffn_latent_up", total) : total;
}

Flow BlockWriter::feedForward(const Flow &input, const Flow &residual) {
  if (!body.has("ffn_down_exps"))
    return dense(input, "");
  title += "Moe";
  // Where a dense layer runs beside the experts, they have a norm of their own.
  StringRef ownNorm = body.firstOf({"pre_ffw_norm_2", "ffn_norm_exps"});
  Flow rows = ownNorm.empty() ? input : body.assign("h2", body.norm(ownNorm, residual));
  Flow total = body.assign("mixture", body.norm("post_ffw_norm_2", experts(rows, rows)));
  if (body.has("ffn_down_shexp")) {
    Flow common = dense(input, "_shexp");
    if (body.has("ffn_gate_inp_shexp")) {
      Flow gate = body.linear("ffn_gate_inp_shexp", input);
      fitIf(gate.width == 1);
      common.code = fmt::format("{} * sigmoid({})", common.code, gate.code);
    }
    total = add(total, common);
  }
  return body.has("ffn_down") ? add(body.norm("post_ffw_norm_1", dense(input, "")), total) : total;
}

} // namespace willfit::gguf
