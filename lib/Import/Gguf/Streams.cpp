// Gemma 3n keeps several copies of the residual stream, as [streams, batch, tokens, width]. A block
// works on the first, and the others are predicted before it and corrected after it.
#include "Import/Gguf/Block.h"

namespace willfit::gguf {

std::string BlockWriter::streamFactors(StringRef layer, int64_t count) {
  Flow routed = body.linear("altup_router", body.norm("altup_router_norm", {"x", width}));
  Flow factors = body.linear(layer, {fmt::format("tanh({})", routed.code), routed.width});
  fitIf(factors.width == count);
  return factors.code;
}

void BlockWriter::writeWithStreams(int64_t streams) {
  body.line("streams, x = x, x[0]");
  body.line("factors = {}.unflatten(-1, ({}, -1))",
            streamFactors("altup_predict_coef", streams * streams), streams);
  body.line("streams = (streams.permute(1, 2, 3, 0) @ factors).permute(3, 0, 1, 2) + streams");
  body.line("x = streams[0]");
  mixAndFeed({"x", width});
  body.line("factors = {}.permute(2, 0, 1)[..., None]",
            streamFactors("altup_correct_coef", streams));
  body.line("streams = (x - streams[0]) * factors + streams");
  body.line("x = streams[0] * {}.view(-1)", body.parameter("altup_correct_scale", width));
  body.line("output cat([streams[:1], streams[1:] + {}])", layerEmbedding({"x", width}).code);
}

} // namespace willfit::gguf
