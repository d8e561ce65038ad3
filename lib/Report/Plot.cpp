// The text report's bar of the peak and plot of the step.
#include "Report/Report.h"
#include "Report/Series.h"

#include <llvm/Support/MathExtras.h>

#include <cmath>

namespace willfit {
namespace {

/// The cells that the labels on the left take.
size_t gutterFor(const ReportStyle &style, int64_t peak) {
  return std::max(style.bytes(peak).size(), StringRef("at peak").size()) + 3;
}

class Plot {
public:
  Plot(raw_ostream &out, const Summary &summary, const ReportStyle &style)
      : out(out), summary(summary), style(style), peak(summary.analysis.worst().memory.peakBytes),
        gutter(gutterFor(style, peak)), columns(style.plotWidth - gutter - 1),
        series(summary.analysis, columns) {}

  void print() {
    out << '\n';
    printBold(out, "Over the step");
    out << '\n';
    printAbove(series.sampleOf(series.peak.index));
    for (int row = Rows; row-- > 0;)
      printRow(row);
    printPhases();
    printBar();
    printLegend();
  }

private:
  static constexpr int Rows = 8;

  StringRef pick(StringRef unicode, StringRef ascii) const {
    return style.plotsInAscii ? ascii : unicode;
  }

  void paint(const Band &band, size_t cells = 1) {
    if (cells > 0 && out.colors_enabled())
      out << "\033[38;5;" << band.terminalColour << 'm';
    repeat(pick(band.glyph, band.asciiGlyph), cells);
    if (cells > 0 && out.colors_enabled())
      out << "\033[0m";
  }

  void repeat(StringRef glyph, size_t cells) {
    while (cells-- > 0)
      out << glyph;
  }

  void label(StringRef text) { out << fmt::format("{:>{}} ", text, gutter - 1); }

  /// A short step has fewer samples than there are columns.
  size_t sampleAt(size_t column) const { return column * series.samples.size() / columns; }
  size_t columnOf(size_t sample) const {
    return llvm::divideCeil(sample * columns, series.samples.size());
  }

  void printAbove(size_t sample) {
    out.indent(gutter + 1 + columnOf(sample)) << pick("▼", "v") << '\n';
  }

  /// The band at the middle of a cell; null above the stack.
  const Band *bandAt(size_t column, int row) const {
    double height = static_cast<double>(peak) * (row + 0.5) / Rows;
    int64_t top = 0;
    for (auto [band, bytes] : llvm::zip(bands(), series.samples[sampleAt(column)].bytes)) {
      top += bytes;
      if (static_cast<double>(top) > height)
        return &band;
    }
    return nullptr;
  }

  void printRow(int row) {
    label(row == Rows - 1 ? style.bytes(peak) : "");
    out << (row == Rows - 1 ? pick("┤", "+") : pick("│", "|"));
    for (size_t begin = 0, end = 0; begin < columns; begin = end) {
      const Band *band = bandAt(begin, row);
      while (end < columns && bandAt(end, row) == band)
        ++end;
      if (band)
        paint(*band, end - begin);
      else if (end < columns)
        out.indent(end - begin);
    }
    out << '\n';
  }

  void printPhases() {
    label("0");
    out << pick("└", "+");
    size_t column = 0;
    for (const Span &phase : series.phases) {
      size_t end = phase.end == series.moments ? columns : columnOf(series.sampleOf(phase.end));
      if (end == column)
        continue;
      size_t room = end - column - 1;
      StringRef name = phase.name.take_front(room < 3 ? 0 : room);
      out << (column == 0 ? pick("─", "-") : pick("┴", "+")) << name;
      repeat(pick("─", "-"), room - name.size());
      column = end;
    }
    out << '\n';
  }

  int64_t needed() const { return summary.fit ? std::max(summary.fit->expectedBytes, peak) : peak; }

  /// Each part ends at the cell nearest to its running total, so rounding never adds up.
  void printBar() {
    int64_t capacity = summary.fit ? summary.fit->capacityBytes : 0;
    auto cellOf = [&](int64_t bytes) {
      return static_cast<size_t>(
          std::llround(static_cast<double>(bytes) * static_cast<double>(columns - 1) /
                       static_cast<double>(std::max(needed(), capacity))));
    };
    out << '\n';
    label("at peak");
    out << '[';
    int64_t top = 0;
    for (auto [band, bytes] : llvm::zip(bands(), series.peak.bytes)) {
      paint(band, cellOf(top + bytes) - cellOf(top));
      top += bytes;
    }
    repeat("~", cellOf(needed()) - cellOf(top));
    repeat(pick("·", "."), columns - 1 - cellOf(needed()));
    out << "]\n";
    if (!summary.fit)
      return;
    std::string text = "capacity " + style.bytes(capacity);
    size_t column = gutter + 1 + cellOf(capacity);
    if (column > text.size() + 2)
      out.indent(column - text.size() - 1) << text << ' ' << pick("▲", "^") << '\n';
    else
      out.indent(column) << pick("▲", "^") << ' '
                         << StringRef(text).take_front(style.plotWidth - column - 2) << '\n';
  }

  void printLegend() {
    size_t column = 0;
    auto makeRoom = [&](size_t cells) {
      if (column > 0 && column + cells + 4 > style.plotWidth) {
        out << '\n';
        column = 0;
      }
      out << "  ";
      column += cells + 4;
    };
    for (auto [band, highest] : llvm::zip(bands(), series.highest))
      if (highest > 0) {
        makeRoom(band.key.size());
        paint(band);
        out << ' ' << band.label();
      }
    if (StringRef overhead = "allocator and context"; needed() > peak) {
      makeRoom(overhead.size());
      out << "~ " << overhead;
    }
    out << '\n';
  }

  raw_ostream &out;
  const Summary &summary;
  const ReportStyle &style;
  int64_t peak;
  size_t gutter;
  size_t columns;
  Series series;
};

} // namespace

void printPlot(raw_ostream &out, const Summary &summary, const ReportStyle &style) {
  constexpr size_t LeastColumns = 20;
  int64_t peak = summary.analysis.worst().memory.peakBytes;
  if (peak > 0 && style.plotWidth >= gutterFor(style, peak) + LeastColumns)
    Plot(out, summary, style).print();
}

} // namespace willfit
