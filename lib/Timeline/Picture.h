// What the SVG, the page and the trace need, whether it is predicted or was recorded.
#pragma once

#include "Report/Series.h"

#include <llvm/Support/JSON.h>

namespace willfit {

/// Numbered layers that run one after another, to be named together where each is too thin.
struct Run {
  std::string name;
  size_t begin;
  size_t end;
  size_t blocks;
};

/// One panel of the static picture. It refers to what it was made from.
struct Picture {
  /// Its columns.
  static constexpr size_t MostSamples = 720;

  std::string title;
  std::vector<std::string> settings;
  /// Empty if there is none.
  std::string verdict;
  std::string peak;
  /// What the strip under the axis shows.
  StringRef beneath;
  std::vector<std::string> notes;
  /// As many as `BandCount`.
  ArrayRef<Band> bands;
  const Series &series;
  ArrayRef<Span> blocks;
  ArrayRef<Run> runs = {};
  /// For each moment, or empty; and the figure that stands for it.
  ArrayRef<int64_t> reserved = {};
  int64_t reservedBytes = 0;
  std::optional<int64_t> capacityBytes = {};
  /// With the CUDA context.
  std::optional<int64_t> expectedBytes = {};
  /// The moment at which memory ran out.
  std::optional<size_t> failure = {};
};

void writeSvg(raw_ostream &out, ArrayRef<Picture> pictures);

using JsonPart = function_ref<void(llvm::json::OStream &)>;

/// `scenarios` writes an object for each, as tools/timeline/data.d.ts has them.
void writePage(raw_ostream &out, StringRef title, JsonPart scenarios);

/// In the Trace Event Format of Chrome and Perfetto. `processes` writes the events.
void writeTrace(raw_ostream &out, JsonPart processes);

/// One process of a trace, in which a moment is a microsecond.
class TraceProcess {
public:
  /// Starts with its name and its peak.
  TraceProcess(llvm::json::OStream &json, const Picture &picture, StringRef name, size_t number);

  /// To be called in order of their starts, and the outer before the inner, as viewers need them.
  void slice(StringRef category, const Span &span, llvm::json::Object details = {});
  /// To be called for each moment in turn.
  void count(const Moment &moment);

private:
  void event(StringRef type, StringRef name, size_t moment, llvm::json::Object details,
             function_ref<void()> rest = {});

  llvm::json::OStream &json;
  const Picture &picture;
  size_t number;
  int64_t total = -1;
  int64_t reserved = -1;
};

/// Valid UTF-8 without control characters, whatever the model or a file's name holds.
std::string plainText(StringRef raw);
/// Plain text, safe in an element or an attribute of HTML or XML.
std::string escapeMarkup(StringRef raw);

} // namespace willfit
