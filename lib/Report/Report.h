// A scenario's figures in each output format.
#pragma once

#include "Report/Summary.h"
#include "Report/Table.h"
#include "Report/Warnings.h"
#include "Support/Units.h"

namespace willfit {

struct ReportStyle {
  /// Null to suit each figure.
  const ByteUnit *unit = nullptr;
  bool isExact = false;
  bool comparesEstimates = false;
  /// In terminal cells; 0 for no plot.
  size_t plotWidth = 0;
  bool plotsInAscii = false;
  bool foldsRepeats = true;
  size_t mostLayerRows = SIZE_MAX;

  std::string bytes(int64_t amount) const {
    return formatBytes(amount, isExact && !unit ? findByteUnit("B") : unit);
  }
  std::string count(int64_t amount) const {
    return isExact ? formatDigits(amount) : formatCount(amount);
  }
};

// LayerTable.cpp
/// With repeated identical blocks folded.
Table layerTable(const Summary &summary, const ReportStyle &style);
void printCsv(raw_ostream &out, ArrayRef<Summary> summaries);
void printMarkdown(raw_ostream &out, const Summary &summary, const ReportStyle &style);

// TextReport.cpp
void printText(raw_ostream &out, const Summary &summary, const ReportStyle &style,
               const SourceManager &sources);
/// `1.20 GiB + 82.00 MiB × batch`.
std::string describeFormula(const Summary &summary, const ReportStyle &style);

// Answer.cpp
/// The verdict, what was assumed and the next thing to try; then bounds, notes and remedies.
void printAnswer(raw_ostream &out, const Summary &summary, const ReportStyle &style);
/// `finetune: Net(width=8)`.
std::string describeScenario(const Analysis &analysis);
/// The same, without the scenario's name.
std::string describeModel(const Analysis &analysis);
/// `train`, `cuda runtime`, `batch 32` and so on, without the batch or dim that is `unknown`.
std::vector<std::string> describeSettings(const Analysis &analysis, StringRef unknown = "");
std::string describeVerdict(const Summary &summary, const ReportStyle &style);
/// `9.50 GiB of 15.00 GiB on t4`. This and `printBounds` need a verdict.
std::string describeNeed(const Summary &summary, int64_t bytes, const ReportStyle &style);
/// Quoted for a POSIX shell.
std::string shellWords(ArrayRef<std::string> words);
/// As flags; empty if there is none.
std::string firstRemedy(const Summary &summary);
/// What stops `fits`, if anything does, and the scenario with its settings.
void printAssumed(raw_ostream &out, const Analysis &analysis, StringRef unknown = "");
constexpr StringRef NextWithoutDevice =
    "give `--device NAME` or `--budget SIZE`; `willfit fit --device all` tries every card";
void printNextStep(raw_ostream &out, StringRef step);
void printBounds(raw_ostream &out, const Summary &summary, const ReportStyle &style);
void printNotes(raw_ostream &out, const Analysis &analysis);
void printRemedies(raw_ostream &out, const Summary &summary, const ReportStyle &style);

// Plot.cpp
/// Prints nothing if the style's width leaves no room.
void printPlot(raw_ostream &out, const Summary &summary, const ReportStyle &style);

// FitReport.cpp
void printSolution(raw_ostream &out, const Summary &summary, const ReportStyle &style);

// JsonReport.cpp
void printJson(raw_ostream &out, ArrayRef<Diagnostic> diagnostics, ArrayRef<Summary> summaries,
               const SourceManager &sources, const WarningPolicy &warnings = {});

// DiagnosticPrinter.cpp
/// Without `showsSource`, it and each of its notes take one line.
void printDiagnostic(raw_ostream &out, const Diagnostic &diagnostic, const SourceManager &sources,
                     const WarningPolicy &warnings = {}, bool showsSource = true);
/// An error of a command's own, which has a place but no code.
void printError(raw_ostream &out, const Remark &error, const SourceManager &sources,
                bool showsSource = true);

} // namespace willfit
