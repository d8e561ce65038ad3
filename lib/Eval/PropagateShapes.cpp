#include "Eval/PropagateShapes.h"

#include "Eval/Generation.h"
#include "Eval/Loss.h"
#include "Scenario/Selectors.h"
#include "Support/Text.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

static void reportUnknownSetting(const Program &program, const SettingSource &source,
                                 Diagnostics &diagnostics) {
  SpellingCorrector corrector(source.name);
  for (const SettingKind &kind : settingKinds())
    corrector.consider(kind.name);
  for (const Function *dim : program.dims)
    corrector.consider(dim->name);
  diagnostics
      .report(Diag::InvalidSetting, source.nameRange,
              fmt::format("`{}` is neither a setting nor a dim", source.name))
      .suggest(source.nameRange, source.name == "batch_size" ? "batch" : corrector.best());
}

static void applySetting(Settings &settings, const SettingSource &source, Evaluator &evaluator,
                         const Workspace &workspace) {
  if (source.name.starts_with(HyperparameterPrefix)) {
    settings.hyperparameters.emplace_back(source.name.drop_front(HyperparameterPrefix.size()),
                                          source.code);
    return;
  }
  if (source.name == "model" || source.name == "loss") {
    (source.name == "model" ? settings.model : settings.loss) = source.code;
    (source.name == "model" ? settings.modelText : settings.lossText) =
        workspace.sources.text(source.valueRange).str();
    return;
  }
  Object value = source.code ? evaluator.evaluate(*source.code) : source.text;
  evaluator.reporter.attempt(source.valueRange, [&] {
    try {
      if (const auto *function = value.get<const Builtin *>())
        value = (**function)({}, evaluator.builder);
      settings.apply(source.name, value, source.valueRange, workspace.devices);
    } catch (Failure &failure) {
      failure.range = failure.range ? failure.range : source.valueRange;
      throw;
    }
    return Object();
  });
}

std::optional<Settings> resolveSettings(const Workspace &workspace, const Scenario &scenario,
                                        ArrayRef<SettingSource> flags, Diagnostics &diagnostics) {
  const Program &program = workspace.program;
  Settings settings{.name = scenario.name.str(), .range = scenario.range, .model = scenario.root};
  auto isNamedIn = [](ArrayRef<SettingSource> list, StringRef name) {
    return llvm::any_of(list, [&](const SettingSource &source) { return source.name == name; });
  };
  std::vector<SettingSource> all;
  llvm::copy_if(scenario.settings, std::back_inserter(all),
                [&](const SettingSource &source) { return !isNamedIn(flags, source.name); });
  llvm::append_range(all, flags);

  const Settings defaults;
  SizeContext sizes(1);
  Specialization scratch(program, defaults, sizes);
  scratch.evaluator.withinLimits([&] {
    for (const SettingSource &source : all) {
      const SettingKind *kind = findSetting(source.name);
      if (!kind && !program.findDim(source.name) && !source.name.starts_with(HyperparameterPrefix))
        reportUnknownSetting(program, source, scratch.diagnostics);
      else
        applySetting(settings, source, scratch.evaluator, workspace);
      if (kind && kind->impliesTraining && !isNamedIn(all, "mode"))
        settings.mode = Mode::Train;
    }
    settings.setParallel(settings.parallel);
    for (const SettingSource &source : all)
      if ((source.name == "new_tokens" || source.name == "cache_dtype") &&
          settings.mode != Mode::Generate && !isNamedIn(flags, "mode"))
        scratch.diagnostics.report(Diag::InvalidSetting, source.nameRange,
                                   fmt::format("`{}` needs `mode = generate`", source.name));
  });
  diagnostics.absorb(scratch.diagnostics);
  return scratch.diagnostics.hasErrors() ? std::nullopt : std::optional(std::move(settings));
}

/// A hyperparameter with no default gets `missing`, or is an error if there is none.
static Instance *makeRoot(Evaluator &evaluator, const Function &source,
                          std::optional<Object> missing, const Settings &settings) {
  Object value = source.kind == Function::Kind::Model ? &source : evaluator.evaluate(source);
  evaluator.builder.range = source.range;
  Instance *root =
      evaluator.reporter
          .attempt(source.range,
                   [&]() -> Object {
                     ArgumentList arguments;
                     for (auto [name, code] : settings.hyperparameters)
                       arguments.push_back(
                           {evaluator.evaluate(*code), name, code->range, code->range});
                     if (const auto *model = value.get<const Function *>()) {
                       for (const Formal &formal : (*model)->hyperparameters)
                         if (formal.fallback.empty() && missing)
                           arguments.push_back({*missing, formal.name});
                       return &evaluator.layers.construct(value, arguments, nullptr, {});
                     }
                     if (!value.instance() || !value.instance()->model)
                       value.reject("`model`", "a model that is declared with `model`");
                     Arguments &own = value.instance()->hyperparameters;
                     for (const Argument &argument : arguments)
                       own.values[own.signature->indexOfKeyword(argument.keyword, argument.range)] =
                           argument.value;
                     return value;
                   })
          .instance();
  if (root)
    evaluator.layers.setRoot(*root);
  return root;
}

static void runScenario(Specialization &run, const Program &program, const Settings &settings) {
  Evaluator &evaluator = run.evaluator;
  Builder &builder = evaluator.builder;
  for (const Function *dim : program.dims)
    evaluator.evaluate(*dim);
  run.root = makeRoot(evaluator, *settings.model, std::nullopt, settings);
  if (!run.root)
    return;
  const Function &model = *run.root->model;
  for (const Formal &input : model.inputs)
    if (!input.typeSyntax && input.fallback.empty())
      run.diagnostics
          .report(Diag::NoRoot, input.range,
                  fmt::format("`{}` cannot be analysed on its own: its input `{}` has no type",
                              model.name, input.name))
          .note({}, fmt::format("give it one, as in `input {}: f32[-1, 8]`", input.name));
  ArgumentList inputs = evaluator.makeInputs(*run.root, std::nullopt);
  builder.gradEnabled = settings.isTraining();
  Object result;
  auto forward = [&] {
    if (settings.mode == Mode::Generate)
      return generate(run, settings, inputs);
    builder.mark(Effect::Phase, phase::Forward);
    result = evaluator.layers.applyAt(*run.root, inputs, model.range);
    for (ValueId output : run.module.calls[RootCall].outputs)
      run.module.outputs.push_back(output);
    builder.range = run.module.outputRange;
    result = evaluator.reporter.attempt(builder.range, [&] {
      result.forEachLeaf([](const Object &leaf) {
        if (leaf.instance() || leaf.is<const LayerKind *>() || leaf.is<const Function *>() ||
            leaf.shared<BoundMethod>())
          leaf.reject("the output", "a tensor");
      });
      return result;
    });
    if (settings.isTraining() && !result.is<Unknown>())
      result = evaluator.reporter.attempt(builder.range, [&]() -> Object {
        return applyLoss(run, settings, std::move(result), inputs);
      });
  };
  if (settings.autocast)
    evaluator.underAutocast(settings.autocast, forward);
  else
    forward();
  if (const Tensor *loss = result.get<Tensor>(); loss && settings.isTraining())
    run.module.loss = (*loss)->value;
  builder.isMuted = true;
  run.isWhole = !evaluator.hasMetUnknown && !run.diagnostics.hasErrors();
  evaluator.layers.finish(run.isWhole);
}

static std::vector<bool> frozenWeights(const Module &module, const Settings &settings,
                                       Diagnostics &diagnostics) {
  Selection selection = select(module, settings.freeze, true, diagnostics);
  for (LayerId layer : selection.layers)
    llvm::append_range(selection.weights, module.weightsUnder(layer));
  std::vector<bool> frozen(module.weights.size());
  for (WeightId weight : selection.weights)
    frozen[weight.index] = true;
  return frozen;
}

namespace {

/// What one run finds that bears on operations before it, and so is applied by running again.
struct Hindsight {
  /// `at_most` bounds a size that was chosen earlier.
  std::map<uint32_t, Size> bounds;
  /// These three select among layers, which are all known only at the end.
  std::shared_ptr<Adaptation> adaptation;
  std::vector<bool> frozen;
  std::optional<Builder::Head> head;

  /// Whether the run must be repeated.
  bool learnFrom(Specialization &run, const Settings &settings) {
    const std::map<uint32_t, Size> &found = run.evaluator.builder.selectionBounds;
    if (std::exchange(bounds, found) != found)
      return true;
    if (!run.isWhole)
      return false;
    bool isNews = false;
    if (settings.mode == Mode::Generate && !head) {
      head.emplace();
      if (const Operation *product = findHead(run.module))
        head = {product->range, run.module.forward.typeOf(product->results[0]).shape.back(), 0};
      isNews = static_cast<bool>(head->range);
    }
    if ((settings.lora || settings.quantize) && !adaptation) {
      adaptation = std::make_shared<Adaptation>(run.module, settings, run.diagnostics);
      isNews = true;
    } else if (settings.isTraining() && !settings.freeze.empty() && frozen.empty()) {
      frozen = frozenWeights(run.module, settings, run.diagnostics);
      isNews = !frozen.empty();
    }
    return isNews && !run.diagnostics.hasErrors();
  }
};

} // namespace

std::unique_ptr<Specialization> propagateShapes(const Program &program, const Settings &settings,
                                                SizeContext &sizes) {
  constexpr int MostRuns = 10;
  Hindsight hindsight;
  for (int runs = 1;; ++runs) {
    auto run = std::make_unique<Specialization>(program, settings, sizes);
    Builder &builder = run->evaluator.builder;
    builder.selectionBounds = hindsight.bounds;
    builder.head = hindsight.head.value_or(builder.head);
    run->adaptation = hindsight.adaptation;
    run->evaluator.layers.adaptation = run->adaptation.get();
    run->evaluator.layers.frozen = hindsight.frozen;
    bool hasEnded = run->evaluator.withinLimits([&] { runScenario(*run, program, settings); });
    builder.isMuted = true;
    if (!hasEnded)
      return run;
    // What follows the head may need every position, as a loss inside the model does.
    if (builder.head.range && run->diagnostics.hasErrors() && runs < MostRuns) {
      hindsight.head.emplace();
      continue;
    }
    if (hindsight.learnFrom(*run, settings) && runs < MostRuns)
      continue;
    if (run->module.hasQuantizedWeights && settings.isTraining() && !settings.lora &&
        settings.freeze.empty())
      run->diagnostics
          .report(Diag::NoGradient, settings.quantize->range,
                  "quantized weights get no gradient, so only the others are trained")
          .note({}, "set `lora` to adapt them, or `--quantize None` to train them all");
    if (run->adaptation)
      llvm::append_range(run->module.caveats, run->adaptation->caveats);
    if (builder.head.range)
      run->module.caveats.emplace_back("Logits are computed for the last position alone.");
    return run;
  }
}

void checkAlone(const Program &program, const Function &function,
                llvm::DenseSet<const Function *> &visited, Diagnostics &diagnostics) {
  const Settings defaults;
  SizeContext sizes(1);
  Specialization run(program, defaults, sizes);
  Evaluator &evaluator = run.evaluator;
  evaluator.builder.isMuted = true;
  evaluator.withinLimits([&] {
    if (function.kind != Function::Kind::Model) {
      evaluator.evaluate(function);
    } else if (Instance *root = makeRoot(evaluator, function, Unknown(), defaults)) {
      root->isSpeculative = false;
      evaluator.layers.applyAt(*root, evaluator.makeInputs(*root, Unknown()), function.range);
      evaluator.layers.finish(!evaluator.hasSpeculated && !run.diagnostics.hasErrors() &&
                              !function.hasSyntaxErrors);
    }
  });
  visited.insert_range(evaluator.visited);
  diagnostics.absorb(run.diagnostics);
}

} // namespace willfit
