// vLLM as an engine. docs/vllm.md has its rules, and their sources.
#include "IR/Structure.h"
#include "Serve/Vllm/Startup.h"

namespace willfit {
namespace {

class VllmEngine : public Engine {
public:
  StringRef name() const override { return "VLLM"; }

  /// The pass has the model's own `seq`, and its sizes are scaled to vLLM's batch. So a length or
  /// a batch can be tried without running it again.
  void shapePass(const Settings &asked, Settings &pass) const override {
    pass.dims.erase(LengthDim.str());
    pass.dims["images"] = vllm::readImageLimit(*asked.engine) > 0 ? 1 : 0;
    pass.dtype = vllm::readDType(asked);
    pass.quantize = vllm::readQuantization(asked);
    // vLLM's attention is fused on every card, where PyTorch's is not.
    pass.device.reset();
    pass.lora.reset();
    pass.parallel.reset();
    if (int64_t gpus = vllm::readLayout(asked).tensor; gpus > 1) {
      const EngineOption *option = asked.engine->find("tensor_parallel_size");
      pass.parallel = {.text = fmt::format("Tensor({})", gpus),
                       .range = option && option->range ? option->range
                                : asked.parallel        ? asked.parallel->range
                                                        : asked.engine->range,
                       .tensor = gpus};
    }
  }

  Deployment deploy(Module &module, const Settings &asked,
                    const Settings & /*pass*/) const override {
    return vllm::deploy(module, asked);
  }

  std::vector<Dial> dials(const Module &module, const Settings &asked,
                          const Deployment & /*present*/) const override {
    return vllm::dialsOf(module, asked);
  }

  std::vector<Saving> savings(const Module &module, const Settings &asked,
                              const Deployment & /*present*/) const override {
    return vllm::savingsOf(module, asked);
  }
};

} // namespace

const Engine &engineVllm() {
  static const VllmEngine Instance;
  return Instance;
}

} // namespace willfit
