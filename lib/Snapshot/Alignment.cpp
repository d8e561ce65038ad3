// A run has allocations that no prediction has, such as workspaces, so the two are paired as `diff`
// pairs lines. A whole edit distance would be quadratic in a step of 100,000 sizes. So at each
// mismatch only a window is solved, and the first half of its path is kept.
#include "Snapshot/Alignment.h"

namespace willfit::snapshot {

static Alignment alignFrom(ArrayRef<int64_t> predicted, ArrayRef<int64_t> recorded, size_t begin,
                           size_t window) {
  Alignment result{.begin = begin, .end = begin};
  size_t &p = result.reached;
  size_t &r = result.end;
  size_t stride = window + 1;
  std::vector<uint16_t> table(stride * stride);
  while (p < predicted.size() && r < recorded.size()) {
    if (predicted[p] == recorded[r]) {
      result.pairs.emplace_back(p++, r++);
      continue;
    }
    const int64_t *wanted = &predicted[p];
    const int64_t *found = &recorded[r];
    size_t rows = std::min(window, predicted.size() - p);
    size_t columns = std::min(window, recorded.size() - r);
    // Each cell is the most that the rest can gain: 3 for a pair, less 1 for passing over a
    // size on one side or both. The constant keeps it positive.
    auto base = static_cast<uint16_t>(2 * window);
    uint16_t *gains = table.data();
    std::fill_n(gains + (rows * stride), columns + 1, base);
    for (size_t row = rows; row-- > 0;) {
      uint16_t *here = gains + (row * stride);
      const uint16_t *below = here + stride;
      here[columns] = base;
      for (size_t column = columns; column-- > 0;) {
        uint16_t skip = below[column] > here[column + 1] ? below[column] : here[column + 1];
        uint16_t both = below[column + 1];
        here[column] = wanted[row] == found[column] ? both + 3 : (both > skip ? both : skip) - 1;
      }
    }
    size_t row = 0;
    size_t column = 0;
    while (row < rows && column < columns && row + column < window) {
      const uint16_t *here = gains + (row * stride) + column;
      bool isPair = wanted[row] == found[column];
      if (isPair)
        result.pairs.emplace_back(p + row, r + column);
      bool takesBoth = isPair || here[stride + 1] > here[0];
      bool takesRow = here[stride] > here[1];
      row += takesBoth || takesRow;
      column += takesBoth || !takesRow;
    }
    p += row;
    r += column;
  }
  return result;
}

int64_t Alignment::score() const {
  auto paired = static_cast<int64_t>(pairs.size());
  return (5 * paired) - static_cast<int64_t>(end - begin + reached);
}

/// Where the step's first sizes are best matched, and of equal places the last.
static std::vector<size_t> likelyStarts(ArrayRef<int64_t> predicted, ArrayRef<int64_t> recorded) {
  constexpr size_t Opening = 32;
  constexpr size_t MostTried = 20'000;
  constexpr size_t MostKept = 8;
  std::vector<std::pair<int64_t, size_t>> scored;
  for (size_t at = recorded.size(); at-- > 0 && scored.size() < MostTried;)
    if (llvm::is_contained(predicted.take_front(3), recorded[at]))
      scored.emplace_back(alignFrom(predicted.take_front(Opening), recorded, at, Opening).score(),
                          at);
  std::vector<size_t> starts;
  // A step that is cut short within its opening scores low, so the last places are tried too.
  for (size_t at : llvm::make_second_range(ArrayRef(scored).take_front(Opening)))
    if (at + Opening > recorded.size())
      starts.push_back(at);
  std::ranges::sort(scored, std::greater());
  llvm::append_range(starts, llvm::make_second_range(ArrayRef(scored).take_front(MostKept)));
  return starts;
}

Alignment findStep(ArrayRef<int64_t> predicted, ArrayRef<int64_t> recorded, ArrayRef<size_t> hints,
                   bool wantsEnd) {
  constexpr size_t Window = 192;
  constexpr size_t MostHints = 3;
  constexpr size_t PastChance = 8;
  hints = hints.take_back(MostHints);
  std::vector<size_t> starts = likelyStarts(predicted, recorded);
  llvm::append_range(starts, hints);
  starts.push_back(0);
  llvm::sort(starts);
  starts.erase(llvm::unique(starts), starts.end());
  std::optional<Alignment> best;
  // Unless nearly all sizes agree, the frames are trusted for the start: like blocks mislead.
  auto rank = [&](const Alignment &each) {
    bool isHinted = hints.empty() ? each.begin == 0 : llvm::is_contained(hints, each.begin);
    bool isAtEnd = wantsEnd && each.end == recorded.size() &&
                   ((isHinted && !hints.empty()) || (each.isConvincing() && each.pairs.size() > 1));
    bool isSure = each.isConvincing() && (2 * each.reached >= predicted.size() ||
                                          (isAtEnd && each.pairs.size() >= PastChance));
    bool isCertain = isSure && each.isClose();
    bool isFramed = isHinted && !hints.empty() && !isCertain;
    return std::tuple(isAtEnd, isCertain, isFramed, isSure, isHinted && !isSure, each.score());
  };
  for (size_t start : starts)
    if (Alignment each = alignFrom(predicted, recorded, start, Window);
        !best || rank(each) >= rank(*best))
      best = std::move(each);
  return std::move(*best);
}

} // namespace willfit::snapshot
