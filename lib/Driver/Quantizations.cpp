#include "Driver/Quantizations.h"

#include "Driver/EngineFlags.h"
#include "Driver/Files.h"
#include "Driver/GgufModels.h"
#include "IR/Structure.h"
#include "Report/QuantizationList.h"

namespace willfit {

static void analyseQuantization(Session &session, std::unique_ptr<Document> document,
                                QuantizationRow &row) {
  session.analyze(*document);
  dropVerdicts(*document);
  // What is wrong with one file is told in its row. What is wrong with a flag is told once.
  for (const Diagnostic &diagnostic : document->diagnostics.sorted())
    if (diagnostic.isError() && row.error.empty())
      row.error = diagnostic.message;
  document->diagnostics.removeIf([&](const Diagnostic &each) {
    return !session.blamesFlag(each) && each.id != Diag::NoEffect;
  });
  session.collect(*document);
  if (document->analyses.empty() || !row.error.empty())
    return;
  const Analysis &analysis = *document->analyses.front();
  row.fit = judge(analysis);
  row.doubts = describeDoubts(analysis);
  if (analysis.deployment) {
    row.weightBytes = analysis.deployment->weightBytes;
    row.hostBytes = analysis.deployment->hostBytes;
  }
  if (session.options.solved.empty())
    return;
  if (!row.fit)
    throw UsageError{"`fit` needs something to fit in; give `--device NAME` or `--budget SIZE`"};
  if (std::optional<size_t> length = analysis.sizes.findSymbol(LengthDim))
    row.context = solve(document->workspace.program, analysis, *length);
}

std::optional<ExitStatus> listQuantizations(Session &session, const ReportStyle &style,
                                            StringRef outputPath, StringRef unanswered) {
  const ModelOptions &options = session.options;
  std::optional<GgufShelf> shelf =
      mayServe(options.settings) ? GgufShelf::openWhole(options.inputs.front()) : std::nullopt;
  if (!shelf)
    return std::nullopt;
  Format format = session.reporting.format;
  if (format == Format::Sarif || format == Format::Github)
    throw UsageError{
        "a list of quantizations has no such format; name one, as in `org/repo:Q4_K_M`"};
  if (!unanswered.empty())
    throw UsageError{fmt::format("`{}` needs one quantization; name it, as in `{}:Q4_K_M`",
                                 unanswered, shelf->name.repository)};
  QuantizationList list{shelf->name.repository};
  for (const hub::Quantization &quantization : shelf->quantizations) {
    QuantizationRow &row = list.rows.emplace_back(
        quantization.tag.empty() ? quantization.parts[0] : quantization.tag, quantization.parts);
    std::unique_ptr<Document> document;
    try {
      GgufFiles files = shelf->fetch(quantization, !projectorIn(options.settings));
      row.model = files.name;
      document = session.load(files.name);
      row.tensorBytes = tensorBytesAt(files.path);
    } catch (const UsageError &error) {
      row.error = error.message;
      continue;
    }
    analyseQuantization(session, std::move(document), row);
  }
  if (llvm::all_of(list.rows, [](const QuantizationRow &row) { return row.tensorBytes == 0; }))
    throw UsageError{list.rows.front().error};
  llvm::stable_sort(list.rows,
                    [](const auto &a, const auto &b) { return a.tensorBytes > b.tensorBytes; });
  writeOutput(outputPath, [&](raw_ostream &out) {
    if (format == Format::Json)
      return printQuantizationsJson(out, session.diagnostics, list, session.sources,
                                    session.reporting.warnings);
    if (llvm::any_of(session.diagnostics, std::mem_fn(&Diagnostic::isError)))
      return;
    if (format == Format::Csv)
      return quantizationTable(list, style, /*isRaw=*/true).printCsv(out);
    if (format == Format::Markdown)
      return quantizationTable(list, style).printMarkdown(out);
    printQuantizations(out, list, style);
  });
  Verdict wanted = session.reporting.requiresFit ? Verdict::Fits : Verdict::Likely;
  bool doesAnyServe = llvm::any_of(list.rows, [&](const QuantizationRow &row) {
    if (row.context)
      return row.context->expected > 0;
    return row.fit ? row.fit->verdict <= wanted
                   : row.error.empty() && !session.reporting.requiresFit;
  });
  return std::max(session.finish(), doesAnyServe ? Success : Findings);
}

} // namespace willfit
