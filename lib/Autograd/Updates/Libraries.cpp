// The optimizers of transformers, bitsandbytes and torchao. Each updates one weight at a time.
#include "Autograd/Updates/Update.h"

namespace willfit {
namespace {

using namespace ops;

struct LoopUpdate : Update {
  using Update::Update;
  bool prefersForeach() const override { return false; }
};

/// It works on f32 copies of a half-precision weight and its gradient.
struct HfAdafactor : LoopUpdate {
  using LoopUpdate::LoopUpdate;
  Tensor wideWeight;
  Tensor step;

  static DType workingType(const Tensor &weight) {
    return isHalf(weight.dtype()) ? DType::F32 : weight.dtype();
  }
  void addState(const Tensor &weight) override {
    DType dtype = workingType(weight);
    auto without = [&](int axis) {
      Shape shape = weight.shape();
      shape.erase(shape.begin() + weight.axis(axis));
      return TensorType(dtype, shape);
    };
    if (weight.rank() > 1) {
      keep("exp_avg_sq_row", without(-1));
      keep("exp_avg_sq_col", without(-2));
    } else {
      keep("exp_avg_sq", {dtype, weight.shape()});
    }
    if (settings.has("beta1"))
      keep("exp_avg", {dtype, weight.shape()});
    keep("RMS", {dtype, {}});
  }
  void update() override {
    const Tensor &weight = firstWeight();
    bool isFactored = weight.rank() > 1;
    grads = givenGrads();
    grads = {to(grads.front(), workingType(weight))};
    wideWeight = {};
    wideWeight = to(weight, workingType(weight));
    Tensor squares = withNumber("add", like("pow", grads)).front();
    step = std::move(squares);
    if (isFactored) {
      Tensors rows = like("div", state(0));
      Tensors columns = like("rsqrt", state(1));
      step = untracked("mul", step);
    } else {
      step = untracked("rsqrt", step);
    }
    if (settings.has("beta1"))
      step = state(isFactored ? 2 : 1).front();
    finish(-step);
  }
};

/// A byte for each element with an f32 scale for each block, or else f32. One kernel updates them.
struct Bitsandbytes : LoopUpdate {
  using LoopUpdate::LoopUpdate;

  void addState(const Tensor &weight) override {
    constexpr int64_t LeastPaged = 100'000;
    constexpr auto Names = std::to_array<StringRef>({"state1", "state2"});
    const OptimizerKind &kind = *settings.kind;
    Size count = weight.numel();
    bool isNarrow = kind.stateBits == 8 && count >= settings.leastEightBitSize;
    for (auto [index, name] : llvm::enumerate(ArrayRef(Names).take_front(kind.moments))) {
      // A third moment is stacked on the first.
      int64_t stacked = index == 0 && kind.moments > 2 ? 2 : 1;
      Shape shape = weight.shape();
      if (stacked > 1)
        shape.insert(shape.begin(), stacked);
      const Tensor &moment = keep(name, {isNarrow ? DType::U8 : DType::F32, shape});
      if (kind.isPaged && count >= LeastPaged)
        pagedBytes += std::exchange(builder.storageOf(moment).bytes, 0).value();
      if (isNarrow)
        keep("absmax", {DType::F32, stacked * ceilDiv(count, settings.blockSize)});
    }
  }
  void update() override { finish(givenGrads()); }
};

/// Its update is compiled. A moment's scales follow from its new values, so those are written out
/// in f32 before they are packed.
struct Torchao : LoopUpdate {
  using LoopUpdate::LoopUpdate;

  bool isPacked(const Tensor &weight) const {
    constexpr int64_t LeastPacked = 4096;
    int64_t count = weight.numel().value();
    return count >= LeastPacked && count % settings.blockSize == 0;
  }
  ArrayRef<StringRef> moments() const {
    static constexpr auto Names =
        std::to_array<StringRef>({"exp_avg", "exp_avg_sq", "max_exp_avg_sq"});
    return ArrayRef(Names).take_front(settings.has("amsgrad") ? 3 : 2);
  }
  void addState(const Tensor &weight) override {
    const OptimizerKind &kind = *settings.kind;
    for (StringRef name : moments()) {
      if (!isPacked(weight)) {
        keep(name, weight.type());
        continue;
      }
      keep(name, {DType::U8, ceilDiv(weight.numel(), 8 / kind.stateBits)});
      keep("scale", {DType::F32, ceilDiv(weight.numel(), settings.blockSize)});
      if (kind.tableSize > 0)
        keep("qmap", {DType::F32, Size(kind.tableSize)});
    }
    keepCounter();
  }
  void update() override {
    Tensors wide;
    if (isPacked(firstWeight()))
      for (StringRef name : moments())
        wide.push_back(fresh(builder, name, {DType::F32, firstWeight().shape()}));
    finish(givenGrads());
  }
};

} // namespace

std::unique_ptr<Update> makeLibraryUpdate(Builder &builder, const OptimizerSettings &settings) {
  switch (settings.kind->rule) {
  case UpdateRule::HfAdafactor:
    return std::make_unique<HfAdafactor>(builder, settings);
  case UpdateRule::Bitsandbytes:
    return std::make_unique<Bitsandbytes>(builder, settings);
  case UpdateRule::Torchao:
    return std::make_unique<Torchao>(builder, settings);
  default:
    return nullptr;
  }
}

} // namespace willfit
