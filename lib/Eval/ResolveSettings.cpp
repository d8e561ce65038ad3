#include "Eval/ResolveSettings.h"

#include "Eval/OptionalDim.h"
#include "Eval/PropagateShapes.h"
#include "Scenario/SettingKind.h"
#include "Scenario/SettingValue.h"
#include "Support/Text.h"

namespace willfit {

static void reportUnknownSetting(const Program &program, const SettingSource &source,
                                 Diagnostics &diagnostics) {
  diagnostics
      .report(Diag::InvalidSetting, source.nameRange,
              fmt::format("`{}` is neither a setting nor a dim", source.name))
      .suggest(source.nameRange,
               source.name == "batch_size" ? "batch" : nearestSetting(source.name, program));
}

static void applySetting(Settings &settings, const SettingSource &source, Evaluator &evaluator,
                         const Workspace &workspace) {
  if (source.name.starts_with(HyperparameterPrefix)) {
    settings.hyperparameters.emplace_back(source.name.drop_front(HyperparameterPrefix.size()),
                                          source.code);
    return;
  }
  const SettingKind *kind = findSetting(source.name);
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
      if (kind)
        kind->type.read(settings, given);
      else
        settings.dims[source.name.str()] =
            given.positive(isOptionalDim(*workspace.program.findDim(source.name)));
    } catch (Failure &failure) {
      failure.range = failure.range ? failure.range : source.valueRange;
      throw;
    }
    return Object();
  });
}

/// A setting that implies no mode must be given with one that it acts in.
static void requireMode(const SettingSource &source, Mode mode, Diagnostics &diagnostics) {
  const SettingKind *kind = findSetting(source.name);
  if (!kind || kind->implies || kind->actsIn(mode))
    return;
  std::string wanted = joinMapped(
      kind->modes, [](Mode each) { return fmt::format("`mode = {}`", nameOf(each)); }, " or ");
  diagnostics.report(Diag::InvalidSetting, source.nameRange,
                     fmt::format("`{}` needs {}", source.name, wanted));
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
      if (kind && kind->implies && !isNamedIn(all, "mode"))
        settings.mode = *kind->implies;
    }
    settings.setParallel(settings.parallel);
    // A flag may ask what a scenario of one mode needs in another.
    if (!isNamedIn(flags, "mode"))
      for (const SettingSource &source : all)
        requireMode(source, settings.mode, scratch.diagnostics);
  });
  diagnostics.absorb(scratch.diagnostics);
  return scratch.diagnostics.hasErrors() ? std::nullopt : std::optional(std::move(settings));
}

} // namespace willfit
