#include "Eval/PropagateShapes.h"

#include "Eval/Generation.h"
#include "Eval/Loss.h"
#include "Scenario/Selectors.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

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
