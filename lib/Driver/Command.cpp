#include "Driver/Command.h"

namespace willfit {

ArrayRef<CommandKind> commandKinds() {
  static constexpr auto Kinds = std::to_array<CommandKind>({
      {"report", "Print a model's layers, its memory and its peak", makeReportCommand},
      {"check", "Print diagnostics only; folders are searched for .wf files", makeCheckCommand},
      {"fit", "Find the largest batch that fits, and what would make a model fit", makeFitCommand},
      {"sweep", "Analyse a grid of settings, or a search's candidates", makeSweepCommand,
       Lifetime::ManyAnswers},
      {"dump", "Print the IR after a pass", makeDumpCommand},
      {"export", "Write a model as a PyTorch module", makeExportCommand},
      {"devices", "List the known GPUs, or this computer's", makeDevicesCommand},
      {"explain", "Print the page of a diagnostic, a layer or a function", makeExplainCommand},
      {"fmt", "Format model files", makeFmtCommand},
      {"lsp", "Run the language server on standard input and output", makeLspCommand,
       Lifetime::Server},
      {"import", "Write a model of another format in willfit's language", makeImportCommand},
      {"timeline", "Draw memory over the step, as HTML, SVG, CSV or a trace", makeTimelineCommand},
      {"diff", "Compare the memory of two models, or of two MODEL:SCENARIO", makeDiffCommand},
      {"measure", "Run a scenario in PyTorch, and compare it with the prediction",
       makeMeasureCommand},
      {"calibrate", "Measure this machine's GPU, for tighter verdicts", makeCalibrateCommand},
  });
  return Kinds;
}

} // namespace willfit
