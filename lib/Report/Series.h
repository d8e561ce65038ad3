// Memory by kind at each moment of the step. Moment 0 is the step's start, and each memory event
// is one more, so the axis is order and not time.
#pragma once

#include "Analysis/Analysis.h"

namespace willfit {

/// How a kind of memory is drawn. Kinds that can meet differ in colour and in glyph.
struct Band {
  /// As `kindOf` gives it.
  StringRef key;
  /// Okabe and Ito's colours, which colour-blind readers can tell apart, with grey and violet.
  StringRef colour;
  int terminalColour;
  StringRef glyph;
  StringRef asciiGlyph;

  std::string label() const;
};

constexpr size_t BandCount = 12;
/// From the bottom up, with what lives longest first.
ArrayRef<Band> bands();
size_t bandOf(Role role, bool isTraining);
using BandBytes = std::array<int64_t, BandCount>;

struct Moment {
  size_t index = 0;
  /// Null at the start.
  const MemoryEvent *event = nullptr;
  int64_t total = 0;
  BandBytes bytes{};
};

/// The moments from `begin` up to `end`.
struct Span {
  StringRef name;
  size_t begin = 0;
  size_t end = 0;
};

size_t countMoments(const Analysis &analysis);
void forEachMoment(const Analysis &analysis, function_ref<void(const Moment &)> visit);

struct Series {
  /// Thins the step to at most `mostSamples`, in one pass over its events.
  Series(const Analysis &analysis, size_t mostSamples);
  /// For moments that `add` is then given in turn. It has no phases yet.
  Series(size_t moments, size_t mostSamples);

  void add(const Moment &moment);

  size_t moments;
  /// Each is the highest of an equal share of the moments, so the peak is always among them.
  std::vector<Moment> samples;
  /// The earliest of the highest.
  Moment peak;
  /// The most that each band ever holds.
  BandBytes highest{};
  std::vector<Span> phases;

  size_t sampleOf(size_t moment) const { return moment * samples.size() / moments; }
};

} // namespace willfit
