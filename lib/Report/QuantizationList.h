// Which of a repository's GGUF models fit.
#pragma once

#include "Report/Report.h"

namespace llvm::json {
class OStream;
} // namespace llvm::json

namespace willfit {

struct QuantizationRow {
  /// Its tag, or else its file.
  std::string name;
  std::vector<std::string> files;
  /// The argument that names it.
  std::string model = {};
  /// Why it has no figures, if it has none.
  std::string error = {};
  int64_t tensorBytes = 0;
  int64_t weightBytes = 0;
  int64_t hostBytes = 0;
  std::optional<DeviceFit> fit = {};
  std::string doubts = {};
  std::optional<Solution> context = {};
};

struct QuantizationList {
  std::string repository;
  /// The largest first.
  std::vector<QuantizationRow> rows = {};
};

/// With `isRaw`, numbers are bare and the titles are JSON's keys.
Table quantizationTable(const QuantizationList &list, const ReportStyle &style, bool isRaw = false);
void printQuantizations(raw_ostream &out, const QuantizationList &list, const ReportStyle &style);
/// As members of the object that is being written.
void writeQuantizations(llvm::json::OStream &json, const QuantizationList &list);
/// In JsonReport.cpp.
void printQuantizationsJson(raw_ostream &out, ArrayRef<Diagnostic> diagnostics,
                            const QuantizationList &list, const SourceManager &sources,
                            const WarningPolicy &warnings);

} // namespace willfit
