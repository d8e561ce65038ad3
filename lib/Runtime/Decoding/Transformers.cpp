// transformers' `generate`. Its DynamicCache grows by `cat`, into a new tensor each time, and
// copies a state into the tensor that it made for the first one.
#include "Ops/Operators.h"
#include "Runtime/Decoding/Decoder.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

namespace {

class DynamicCache : public Cache {
public:
  explicit DynamicCache(std::optional<DType> dtype) : dtype(dtype) {}

  Tensor contents() const override { return held ? ops::to(held, givenDType) : held; }
  Tensor *heldTensor() override { return &held; }
  void becomeLike(const Cache &other) override { *this = static_cast<const DynamicCache &>(other); }
  Tensor take() { return std::exchange(held, {}); }
  void beginStep() { lastGrowth = 0; }

  /// Grows as if its last append, if that was since `beginStep`, were made this many times more.
  void skip(int64_t steps) {
    if (lastGrowth.identical(0))
      return;
    Builder &builder = held.builder();
    llvm::SaveAndRestore origin(builder.at);
    builder.at.moveTo(builder.storageOf(held));
    builder.at.role = Role::Cache;
    length += lastGrowth * steps;
    TensorType type(held.dtype(), held.shape());
    type.shape[axis] = capped(1);
    // The steps between are not run, so the old tensor goes before the new one comes.
    Tensor link = Kernel({"decoding_steps"}, held).storageBytes(0).make(held.type());
    held = {};
    held = Kernel({"decoding_steps"}, link).make({type.dtype, type.shape});
  }

  std::optional<CacheUse> use() const {
    if (!held)
      return std::nullopt;
    StorageId storage = held.builder().graph.values[held->value].storage;
    if (isState())
      return CacheUse{storage, held.type().bytes(), true};
    Shape shape = held.shape();
    shape[axis] = capped(0);
    return CacheUse{storage, TensorType(held.dtype(), shape).bytes(), window && length >= *window};
  }

private:
  Tensor grow(const Tensor &added, int growing, std::optional<Size> limit) override {
    Builder &builder = added.builder();
    axis = growing;
    window = limit;
    givenDType = added.dtype();
    length += lastGrowth = added.size(axis);
    llvm::SaveAndRestore autocast(builder.modes.autocast, std::optional<DType>());
    Tensor all = ops::to(added, dtype.value_or(givenDType));
    all = held ? ops::cat({held, all}, axis) : ops::cat(all, axis);
    builder.storageOf(all).role = Role::Cache;
    // A window is a view, so a long prompt stays whole until the next step replaces it.
    held = window ? ops::narrow(all, axis, capped(1)) : all;
    return ops::to(all, givenDType);
  }

  void overwrite(const Tensor &state) override {
    if (held) {
      ops::requireShape(state, held.shape(), "a cache's next state");
    } else {
      givenDType = state.dtype();
      held = ops::zerosLike(state);
      state.builder().storageOf(held).role = Role::Cache;
    }
    ops::copyInto(held, state);
  }

  Size capped(int64_t slack) const { return window ? std::min(length, *window - slack) : length; }

  std::optional<DType> dtype;
  Tensor held;
  DType givenDType = DType::F32;
  int axis = 0;
  std::optional<Size> window;
  /// Of all that was ever appended.
  Size length = 0;
  Size lastGrowth = 0;
};

class TransformersDecoder : public Decoder {
public:
  TransformersDecoder(Builder &builder, std::optional<DType> cacheDType)
      : builder(builder), cacheDType(cacheDType) {}

  std::shared_ptr<Cache> makeCache() override {
    return caches.emplace_back(std::make_shared<DynamicCache>(cacheDType));
  }
  bool hasCaches() const override { return !caches.empty(); }
  bool hasGrown() const override { return llvm::any_of(caches, std::mem_fn(&Cache::hasGrown)); }

  std::vector<Tensor> handOver() override {
    std::vector<Tensor> all;
    for (const std::shared_ptr<DynamicCache> &cache : caches)
      if (Tensor held = cache->take())
        all.push_back(std::move(held));
    return all;
  }

  void beginPrefill(const Tensor &tokens) override {
    if (tokens)
      keepPerToken(tokens, tokens.size(1), {"attention_mask"});
  }

  void beginDecoding(const Tensor &tokens, Size past) override {
    if (tokens)
      keepPerToken(tokens, past + 1, {"attention_mask", "position_ids", "sequences"});
    for (const std::shared_ptr<DynamicCache> &cache : caches)
      cache->beginStep();
  }

  void takeLogits(const Tensor &logits) override {
    scores =
        Kernel({"next_token_logits"}, logits).make({DType::F32, {logits.size(0), logits.size(-1)}});
  }

  void skip(int64_t steps) override {
    for (const std::shared_ptr<DynamicCache> &cache : caches)
      cache->skip(steps);
  }

  void finish() override {
    for (const std::shared_ptr<DynamicCache> &cache : caches)
      if (std::optional<CacheUse> use = cache->use())
        builder.module.caches.push_back(*use);
    if (hasGrown())
      builder.addCaveat(
          "Caches grow by copying at each step, as transformers' DynamicCache does, with "
          "no paging and nothing set aside ahead.");
  }

  void leave() override {
    perToken.clear();
    scores = {};
  }

private:
  void keepPerToken(const Tensor &tokens, Size length, ArrayRef<StringRef> names) {
    builder.at.range = builder.storageOf(tokens).range;
    perToken.clear();
    for (StringRef name : names)
      perToken.push_back(Kernel(name, builder).make({DType::I64, {tokens.size(0), length}}));
  }

  Builder &builder;
  std::optional<DType> cacheDType;
  std::vector<std::shared_ptr<DynamicCache>> caches;
  /// The loop's own tensors, which have an element for each token so far.
  SmallVector<Tensor, 3> perToken;
  /// An f32 copy of the last logits.
  Tensor scores;
};

} // namespace

std::unique_ptr<Decoder> makeTransformersDecoder(Builder &builder,
                                                 std::optional<DType> cacheDType) {
  return std::make_unique<TransformersDecoder>(builder, cacheDType);
}

} // namespace willfit
