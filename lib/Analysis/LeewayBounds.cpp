#include "Analysis/LeewayBounds.h"

#include "Support/Units.h"

namespace willfit {
namespace {

class LeewayBounds : public Bounds {
public:
  LeewayBounds(std::unique_ptr<Bounds> ofStep, const Workload &work, const Leeway &leeway)
      : Bounds(work), ofStep(std::move(ofStep)), leeway(leeway),
        setUpExcess(std::max<int64_t>(leeway.setUpBytes - work.peakBytes, 0)) {}

  int64_t lower() override { return ofStep->lower() + setUpExcess; }
  int64_t upper() override { return ofStep->upper() + std::max(setUpExcess, leeway.extraBytes); }

  Expectation expected() override {
    Expectation all = ofStep->expected();
    all.totalBytes += std::max<int64_t>(leeway.setUpBytes - all.reservedBytes, 0);
    all.reservedBytes = std::max(all.reservedBytes, leeway.setUpBytes);
    all.allocatedBytes = std::max(all.allocatedBytes, leeway.setUpBytes);
    return all;
  }

  bool fitsAsExpected() override {
    return setUpExcess > 0 ? Bounds::fitsAsExpected() : ofStep->fitsAsExpected();
  }
  bool fitsAtWorst() override { return ofStep->fitsAtWorst() && Bounds::fitsAtWorst(); }
  std::vector<int64_t> reservedOverStep() override { return ofStep->reservedOverStep(); }

  std::vector<Allowance> allowances() override {
    std::vector<Allowance> all = ofStep->allowances();
    all.insert(all.begin(), {"deepspeed", "gradients or weights that DeepSpeed may also hold",
                             leeway.extraBytes});
    return all;
  }

  std::vector<std::string> assumptions() const override {
    std::vector<std::string> said = ofStep->assumptions();
    if (setUpExcess > 0)
      said.push_back(fmt::format("Sharding the model takes {} on each GPU, more than a step does.",
                                 formatBytes(leeway.setUpBytes)));
    if (leeway.extraBytes > 0)
      said.push_back(fmt::format(
          "The ceiling allows {} for gradients or weights that DeepSpeed may also hold.",
          formatBytes(leeway.extraBytes)));
    return said;
  }

private:
  std::unique_ptr<Bounds> ofStep;
  Leeway leeway;
  int64_t setUpExcess;
};

} // namespace

std::unique_ptr<Bounds> withLeeway(std::unique_ptr<Bounds> ofStep, const Workload &work,
                                   const Leeway &leeway) {
  if (leeway.extraBytes == 0 && leeway.setUpBytes <= work.peakBytes)
    return ofStep;
  return std::make_unique<LeewayBounds>(std::move(ofStep), work, leeway);
}

} // namespace willfit
