// A static picture of each scenario. Colours are attributes, which every renderer reads, and a
// style sheet overrides them where the reader prefers dark.
#include "Support/Text.h"
#include "Support/Units.h"
#include "Timeline/Picture.h"

#include <llvm/ADT/StringExtras.h>

#include <cmath>
#include <numeric>

namespace willfit {
namespace {

constexpr double Width = 1040;
constexpr double Margin = 20;
constexpr double Left = 76;
constexpr double Right = Left + Picture::MostSamples;
constexpr double Top = 122;
constexpr double Bottom = 400;
constexpr double PanelHeight = 484;
/// Text cannot be measured here, so this errs on the wide side, for a size of 12.
constexpr double CharacterWidth = 7;

constexpr StringRef Ink = R"(class="ink" fill="#1b1f24")";
constexpr StringRef Faint = R"(class="faint" fill="#57606a")";
constexpr StringRef Rule = R"(class="rule" stroke="#1b1f24" fill="none")";
constexpr StringRef Grid = R"(class="grid" stroke="#d8dee4" fill="none")";
constexpr StringRef Dark = "@media (prefers-color-scheme: dark) { .paper { fill: #14171c } "
                           ".ink { fill: #e6edf3 } .faint { fill: #9ea7b3 } .rule { stroke: "
                           "#e6edf3 } .grid { stroke: #363c45 } .block { fill: #2a3038 } }";

double widthOf(StringRef text) { return CharacterWidth * static_cast<double>(displayWidth(text)); }

std::string clipped(StringRef raw, double room) {
  std::string text = plainText(raw);
  if (widthOf(text) <= room)
    return text;
  size_t end = std::min(text.size(), static_cast<size_t>(room / CharacterWidth) - 1);
  while (end > 0 && (text[end] & 0xC0) == 0x80)
    --end;
  return text.substr(0, end) + "…";
}

class Panel {
public:
  Panel(raw_ostream &out, const Picture &picture)
      : out(out), picture(picture), series(picture.series), bands(picture.bands),
        capacity(picture.capacityBytes) {
    auto needed = static_cast<double>(std::max(
        {series.peak.total, picture.expectedBytes.value_or(picture.reservedBytes), int64_t{1}}));
    // A capacity far above would flatten the picture, so it is then only named.
    showsCapacity = capacity && static_cast<double>(*capacity) <= 2 * needed;
    ceiling = 1.1 * std::max(needed, showsCapacity ? static_cast<double>(*capacity) : 0);
  }

  void draw() {
    drawHeading();
    drawAxis();
    drawBands();
    drawPhases();
    drawBlocks();
    drawLimits();
    drawPeak();
    drawLegend();
  }

private:
  double x(size_t moment) const {
    return Left +
           ((Right - Left) * static_cast<double>(moment) / static_cast<double>(series.moments));
  }
  double sampleX(size_t sample) const {
    return Left + ((Right - Left) * static_cast<double>(sample) /
                   static_cast<double>(series.samples.size()));
  }
  double y(int64_t bytes) const {
    return Bottom - ((Bottom - Top) * static_cast<double>(bytes) / ceiling);
  }

  void text(double atX, double atY, StringRef words, StringRef paint = Ink, StringRef more = "") {
    out << fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" {} {}>{}</text>\n", atX, atY, paint, more,
                       escapeMarkup(words));
  }
  void centred(double atX, double atY, StringRef words, StringRef paint = Ink) {
    text(atX, atY, words, paint, R"(text-anchor="middle")");
  }
  void path(StringRef outline, StringRef paint, StringRef more = "") {
    out << fmt::format("<path d=\"{}\" {} {}/>\n", outline, paint, more);
  }
  static std::string level(double atY, double from = Left, double to = Right) {
    return fmt::format("M{:.1f} {:.1f}H{:.1f}", from, atY, to);
  }
  static std::string box(double left, double top, double width, double height) {
    return fmt::format("M{:.1f} {:.1f}h{:.1f}v{:.1f}h{:.1f}z", left, top, width, height, -width);
  }

  /// Steps from left to right, a sample each.
  std::string steps(function_ref<int64_t(const Moment &)> bytesOf) const {
    std::string outline;
    std::string last;
    for (auto [index, sample] : llvm::enumerate(series.samples))
      if (std::string height = fmt::format("{:.1f}", y(bytesOf(sample))); height != last) {
        outline += index == 0 ? fmt::format("M{:.1f} {}", Left, height)
                              : fmt::format("H{:.1f}V{}", sampleX(index), height);
        last = height;
      }
    return outline + fmt::format("H{:.1f}", Right);
  }

  void drawHeading() {
    constexpr double Room = Width - (2 * Margin);
    text(Margin, 30, clipped(picture.title, Room * 12 / 20), Ink,
         R"(font-size="17" font-weight="bold")");
    text(Margin, 50, clipped(llvm::join(picture.settings, " · "), Room), Faint);
    text(Margin, 74,
         clipped((picture.verdict.empty() ? "" : picture.verdict + ". ") + picture.peak,
                 Room * 1.05),
         Ink);
    text(Left, Bottom + 44,
         fmt::format("Allocations and frees in order, with {} beneath.", picture.beneath), Faint);
    text(Left, Bottom + 62, clipped(llvm::join(picture.notes, " "), Width - Left), Faint);
  }

  void drawAxis() {
    auto step = static_cast<int64_t>(std::exp2(std::ceil(std::log2(std::max(ceiling / 7, 1.0)))));
    const ByteUnit *unit = nullptr;
    for (const ByteUnit &each : byteUnits())
      if (each.bytes <= step && llvm::isPowerOf2_64(each.bytes))
        unit = &each;
    double last = std::min(ceiling, 0x1p62) / static_cast<double>(step);
    for (int64_t tick = 0; tick <= static_cast<int64_t>(last); ++tick) {
      path(level(y(tick * step)), Grid);
      text(Left - 6, y(tick * step) + 4,
           tick == 0 ? "0" : fmt::format("{} {}", tick * step / unit->bytes, unit->name), Faint,
           R"(text-anchor="end")");
    }
  }

  static int64_t topOf(const Moment &moment, size_t band) {
    return std::accumulate(moment.bytes.begin(), moment.bytes.begin() + band + 1, int64_t{0});
  }

  /// The highest first, each down to the axis, so that no seam shows between two.
  void drawBands() {
    for (size_t band = bands.size(); band-- > 0;)
      if (series.highest[band] > 0)
        path(steps([&](const Moment &each) { return topOf(each, band); }) +
                 fmt::format("V{}H{}z", Bottom, Left),
             fmt::format(R"(class="band" fill="{}")", bands[band].colour),
             fmt::format(R"(data-kind="{}")", bands[band].key));
    for (size_t band = 0; band < bands.size(); ++band)
      nameBand(band);
  }

  /// Where it has most room, so that colour is not the only cue.
  void nameBand(size_t band) {
    std::string label = bands[band].label();
    size_t count = series.samples.size();
    auto reach = static_cast<size_t>(
        std::ceil((widthOf(label) + 8) / (Right - Left) * static_cast<double>(count)));
    double most = 14;
    std::optional<std::pair<double, double>> best;
    for (size_t first = 0; first + reach <= count; ++first) {
      double top = Top;
      double bottom = Bottom;
      for (const Moment &sample : ArrayRef(series.samples).slice(first, reach)) {
        top = std::max(top, y(topOf(sample, band)));
        bottom = std::min(bottom, y(topOf(sample, band) - sample.bytes[band]));
      }
      auto crosses = [&](const Span &phase) {
        return sampleX(first) < x(phase.begin) && x(phase.begin) < sampleX(first + reach);
      };
      if (bottom - top > most && llvm::none_of(series.phases, crosses)) {
        most = bottom - top + 1;
        best = {(sampleX(first) + sampleX(first + reach)) / 2, (top + bottom) / 2};
      }
    }
    if (best)
      centred(best->first, best->second + 4, label,
              band == 0 ? R"(fill="#fff")" : R"(fill="#000")");
  }

  void drawPhases() {
    for (const Span &phase : series.phases) {
      if (phase.begin > 0)
        path(fmt::format("M{:.1f} {}V{}", x(phase.begin), Top - 22, Bottom), Rule,
             R"(stroke-opacity=".45")");
      // The last may run on into the margin.
      if (double room = x(phase.end) - x(phase.begin); widthOf(phase.name) < room)
        text(x(phase.begin) + (room / 2), Top - 8, phase.name, Ink,
             R"(text-anchor="middle" font-weight="bold")");
      else if (phase.end == series.moments)
        text(x(phase.begin) + 3, Top - 8, phase.name, Ink, R"(font-weight="bold")");
    }
  }

  void drawBlocks() {
    constexpr double Thinnest = 17;
    std::vector<Span> spans;
    for (const Run &run : picture.runs)
      if (x(run.end) - x(run.begin) < Thinnest * static_cast<double>(run.blocks))
        spans.push_back({run.name, run.begin, run.end});
    size_t runs = spans.size();
    for (const Span &block : picture.blocks)
      if (llvm::none_of(ArrayRef(spans).take_front(runs), [&](const Span &run) {
            return run.begin <= block.begin && block.end <= run.end;
          }))
        spans.push_back(block);
    for (const Span &block : spans) {
      double room = x(block.end) - x(block.begin);
      if (room < 2)
        continue;
      path(box(x(block.begin), Bottom + 5, room - 0.8, 18), R"(class="block" fill="#e3e8ed")");
      StringRef name = block.name;
      while (!name.empty() && widthOf(name) + 2 > room)
        name = name.contains('.')            ? name.split('.').second
               : llvm::isDigit(name.front()) ? ""
                                             : name.drop_until(llvm::isDigit);
      if (!name.empty())
        centred(x(block.begin) + (room / 2), Bottom + 18, name, Faint);
    }
  }

  void drawLimits() {
    if (!picture.reserved.empty()) {
      path(steps([&](const Moment &each) { return picture.reserved[each.index]; }), Rule, Dashes);
      if (picture.expectedBytes)
        path(level(y(*picture.expectedBytes)), Rule, Dots);
    }
    if (picture.failure) {
      path(fmt::format("M{:.1f} {}V{}", x(*picture.failure), Top, Bottom), Rule, Solid);
      bool isLeft = x(*picture.failure) > (Left + Right) / 2;
      text(x(*picture.failure) + (isLeft ? -5 : 5), Top + 8, "out of memory", Ink,
           fmt::format(R"(text-anchor="{}" font-weight="bold")", isLeft ? "end" : "start"));
    }
    if (showsCapacity) {
      path(level(y(*capacity)), Rule, Solid);
      text(Left + 4, y(*capacity) - 6, "capacity " + formatBytes(*capacity), Ink,
           R"(font-weight="bold")");
    }
  }

  void drawPeak() {
    size_t sample = series.sampleOf(series.peak.index);
    double atX = (sampleX(sample) + sampleX(sample + 1)) / 2;
    double atY = y(series.peak.total);
    // A peak can be a spike of one pixel, so its stack is drawn wider.
    for (size_t band = bands.size(); band-- > 0;)
      if (double top = y(topOf(series.peak, band)); series.peak.bytes[band] > 0)
        path(box(atX - 2.5, top, 5, Bottom - top), fmt::format(R"(fill="{}")", bands[band].colour));
    out << fmt::format("<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"4\" {} data-peak-bytes=\"{}\"/>\n",
                       atX, atY, Ink, series.peak.total);
    std::string label = "peak " + formatBytes(series.peak.total);
    double width = widthOf(label) + 14;
    double left = atX + width + 10 < Right ? atX + 8 : atX - 8 - width;
    path(box(left, atY - 19, width, 17), R"(class="paper" fill="#fff")", R"(fill-opacity=".85")");
    text(left + (width / 2), atY - 6, label, Ink, R"(text-anchor="middle" font-weight="bold")");
  }

  /// In the order of the stack.
  void drawLegend() {
    constexpr double Start = Right + 16;
    double atY = Top + 14;
    auto entry = [&](StringRef label, int64_t bytes) {
      text(Start + 20, atY, label, Ink, R"(font-size="11")");
      text(Width - 10, atY, formatBytes(bytes), Faint, R"(text-anchor="end" font-size="11")");
      atY += 19;
    };
    auto line = [&](StringRef label, int64_t bytes, StringRef dashes) {
      if (!dashes.empty())
        path(level(atY - 4, Start, Start + 15), Rule, dashes);
      entry(label, bytes);
    };
    if (capacity)
      line(showsCapacity ? "capacity" : "capacity (off scale)", *capacity,
           showsCapacity ? Solid : "");
    if (!picture.reserved.empty()) {
      if (picture.expectedBytes)
        line("with CUDA context", *picture.expectedBytes, Dots);
      line("reserved", picture.reservedBytes, Dashes);
    }
    atY += capacity || !picture.reserved.empty() ? 10 : 0;
    text(Start, atY, "At the peak", Ink, R"(font-weight="bold")");
    atY += 20;
    for (size_t band = bands.size(); band-- > 0;)
      if (series.highest[band] > 0) {
        path(box(Start, atY - 10, 14, 12), fmt::format(R"(fill="{}")", bands[band].colour));
        std::string label = bands[band].label();
        entry(label.starts_with("communication") ? "communication" : label,
              series.peak.bytes[band]);
      }
  }

  static constexpr StringRef Solid = R"(stroke-width="2")";
  static constexpr StringRef Dashes = R"(stroke-dasharray="6 3")";
  static constexpr StringRef Dots = R"(stroke-dasharray="1.5 3")";

  raw_ostream &out;
  const Picture &picture;
  const Series &series;
  ArrayRef<Band> bands;
  std::optional<int64_t> capacity;
  bool showsCapacity;
  /// The bytes at the top of the axis.
  double ceiling;
};

} // namespace

void writeSvg(raw_ostream &out, ArrayRef<Picture> pictures) {
  out << fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
      R"(font-family="Helvetica, Arial, sans-serif" font-size="12" role="img">)"
      "\n<title>{2}</title>\n<style>{3}</style>\n"
      R"(<rect class="paper" fill="#fff" width="{0}" height="{1}"/>)"
      "\n",
      Width, PanelHeight * static_cast<double>(pictures.size()),
      escapeMarkup("Memory over the step. " + pictures.front().peak), Dark);
  for (auto [index, picture] : llvm::enumerate(pictures)) {
    out << fmt::format("<g transform=\"translate(0 {})\">\n",
                       PanelHeight * static_cast<double>(index));
    Panel(out, picture).draw();
    out << "</g>\n";
  }
  out << "</svg>\n";
}

} // namespace willfit
