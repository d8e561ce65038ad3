#include "Analysis/Levers.h"

#include "Adapt/LigerFamilies.h"
#include "Analysis/Neighbours.h"
#include "Eval/ResolveSettings.h"
#include "IR/Structure.h"
#include "Ops/Fused/Fused.h"
#include "Scenario/Selectors.h"
#include "Step/StepInBackward.h"
#include "Support/Text.h"

namespace willfit {
namespace {

constexpr StringRef AccumulationPart = "accumulation";
constexpr StringRef PrecisionPart = "precision";

class LeverFinder {
public:
  LeverFinder(Workspace &workspace, const Analysis &analysis)
      : workspace(workspace), analysis(analysis), given(analysis.settings),
        module(analysis.module()), half(module.target.capability >= 80 ? DType::BF16 : DType::F16),
        isWide(info(analysis.mainDType()).bits > 16) {}

  Levers find() && {
    if (given.followed)
      return findRecipeLevers(workspace, given, smallerBatch(), shorterLength());
    levers.approaches.emplace_back();
    addSmallerEvaluation();
    addSaving(smallerBatch());
    addHalfPrecision();
    addLeanerAttention();
    if (given.runsStep) {
      addCheckpoints();
    } else if (given.isTraining()) {
      addFusedOptimizer();
      addFusedLosses();
      addCompiling();
      addCheckpoints();
      addEightBitOptimizer();
      addSteppingInBackward();
      addOffloading();
      addAdapters();
    } else {
      addCompiling();
      addCacheDType();
      addQuantizedLoads();
    }
    addSaving(shorterLength());
    return std::move(levers);
  }

private:
  /// The defaults, but for this setting. Nothing if the file gives the call's name another meaning.
  std::optional<Settings> read(StringRef name, const std::string &text) {
    const SourceFile &source = workspace.sources.add("<remedy>", text);
    SourceRange all = source.range(0, source.text.size());
    Diagnostics ignored;
    return resolveSettings(workspace, Scenario(),
                           SettingSource{name, all, all, workspace.lowerFlag(name, source)},
                           ignored);
  }

  void addSaving(Lever lever) {
    if (!lever.steps.empty())
      levers.savings.push_back(std::move(lever));
  }

  void addSavingInUpdate(Lever lever) {
    lever.steps.back().reach = Change::Reach::Update;
    addSaving(std::move(lever));
  }

  /// Those of `values`, which fall, down to the last that the model takes.
  void keepWorking(size_t symbol, std::vector<int64_t> &values) const {
    Neighbours neighbours(workspace.program, analysis, values.size());
    while (!values.empty() &&
           !neighbours.holdsAt(symbol, values.back(),
                               [](const Analysis &, SizeContext::Valuation &) { return true; }))
      values.pop_back();
  }

  Lever smallerBatch() const {
    int64_t whole = given.batch;
    std::vector<int64_t> batches;
    for (int64_t batch = whole; batch > 1;)
      batches.push_back(batch = (batch / 2) + (batch % 2));
    keepWorking(0, batches);
    Lever lever{.part = AccumulationPart};
    bool accumulates = given.isTraining() && !given.stepsInBackward && !given.runsStep;
    for (int64_t batch : batches) {
      int64_t pieces = accumulates ? ((whole - 1) / batch) + 1 : 1;
      int64_t accumulate = std::min(given.accumulate, INT64_MAX / pieces) * pieces;
      lever.steps.push_back(
          {{"batch", "accumulate"},
           accumulates ? "as many samples to a step, in smaller pieces" : "smaller batches",
           [=](Settings &settings) {
             settings.batch = batch;
             settings.accumulate = accumulate;
           }});
      if (!accumulates)
        lever.steps.back().reach = Change::Reach::Sizes;
    }
    return lever;
  }

  void addSmallerEvaluation() {
    Lever lever;
    for (int64_t batch = given.isTraining() ? given.evalBatch / 2 : 0; batch > 0; batch /= 2)
      lever.steps.push_back({{"eval_batch"},
                             "evaluation in smaller batches",
                             [batch](Settings &settings) { settings.evalBatch = batch; }});
    addSaving(std::move(lever));
  }

  void addSteppingInBackward() {
    if (!given.stepsInBackward && !given.lora && obstacleToSteppingInBackward(given).empty())
      addSavingInUpdate(
          {.steps = {{{"optimizer_in_backward"},
                      "each gradient is used at once, so none is clipped or accumulated",
                      [](Settings &settings) { settings.stepsInBackward = true; }}},
           .part = AccumulationPart});
  }

  void addHalfPrecision() {
    if (!isWide || given.autocast)
      return;
    auto field = given.isTraining() ? &Settings::autocast : &Settings::dtype;
    addSaving({.steps = {{{"dtype", "autocast"},
                          "half-precision arithmetic",
                          [field, dtype = half](Settings &settings) { settings.*field = dtype; }}},
               .part = PrecisionPart,
               .weightBits = given.isTraining() ? INT_MAX : 16,
               .mayCostMemory = given.isTraining()});
  }

  /// Only where attention builds its scores or takes a mask, and only kernels that the model has.
  void addLeanerAttention() {
    const std::vector<Operation> &operations = module.forward.operations;
    auto isFused = [](const Operation &each) { return each.info.is(OpClass::Attention); };
    auto isMasked = [&](const Operation &each) {
      return isFused(each) && each.operands.size() > 3 && each.operands[3];
    };
    if (!analysis.specialization->evaluator.namesRead.contains("attention") ||
        given.attention == Attention::Flash ||
        (llvm::any_of(operations, isFused) && llvm::none_of(operations, isMasked)))
      return;
    Lever lever{.mayCostMemory = given.attention != Attention::Eager};
    auto offer = [&](Attention kernel, StringRef cost) {
      Change change{
          {"attention"}, cost.str(), [=](Settings &settings) { settings.attention = kernel; }};
      Settings other = given;
      change.apply(other);
      SizeContext sizes(other.batch);
      if (propagateShapes(workspace.program, other, sizes, nullptr)->isWhole)
        lever.steps.push_back(std::move(change));
    };
    if (given.attention == Attention::Eager)
      offer(Attention::Sdpa, "PyTorch's fused attention");
    offer(Attention::Flash, "the flash-attn package, which needs no mask");
    addSaving(std::move(lever));
  }

  void addFusedOptimizer() {
    if (given.optimizer.has("fused") ||
        !llvm::is_contained({"SGD", "Adam", "AdamW"}, given.optimizer.name))
      return;
    addSavingInUpdate({.steps = {{{"optimizer"},
                                  "an update with no temporaries",
                                  [](Settings &settings) { settings.optimizer.fuse(); }}},
                       .part = OptimizerPart});
  }

  /// The head, if its logits in f32 are a part of the peak that is worth a library.
  const Layer *headWithLargeLogits() const {
    constexpr int64_t LeastShare = 50;
    const Fusion *fusion = analysis.specialization->fusion.get();
    std::optional<ScoredHead> head = module.omitsLogits ? fusion->head : findScoredHead(module);
    if (!head)
      return nullptr;
    const Layer &layer = module.layers[head->layer];
    Size logits = module.forward.typeOf(module.calls[layer.calls.front()].outputs.front()).numel();
    return logits.value() >= analysis.worst().memory.peakBytes / LeastShare / 4 ? &layer : nullptr;
  }

  /// Each step takes the place of the present loss, and keeps the other kernels.
  void addFusedLosses() {
    using enum KernelSettings::Loss;
    const KernelSettings present = given.kernels.value_or(KernelSettings());
    const Layer *head = headWithLargeLogits();
    // They would leave out an adapter on the head.
    if (!head || !head->children.empty() || present.loss == CutCrossEntropy ||
        (given.parallel && given.parallel->tensor > 1))
      return;
    Lever lever;
    auto offer = [&](std::vector<std::string> parts, std::string cost) {
      parts.push_back(present.loraText);
      llvm::erase(parts, "");
      if (auto other = read("kernels", "[" + joinMapped(parts, std::identity()) + "]"))
        lever.steps.push_back(
            {{"kernels"}, std::move(cost), [value = other->kernels](Settings &settings) {
               settings.kernels = value;
             }});
    };
    StringRef family = transformersFamily(module, *analysis.specialization->root->model->file);
    bool addsLiger = present.ligerText.empty() && ligerPatches(family) != 0;
    bool hasLigerLoss = !present.ligerText.empty() && present.ligerText == present.lossText;
    if (addsLiger)
      offer({"liger"}, "Liger's fused layers and loss");
    bool canCut = fused::runsCutCrossEntropy(module.target);
    if (canCut && (addsLiger || hasLigerLoss))
      offer({"Liger(fused_linear_cross_entropy=False)", "cut_cross_entropy"},
            "Liger's fused layers, and a loss that makes no logits");
    else if (canCut)
      offer({present.ligerText, "cut_cross_entropy"}, "a loss that makes no logits");
    addSaving(std::move(lever));
  }

  /// Not for generation, whose growing cache would have it compile again and again.
  void addCompiling() {
    if (given.compile || !given.runtime->compiledBackend() || given.mode == Mode::Generate)
      return;
    if (std::optional<Settings> other = read("compile", "True"))
      addSaving({.steps = {{{"compile"},
                            CompilingCost.str(),
                            [value = other->compile](Settings &settings) {
                              settings.compile = value;
                              settings.isCompileSet = true;
                            }}},
                 .mayCostMemory = true});
  }

  void addEightBitOptimizer() {
    OptimizerSettings kept = given.optimizer;
    if (!llvm::is_contained({"Adam", "AdamW"}, kept.name) || kept.has("amsgrad"))
      return;
    llvm::erase_if(kept.arguments, [](const auto &argument) {
      return !llvm::is_contained({"lr", "betas", "eps", "weight_decay"}, argument.first);
    });
    if (auto other = read("optimizer", fmt::format("{}8bit({})", kept.name, kept.argumentText())))
      addSavingInUpdate({.steps = {{{"optimizer"},
                                    "Adam's state in 8 bits",
                                    [value = other->optimizer](Settings &settings) {
                                      settings.optimizer = value;
                                    }}},
                         .part = OptimizerPart,
                         .stateBits = 8});
  }

  double workIn(CallId call) const {
    double work = 0;
    for (size_t index = module.calls[call].begin; index < module.calls[call].end; ++index)
      work += static_cast<double>(module.forward.multiplyAdds(module.forward.operations[index]));
    return work;
  }

  /// From the first block on, since early activations are held longest.
  void addCheckpoints() {
    Diagnostics ignored;
    std::vector<LayerId> blocks = select(module, Selector{"blocks", {}}, false, ignored).layers;
    if (analysis.worst().training && analysis.worst().training->checkpointed == blocks)
      return;
    auto paths = std::make_shared<std::vector<Selector>>();
    Lever lever{.isWholeInCompany = true};
    double whole = std::max(workIn(RootCall), 1.0);
    double repeated = 0;
    for (LayerId block : blocks) {
      paths->push_back({module.layers[block].path, {}});
      for (CallId call : module.layers[block].calls)
        repeated += workIn(call);
      lever.steps.push_back(
          {{"checkpoint"},
           fmt::format("{:.0f}% of the forward pass is recomputed", 100 * repeated / whole),
           [paths, count = paths->size()](Settings &settings) {
             if (count == paths->size())
               settings.checkpoint.push_back({"blocks", {}});
             else
               llvm::append_range(settings.checkpoint, ArrayRef(*paths).take_front(count));
           }});
    }
    addSaving(std::move(lever));
  }

  void addOffloading() {
    if (!given.offload && given.runtime->hasDeviceMemory())
      addSaving({.steps = {{{"offload"},
                            "saved activations travel to host memory and back",
                            [](Settings &settings) { settings.offload.emplace(); }}}});
  }

  void addCacheDType() {
    if (!module.caches.empty() && (!given.cacheDType || info(*given.cacheDType).bits > 8))
      addSaving({.steps = {{{"cache_dtype"}, "keys and values in 8 bits", [](Settings &settings) {
                              settings.cacheDType = DType::F8E4M3;
                            }}}});
  }

  /// The prompt and the new tokens are halved together, each down to a length still worth running.
  Lever shorterLength() const {
    constexpr int64_t Shortest = 256;
    std::optional<size_t> length = analysis.sizes.findSymbol(LengthDim);
    if (!length)
      return {};
    const int64_t old = analysis.sizes.symbols()[*length].size.value();
    int64_t seq = old;
    int64_t tokens = given.mode == Mode::Generate ? given.newTokens : 0;
    Lever lever;
    while (seq / 2 >= Shortest || tokens / 2 >= Shortest) {
      for (int64_t *count : {&seq, &tokens})
        *count /= *count / 2 >= Shortest ? 2 : 1;
      lever.steps.push_back(
          {{LengthDim, "new_tokens"}, "shorter sequences", [seq, tokens, old](Settings &settings) {
             if (seq != old)
               settings.dims[LengthDim.str()] = seq;
             if (tokens > 0)
               settings.newTokens = tokens;
           }});
      if (tokens == 0 || tokens == given.newTokens)
        lever.steps.back().reach = Change::Reach::Sizes;
    }
    return lever;
  }

  /// Adapters and quantization act on dense layers, so they are for models made mostly of those.
  bool isMostlyDense(ArrayRef<LayerId> layers) const {
    auto elements = [&](const Weight &weight) {
      return weight.isBuffer
                 ? 0
                 : static_cast<double>(module.forward.typeOf(weight.value).numel().value());
    };
    double dense = 0;
    double all = 0;
    for (LayerId layer : layers)
      for (WeightId id : module.weightsUnder(layer)) {
        const Weight &weight = module.weights[id];
        all += elements(weight);
        if (isDense(module.layers[weight.owner]) || module.expertsOf(weight))
          dense += elements(weight);
      }
    return dense > all / 2;
  }

  void addAdapters() {
    std::vector<LayerId> blocks = repeatedBlocks(module);
    llvm::erase_if(blocks, [&](LayerId id) { return module.layers[id].children.empty(); });
    if (!isMostlyDense(blocks))
      return;
    std::optional<Settings> adapted =
        given.lora ? given : read("lora", R"(LoRA(r=16, targets="all-linear"))");
    if (!adapted)
      return;
    std::optional<DType> frozenDType = isWide ? half : given.dtype;
    if (!given.lora || (isWide && !given.quantize))
      levers.addApproach({.steps = {{{"dtype", "lora"},
                                     given.lora ? "the frozen weights in half precision"
                                                : "LoRA: adapters train, and the model is frozen",
                                     [lora = adapted->lora, frozenDType](Settings &settings) {
                                       settings.lora = lora;
                                       settings.dtype = frozenDType;
                                     }}},
                          .part = PrecisionPart,
                          .weightBits = 16});
    if (given.quantize)
      return;
    if (auto packed =
            read("quantize", fmt::format("NF4(double_quant=True, compute_dtype={})", half)))
      levers.addApproach({.steps = {{{"lora", "quantize", "autocast"},
                                     "QLoRA: adapters train on a model in 4 bits",
                                     [lora = adapted->lora, format = packed->quantize,
                                      dtype = given.autocast.value_or(half)](Settings &settings) {
                                       settings.lora = lora;
                                       settings.quantize = format;
                                       settings.autocast = dtype;
                                     }}},
                          .part = PrecisionPart,
                          .weightBits = FewestWeightBits});
  }

  void addQuantizedLoads() {
    if (given.quantize || !isMostlyDense(RootLayer))
      return;
    std::optional<DType> dtype = isWide ? half : given.dtype;
    for (auto [text, bits] : {std::pair("Int8()", 8), std::pair("NF4(double_quant=True)", 4)})
      if (std::optional<Settings> packed = read("quantize", text))
        levers.addApproach({.steps = {{{"dtype", "quantize"},
                                       fmt::format("weights loaded in {} bits", bits),
                                       [format = packed->quantize, dtype](Settings &settings) {
                                         settings.quantize = format;
                                         settings.dtype = dtype;
                                       }}},
                            .part = PrecisionPart,
                            .weightBits = bits});
  }

  Workspace &workspace;
  const Analysis &analysis;
  const Settings &given;
  const Module &module;
  DType half;
  /// Most weights have more than 16 bits.
  bool isWide;
  Levers levers;
};

} // namespace

Levers findLevers(Workspace &workspace, const Analysis &analysis) {
  return LeverFinder(workspace, analysis).find();
}

} // namespace willfit
