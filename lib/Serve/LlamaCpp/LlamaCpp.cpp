#include "IR/Structure.h"
#include "Scenario/GgufTypes.h"
#include "Serve/LlamaCpp/Deploy.h"
#include "Serve/LlamaCpp/Options.h"
#include "Support/Diagnostic.h"

namespace willfit {
namespace {

class LlamaCppEngine : public Engine {
public:
  StringRef name() const override { return "LlamaCpp"; }

  void shapePass(const Settings &asked, Settings &pass) const override {
    // Every tensor of a pass grows in step with its tokens, so one length serves every ubatch.
    constexpr int64_t PassTokens = 64;
    llamacpp::readOptions(asked);
    if (asked.parallel)
      throw Failure{.id = Diag::InvalidSetting,
                    .message = "llama.cpp takes no `parallel` layout",
                    .hint = "give `LlamaCpp(gpus=2)` or its `tensor_split`"};
    if (asked.quantize && asked.quantize->format != QuantizeSettings::Format::GGUF)
      throw Failure{.id = Diag::InvalidSetting,
                    .message = fmt::format("llama.cpp cannot load weights that are `{}`",
                                           asked.quantize->text),
                    .hint = "give the GGUF file, or its type: `quantize = GGUF(\"Q4_K_M\")`",
                    .range = asked.quantize->range};
    if (!asked.quantize)
      pass.quantize = ggufQuantize("F16");
    pass.dims[LengthDim.str()] =
        asked.contextLength > 0 ? std::min(asked.contextLength, PassTokens) : PassTokens;
  }

  Deployment deploy(Module &module, const Settings &asked,
                    const Settings & /*pass*/) const override {
    return llamacpp::deploy(module, asked);
  }
  Rehearsal rehearse(Module &module) const override { return llamacpp::rehearse(module); }
  std::vector<Dial> dials(const Module &module, const Settings &asked,
                          const Deployment &present) const override {
    return llamacpp::dials(module, asked, present);
  }
  std::vector<Saving> savings(const Module &module, const Settings &asked,
                              const Deployment &present) const override {
    return llamacpp::savings(module, asked, present);
  }
};

} // namespace

const Engine &engineLlamaCpp() {
  static const LlamaCppEngine Instance;
  return Instance;
}

} // namespace willfit
