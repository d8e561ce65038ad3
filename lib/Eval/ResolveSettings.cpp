#include "Eval/ResolveSettings.h"

#include "Eval/PropagateShapes.h"
#include "Support/Text.h"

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
  llvm::append_range(all, flags);

  const Settings defaults;
  SizeContext sizes(1);
  Specialization scratch(program, defaults, sizes, observer);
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

} // namespace willfit
