#include "Eval/ResolveSettings.h"

#include "Device/Calibration.h"
#include "Eval/Objectives.h"
#include "Eval/OptionalDim.h"
#include "Eval/PropagateShapes.h"
#include "IR/Structure.h"
#include "Scenario/SettingKind.h"
#include "Scenario/SettingValue.h"
#include "Support/Text.h"

namespace willfit {

static void reportUnknownSetting(const Program &program, const SettingSource &source,
                                 Diagnostics &diagnostics) {
  std::string nearest =
      source.name == "batch_size" ? "batch" : nearestSetting(source.name, program);
  Diagnostic &error = diagnostics
                          .report(Diag::InvalidSetting, source.nameRange,
                                  fmt::format("`{}` is neither a setting nor a dim", source.name))
                          .suggest(source.nameRange, nearest);
  if (nearest.empty() && source.name == LengthDim) {
    auto dims = llvm::to_vector(llvm::map_range(program.dims, std::mem_fn(&Function::name)));
    error.note({}, dims.empty() ? "the model declares no `dim`"
                                : "`-D` sets the model's dims: " + alternatives(dims, "and"));
  }
}

static bool isSwitchedOff(const SettingValue &given) {
  const Sequence *list = given.value.shared<Sequence>();
  return given.isOff() || given.codeText.trim() == "None" || (list && list->items.empty());
}

/// `values` are those that the setting has had since it was last switched off, and gain this one.
static void applySetting(Settings &settings, const SettingSource &source,
                         std::vector<Object> &values, Evaluator &evaluator,
                         const Workspace &workspace) {
  if (source.name.starts_with(HyperparameterPrefix)) {
    settings.hyperparameters.emplace_back(source.name.drop_front(HyperparameterPrefix.size()),
                                          source.code);
    return;
  }
  const SettingKind *kind = findSetting(source.name, workspace.program);
  Object value;
  if (!kind || kind->type.form != SettingForm::Deferred)
    value = source.code ? evaluator.evaluate(*source.code) : source.text;
  evaluator.reporter.attempt(source.valueRange, [&] {
    try {
      if (const auto *function = value.get<const Builtin *>())
        value = (**function)({}, evaluator.builder);
      SettingValue given(source.name, value, source.valueRange);
      given.code = source.code;
      given.codeText = workspace.sources.text(source.valueRange);
      given.devices = &workspace.devices;
      given.earlier = values;
      if (kind)
        kind->type.read(settings, given);
      else
        settings.dims[source.name.str()] =
            given.positive(isOptionalDim(*workspace.program.findDim(source.name)));
      if (!kind || kind->name == "batch")
        settings.sizeRanges[source.name.str()] = source.nameRange;
      if (isSwitchedOff(given))
        values.clear();
      else
        values.push_back(value);
    } catch (Failure &failure) {
      failure.range = failure.range ? failure.range : source.valueRange;
      throw;
    }
    return Object();
  });
}

static std::string modesOf(const SettingKind &kind) {
  return joinMapped(
      kind.modes, [](Mode each) { return fmt::format("`mode = {}`", nameOf(each)); }, " or ");
}

static void warnIfIdle(const SettingKind &kind, const SettingSource &source,
                       const Settings &settings, Diagnostics &diagnostics) {
  std::optional<std::string> where = kind.whereIdle ? kind.whereIdle(settings) : std::nullopt;
  if (!kind.actsIn(settings.mode))
    where = fmt::format("with `mode = {}`; it needs {}", nameOf(settings.mode), modesOf(kind));
  if (where)
    diagnostics.report(Diag::NoEffect, source.nameRange,
                       fmt::format("`{}` has no effect {}", kind.name, *where));
}

/// Whether it is a step, or an expression that names one.
static bool namesStep(const Function &model, size_t depth = 0) {
  constexpr size_t Deepest = 3;
  if (model.kind == Function::Kind::Model || depth == Deepest)
    return model.isStep;
  return llvm::any_of(model.uses,
                      [&](const Function *used) { return namesStep(*used, depth + 1); });
}

/// A setting that describes the default loop is refused, since to ignore it would count too little.
static std::optional<std::string> refusalInStep(const SettingKind &kind, const Settings &settings) {
  if (!kind.insteadInStep.empty())
    return fmt::format("`{}` does not apply to a step; {}", kind.name, kind.insteadInStep);
  if (kind.name == "mode" && !settings.isTraining())
    return "a step has `mode = train`; set `model` to analyse one of its models in another mode";
  const std::optional<ParallelSettings> &layout = settings.parallel;
  if (kind.name == "parallel" && layout &&
      (layout->sharding != ParallelSettings::Sharding::Ddp || layout->tensor > 1 ||
       layout->stages > 1 || layout->expert > 1 || layout->context > 1))
    return "of the values of `parallel`, a step takes only `DDP`";
  return std::nullopt;
}

std::optional<Settings> resolveSettings(Workspace &workspace, const Scenario &scenario,
                                        ArrayRef<SettingSource> flags, Diagnostics &diagnostics,
                                        Observer *observer) {
  const Program &program = workspace.program;
  Settings settings{.name = scenario.name.str(), .range = scenario.range, .model = scenario.root};
  auto isNamedIn = [](ArrayRef<SettingSource> list, StringRef name) {
    return llvm::any_of(list, [&](const SettingSource &source) { return source.name == name; });
  };
  std::vector<SettingSource> all;
  llvm::copy_if(scenario.settings, std::back_inserter(all),
                [&](const SettingSource &source) { return !isNamedIn(flags, source.name); });
  // The scenario's limit is that of its own model.
  if (isNamedIn(flags, "model"))
    llvm::erase_if(all, [](const SettingSource &each) { return each.name == "context_length"; });
  llvm::append_range(all, flags);

  const Settings defaults;
  SizeContext sizes(1);
  Specialization scratch(program, defaults, sizes, observer);
  scratch.evaluator.withinLimits([&] {
    std::map<StringRef, std::vector<Object>> values;
    size_t firstFlag = all.size() - flags.size();
    // A flag may ask what a scenario would need in another mode or runtime.
    bool isRecast = isNamedIn(flags, "mode") || isNamedIn(flags, "runtime");
    for (auto [index, source] : llvm::enumerate(all)) {
      const SettingKind *kind = findSetting(source.name, program);
      if (!kind && !program.findDim(source.name) && !source.name.starts_with(HyperparameterPrefix))
        reportUnknownSetting(program, source, scratch.diagnostics);
      else
        applySetting(settings, source, values[source.name], scratch.evaluator, workspace);
      if (kind && kind->implies && !isNamedIn(all, "mode"))
        isRecast |=
            std::exchange(settings.mode, *kind->implies) != *kind->implies && index >= firstFlag;
    }
    if (settings.device && settings.device->calibration && !isNamedIn(all, "torch_version"))
      settings.torchMinor = settings.device->calibration->torchMinor;
    settings.runsStep = settings.model && namesStep(*settings.model);
    if (settings.runsStep && !isNamedIn(all, "mode"))
      settings.mode = Mode::Train;
    if (settings.mode == Mode::Serve && !settings.engine)
      settings.engine = EngineSettings{"VLLM", "VLLM()", settings.range};
    if (StringRef name = program.mainFile ? StringRef(program.mainFile->name) : "";
        settings.engine && name.consume_back(ImportedSuffix))
      settings.engine->options.push_back({"model", name.str()});
    settings.setParallel(settings.parallel);
    for (auto [index, source] : llvm::enumerate(all)) {
      const SettingKind *kind = findSetting(source.name, program);
      if (!kind)
        continue;
      if (std::optional<std::string> refusal = settings.runsStep && !values[source.name].empty()
                                                   ? refusalInStep(*kind, settings)
                                                   : std::nullopt)
        scratch.diagnostics.report(Diag::InvalidSetting, source.nameRange, *refusal);
      else if (!kind->implies && !kind->actsIn(settings.mode) && !isNamedIn(flags, "mode"))
        scratch.diagnostics.report(Diag::InvalidSetting, source.nameRange,
                                   fmt::format("`{}` needs {}", source.name, modesOf(*kind)));
      else if (!values[source.name].empty() && (index >= firstFlag || !isRecast))
        warnIfIdle(*kind, source, settings, scratch.diagnostics);
    }
    chooseObjective(workspace, settings);
  });
  diagnostics.absorb(scratch.diagnostics);
  return scratch.diagnostics.hasErrors() ? std::nullopt : std::optional(std::move(settings));
}

} // namespace willfit
