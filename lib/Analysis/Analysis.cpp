#include "Analysis/Analysis.h"

#include "Analysis/Calibrated.h"
#include "Analysis/IdleSizes.h"
#include "Analysis/Leaks.h"
#include "Analysis/Neighbours.h"
#include "Analysis/Regions.h"
#include "Analysis/Serving.h"
#include "Analysis/TraceToFlags.h"
#include "Analysis/Verdict.h"
#include "Eval/StepRecorder.h"
#include "Parallel/SplitTensors.h"
#include "Parallel/Stages.h"
#include "Recipe/Follow.h"
#include "Runtime/Cuda/Replay.h"
#include "Scenario/Selectors.h"
#include "Step/DefaultLoop.h"
#include "Support/Resources.h"
#include "Support/Text.h"

namespace willfit {

static Rank analyzeRank(Specialization &run, const Settings &settings, const Stage &stage,
                        ArrayRef<LayerId> checkpointed, Diagnostics &diagnostics) {
  Module &module = run.module;
  const StepRecorder *written = run.evaluator.step.get();
  Rank rank{stage.index, stage.blocks, &module.forward};
  if (settings.isTraining() || settings.parallel || settings.compiles()) {
    Step step = runStep(module, written ? written->program : defaultLoop(module, settings),
                        settings, stage, checkpointed, diagnostics);
    rank.step = std::move(step.graph);
    rank.training = std::move(step.training);
    rank.hostBytes = step.hostBytes;
    rank.leeway = step.leeway;
  }
  if (std::optional<Graph> rewritten = settings.runtime->rewriteStep(module, rank.graph()))
    rank.step = std::move(rewritten);
  rank.events = computeLiveness(rank.graph(), settings.runtime->lifetimes());
  rank.memory = accountMemory(rank.graph(), rank.events);
  rank.memory.peakWithScratchBytes = std::max(
      rank.memory.peakWithScratchBytes, settings.runtime->reportedPeak(rank.graph(), rank.events));
  // A runtime that frees each tensor at its last use holds none for a variable or a graph.
  if (written && !settings.runtime->lifetimes().freesAtLastUse)
    reportLeaks(module, rank, diagnostics);
  for (const CacheUse &cache : module.caches)
    if (const Storage &storage = module.forward.storages[cache.storage];
        stage.runs(module.calls[storage.call].begin)) {
      Size bytes = ceilDiv(cache.bytes, storage.shards);
      rank.cacheBytes += bytes;
      rank.fixedCacheBytes += cache.isFixed ? bytes : 0;
    }
  return rank;
}

static void analyzeRanks(Analysis &analysis, Diagnostics &diagnostics) {
  Module &module = analysis.specialization->module;
  const Settings &settings = analysis.settings;
  llvm::append_range(module.doubts, settings.doubts);
  llvm::append_range(module.caveats, settings.caveats);
  if (settings.device && !settings.device->doubt.empty())
    module.doubts.push_back(settings.device->doubt);
  if (settings.device && !settings.device->caveat.empty())
    module.caveats.push_back(settings.device->caveat);
  if (std::string calibrated = describeCalibration(settings); !calibrated.empty())
    module.caveats.push_back(calibrated);
  if (analysis.pass)
    return deployRanks(analysis, diagnostics);
  if (!settings.isCompileSet && module.hasCompiledSpan())
    analysis.settings.compile = {"Compile()", settings.range};
  if (settings.compiles())
    markRegions(module, settings, diagnostics);
  settings.runtime->rewriteForward(module);
  if (settings.parallel)
    splitTensors(module, *settings.parallel, diagnostics);
  std::vector<LayerId> checkpointed;
  if (settings.isTraining())
    checkpointed = selectCheckpoints(module, settings.checkpoint, diagnostics);
  std::vector<Rank> &ranks = analysis.ranks;
  std::vector<Stage> stages = planStages(module, settings, diagnostics);
  // Growing would copy the ranks, whose accounts point into their graphs.
  ranks.reserve(stages.size());
  for (const Stage &stage : stages) {
    const Stage *leader = ranks.empty() ? nullptr : &stages[ranks.back().stage];
    bool isSteady = !settings.isTraining() || settings.accumulate == 1 ||
                    (leader && settings.accumulate > leader->count - leader->index);
    if (leader && isSteady && !settings.offload && !stage.isLast() &&
        areAlike(module, *leader, stage, checkpointed))
      ++ranks.back().followers;
    else
      ranks.push_back(
          analyzeRank(*analysis.specialization, settings, stage, checkpointed, diagnostics));
  }
  if (ranks.empty())
    return;
  if (settings.isTraining() && settings.accumulate < std::ssize(stages))
    module.caveats.push_back(fmt::format(
        "A pipeline is fed `accumulate` micro-batches. With {} its {} stages are never all busy; "
        "a full pipeline takes more memory.",
        settings.accumulate, stages.size()));
  if (settings.benchmarksCudnn && settings.budget == settings.capacity().bytes &&
      choosesPlans(module.forward))
    module.doubts.emplace_back("`cudnn_benchmark` tries plans in whatever the card has free, which "
                               "a budget does not limit");
  if (settings.parallel && settings.parallel->expert > 1)
    module.doubts.emplace_back(
        "a GPU whose experts are chosen more often than the rest takes more");
  auto worst = llvm::max_element(
      ranks, [](const Rank &a, const Rank &b) { return a.memory.peakBytes < b.memory.peakBytes; });
  analysis.worstRank = worst - ranks.begin();
}

std::unique_ptr<Analysis> analyze(const Program &program, Settings settings,
                                  Diagnostics &diagnostics, Observer *observer, Blocks blocks) {
  size_t errorsBefore = diagnostics.errorsRaised();
  auto hasFailed = [&] { return diagnostics.errorsRaised() > errorsBefore; };
  auto attempt = [&, scenario = settings.range](function_ref<void()> work) {
    try {
      work();
    } catch (const Failure &failure) {
      Diagnostic &error =
          diagnostics.report(failure.id, failure.range ? failure.range : scenario, failure.message);
      if (!failure.hint.empty())
        error.note({}, failure.hint);
    }
  };
  std::optional<Settings> pass;
  if (settings.mode == Mode::Serve)
    attempt([&] { pass = passOf(settings); });
  auto analysis = std::make_unique<Analysis>(std::move(settings), std::move(pass));
  analysis->specialization =
      propagateShapes(program, analysis->pass ? *analysis->pass : analysis->settings,
                      analysis->sizes, observer, blocks);
  diagnostics.absorb(analysis->specialization->diagnostics);
  if (hasFailed() || !analysis->specialization->isWhole)
    return analysis;
  attempt([&] { analyzeRanks(*analysis, diagnostics); });
  analysis->isComplete = !hasFailed();
  return analysis;
}

std::pair<int64_t, StringRef> Rank::peakOfFollower(int64_t distance) const {
  std::pair<int64_t, StringRef> highest{0, memory.peakPhase};
  for (auto [name, bytes] : memory.phasePeaks) {
    if (training && name != phase::Optimizer)
      bytes -= distance * training->inFlightBytes;
    if (bytes > highest.first)
      highest = {bytes, name};
  }
  return highest;
}

std::pair<const Rank *, int64_t> Analysis::worstUnder(SizeContext::Valuation &valuation) const {
  auto peakOf = [&](const Rank &rank) { return std::pair(&rank, rank.curve().at(valuation)); };
  std::pair<const Rank *, int64_t> highest = peakOf(worst());
  for (const Rank &rank : ranks)
    if (auto other = &rank == &worst() ? highest : peakOf(rank); other.second > highest.second)
      highest = other;
  return highest;
}

DType Analysis::mainDType() const {
  const Graph &forward = module().forward;
  std::map<DType, double> elements;
  for (const Weight &weight : module().weights)
    if (const TensorType &type = forward.typeOf(weight.value); !weight.isBuffer)
      elements[type.dtype] += static_cast<double>(type.numel().value());
  if (!elements.empty())
    return llvm::max_element(elements, llvm::less_second())->first;
  return module().outputs.empty() ? DType::F32 : forward.typeOf(module().outputs.front()).dtype;
}

std::string firstError(const Diagnostics &diagnostics) {
  std::vector<Diagnostic> all = diagnostics.sorted();
  auto error = llvm::find_if(all, std::mem_fn(&Diagnostic::isError));
  return error == all.end() ? "" : error->message;
}

static std::vector<const Function *> modelsOfMainFile(const Program &program) {
  std::vector<const Function *> models;
  for (const Function &function : program.functions)
    if (function.kind == Function::Kind::Model && function.file == program.mainFile &&
        !readsConfig(function))
      models.push_back(&function);
  return models;
}

static std::vector<const Function *> unusedModels(const Program &program) {
  llvm::DenseSet<const Function *> used;
  for (const Function &user : program.functions)
    for (const Function *each : user.uses)
      if (each != &user && user.kind != Function::Kind::Setting && !readsConfig(user))
        used.insert(each);
  std::vector<const Function *> models = modelsOfMainFile(program);
  llvm::erase_if(models, [&](const Function *model) { return used.contains(model); });
  return models;
}

static const Formal *findUnsupplied(ArrayRef<Formal> formals) {
  const Formal *found = llvm::find_if(
      formals, [](const Formal &formal) { return !formal.typeSyntax && formal.fallback.empty(); });
  return found == formals.end() ? nullptr : found;
}

static std::vector<const Function *> rootsOf(const Program &program, bool needsDefaults = true) {
  std::vector<const Function *> roots = unusedModels(program);
  llvm::erase_if(roots, [&](const Function *model) {
    return findUnsupplied(model->inputs) ||
           (needsDefaults && findUnsupplied(model->hyperparameters));
  });
  if (llvm::any_of(roots, std::mem_fn(&Function::isStep)))
    llvm::erase_if(roots, [](const Function *root) { return !root->isStep; });
  return roots;
}

std::vector<Scenario> scenariosOf(const Program &program, bool needsDefaults) {
  std::vector<const Function *> roots = rootsOf(program, needsDefaults);
  std::vector<Scenario> scenarios = program.scenarios;
  for (Scenario &scenario : scenarios)
    scenario.root = roots.size() == 1 ? roots.front() : nullptr;
  if (scenarios.empty())
    for (const Function *root : roots)
      scenarios.push_back({root->name, root->range, {}, root});
  return scenarios;
}

static void reportNoRoot(const Program &program, SourceRange range, Diagnostics &diagnostics) {
  std::vector<const Function *> roots = rootsOf(program);
  Diagnostic &error =
      diagnostics.report(Diag::NoRoot, range,
                         roots.empty() ? "there is no model to analyse"
                                       : "there are several models to choose from; set `model`");
  for (const Function *model : roots.empty() ? unusedModels(program) : roots) {
    if (const Formal *input = findUnsupplied(model->inputs))
      error.note(input->range, fmt::format("`{}` would be one if its input `{}` had a type",
                                           model->name, input->name));
    else if (const Formal *missing = findUnsupplied(model->hyperparameters))
      error.note(
          missing->range,
          fmt::format("`{0}` needs `{1}`: give it a default, or pass `--model '{0}({1}=...)'`",
                      model->name, missing->name));
    else
      error.note(model->range, fmt::format("`{}` is one", model->name));
  }
}

/// Models that nothing uses go first, so that the others are checked with what those pass them.
static void checkTheRest(const Program &program, llvm::DenseSet<const Function *> &visited,
                         Diagnostics &diagnostics, Observer *observer) {
  std::vector<const Function *> pending = unusedModels(program);
  for (const Function &function : program.functions)
    if (function.file == program.mainFile && function.kind != Function::Kind::Setting &&
        !readsConfig(function))
      pending.push_back(&function);
  for (const Function *function : pending)
    if (!visited.contains(function) && !diagnostics.isFull() &&
        !diagnostics.has(Diag::LimitExceeded))
      checkAlone(program, *function, visited, diagnostics, observer);
}

/// Batch norm wants two samples, an image must outlast its strides, and a context may be short.
static std::unique_ptr<Analysis> analyzeFromWorkingValue(const Program &program,
                                                         const Settings &settings, StringRef symbol,
                                                         Diagnostics &diagnostics) {
  Diagnostics asGiven;
  std::unique_ptr<Analysis> analysis = analyze(program, settings, asGiven);
  bool mayMend = !analysis->isComplete && !asGiven.has(Diag::LimitExceeded) &&
                 (symbol == "batch" || program.findDim(symbol));
  static constexpr auto Starts =
      std::to_array<int64_t>({1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 32, 64, 128, 256, 512, 1024});
  for (int64_t value : mayMend ? ArrayRef(Starts) : ArrayRef<int64_t>()) {
    Diagnostics found;
    if (auto other = analyze(program, withValue(settings, symbol, value), found);
        other->isComplete) {
      diagnostics.absorb(found);
      return other;
    }
    if (found.has(Diag::LimitExceeded))
      break;
  }
  diagnostics.absorb(asGiven);
  return analysis;
}

std::vector<std::unique_ptr<Analysis>> analyzeFile(Workspace &workspace, const Request &request) {
  const Program &program = workspace.program;
  Diagnostics &diagnostics = workspace.diagnostics;
  bool hasParsed = !diagnostics.hasErrors();
  std::vector<Scenario> scenarios = scenariosOf(program);
  auto isFlagged = [&](StringRef name) {
    return llvm::any_of(request.flags,
                        [&](const SettingSource &flag) { return flag.name == name; });
  };
  if (!request.scenario.empty())
    llvm::erase_if(scenarios,
                   [&](const Scenario &scenario) { return scenario.name != request.scenario; });
  else if (isFlagged("model") && program.scenarios.empty())
    scenarios = {Scenario()};

  std::vector<std::unique_ptr<Analysis>> complete;
  llvm::DenseSet<const Function *> visited;
  for (const Scenario &scenario : scenarios) {
    if (diagnostics.has(Diag::LimitExceeded))
      break;
    Question question{scenario, request.flags};
    std::optional<Settings> settings =
        resolveWithRecipes(workspace, question, diagnostics, request.observer);
    if (!settings || scenario.isBroken)
      continue;
    if (!settings->model) {
      if (hasParsed)
        reportNoRoot(program, scenario.range, diagnostics);
      continue;
    }
    std::unique_ptr<Analysis> analysis;
    Diagnostics found;
    try {
      analysis = request.solved.empty() || isFlagged(request.solved) || !hasParsed
                     ? analyze(program, std::move(*settings), found, request.observer)
                     : analyzeFromWorkingValue(program, *settings, request.solved, found);
    } catch (const std::bad_alloc &) {
      diagnostics.report(Diag::LimitExceeded, scenario.range, outOfMemoryMessage());
      break;
    }
    traceToFlags(workspace, question.scenario, question.flags, found);
    diagnostics.absorb(found);
    visited.insert_range(analysis->specialization->evaluator.visited);
    if (request.abandoned && diagnostics.has(Diag::LimitExceeded)) {
      *request.abandoned = std::move(analysis);
      break;
    }
    if (!analysis->isComplete || !hasParsed)
      continue;
    if (analysis->settings.name.empty()) {
      analysis->settings.name = analysis->module().layers[RootLayer].type.str();
      analysis->settings.range = analysis->specialization->root->model->range;
    }
    reportVerdict(*analysis, diagnostics);
    complete.push_back(std::move(analysis));
  }
  if (complete.size() == scenarios.size())
    reportIdleSizes(complete, diagnostics);
  // A recipe's model is not what is being checked.
  if (!workspace.mainRecipe)
    checkTheRest(program, visited, diagnostics, request.observer);
  placeInRecipes(workspace, diagnostics);
  if (scenarios.empty() && request.needsScenario && !diagnostics.hasErrors())
    reportNoRoot(program, program.mainFile->range(0, 0), diagnostics);
  return complete;
}

} // namespace willfit
