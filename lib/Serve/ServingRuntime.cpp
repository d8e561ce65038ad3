#include "Serve/ServingRuntime.h"

#include "Runtime/Bounds.h"
#include "Runtime/Decoding/Decoder.h"

namespace willfit {
namespace {

constexpr OpInfo CacheAppend{.name = "cache_append", .opClass = OpClass::View};
constexpr OpInfo CacheStore{.name = "cache_store", .opClass = OpClass::View};

class MarkingCache : public Cache {
  Tensor grow(const Tensor &added, int axis, std::optional<Size> window) override {
    return Kernel(CacheAppend, added).attributes({axis, window.value_or(0)}).alias(added.type());
  }
  void overwrite(const Tensor &state) override { Kernel(CacheStore, state).alias(state.type()); }
};

class MarkingDecoder : public Decoder {
public:
  std::shared_ptr<Cache> makeCache() override {
    return caches.emplace_back(std::make_shared<MarkingCache>());
  }
  bool hasCaches() const override { return !caches.empty(); }
  bool hasGrown() const override { return llvm::any_of(caches, std::mem_fn(&Cache::hasGrown)); }
  // An engine's own loop is no part of the pass.
  void beginPrefill(const Tensor & /*tokens*/) override {}
  void beginDecoding(const Tensor & /*tokens*/, Size /*past*/) override {}
  void takeLogits(const Tensor & /*logits*/) override {}
  void skip(int64_t /*steps*/) override {}
  void finish() override {}
  void leave() override {}

private:
  std::vector<std::shared_ptr<Cache>> caches;
};

class ServingRuntime : public Runtime {
public:
  StringRef name() const override { return runtimeCuda().name(); }
  const Kernels &kernels() const override { return runtimeCuda().kernels(); }
  std::unique_ptr<Decoder> makeDecoder(Builder & /*builder*/,
                                       std::optional<DType> /*cacheDType*/) const override {
    return std::make_unique<MarkingDecoder>();
  }
  void rewriteForward(Module & /*module*/) const override {}
  std::unique_ptr<Bounds> bounds(const Workload &workload) const override {
    return std::make_unique<Bounds>(workload);
  }
};

} // namespace

const Runtime &servingRuntime() {
  static const ServingRuntime Instance;
  return Instance;
}

std::optional<CacheAccess> cacheAccessAt(const Graph &forward, size_t operation) {
  const Operation &at = forward.operations[operation];
  if (at.info.name == CacheStore.name)
    return CacheAccess{operation, at.operands[0], true};
  if (at.info.name == CacheAppend.name)
    return CacheAccess{operation, at.operands[0], false, static_cast<int>(at.attributes[0].value()),
                       at.attributes[1].value()};
  return std::nullopt;
}

std::vector<CacheAccess> cacheAccesses(const Graph &forward) {
  std::vector<CacheAccess> all;
  for (size_t index = 0; index < forward.operations.size(); ++index)
    if (std::optional<CacheAccess> access = cacheAccessAt(forward, index))
      all.push_back(*access);
  return all;
}

} // namespace willfit
