#include "Report/Comparison.h"

#include "Report/Owners.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/Support/MathExtras.h>

#include <cmath>

namespace willfit {

static constexpr int64_t Billion = 1'000'000'000;

std::optional<GrowthLimit> GrowthLimit::parse(StringRef text) {
  StringRef number = text.trim();
  if (number.consume_back("%")) {
    double percent = 0;
    if (number.trim().getAsDouble(percent) || !std::isfinite(percent) || percent < 0 ||
        percent > Billion)
      return std::nullopt;
    return GrowthLimit{text.str(), std::llround(percent / 100 * Billion), true};
  }
  std::optional<int64_t> bytes = parseBytes(number);
  // A bare `5` could mean either.
  if (!bytes || (number != "0" && !number.ends_with_insensitive("b")))
    return std::nullopt;
  return GrowthLimit{text.str(), *bytes};
}

bool GrowthLimit::isExceededBy(Figures figures) const {
  return isShare ? __int128{figures.change()} * Billion > __int128{figures.front()} * amount
                 : figures.change() > amount;
}

static void addSaturating(int64_t &total, int64_t amount) {
  if (llvm::AddOverflow(total, amount, total))
    total = INT64_MAX;
}

Comparison::Comparison(const Analysis &a, const Analysis &b, size_t depth) : analyses{&a, &b} {
  llvm::MapVector<StringRef, LayerChange> rows;
  for (size_t side : {0, 1}) {
    const Analysis &analysis = *analyses[side];
    const Module &module = analysis.module();
    const Graph &graph = analysis.worst().graph();
    auto rowOf = [&](LayerId layer) -> LayerChange & {
      SmallVector<LayerId, 8> path = pathTo(module, layer);
      path.truncate(std::min(depth, path.size()));
      LayerChange &row = rows[!layer         ? StringRef("(outside the model)")
                              : path.empty() ? StringRef("(the model itself)")
                                             : StringRef(module.layers[path.back()].path)];
      row.exists[side] = true;
      return row;
    };
    rowOf(LayerId());
    for (size_t layer = 0; layer < module.layers.size(); ++layer)
      rowOf(LayerId(layer));
    fits[side] = judge(analysis);
    peak[side] = analysis.worst().memory.peakBytes;
    for (const Weight &weight : module.weights) {
      int64_t elements = weight.isBuffer ? 0 : module.forward.typeOf(weight.value).numel().value();
      addSaturating(parameters[side], elements);
      addSaturating(rowOf(weight.owner).parameters[side], elements);
    }
    for (StorageId id : analysis.worst().memory.liveAfterForward)
      if (const Storage &storage = graph.storages[id]; storage.savedBy)
        rowOf(layerOf(module, storage.savedBy)).savedBytes[side] += storage.bytes.value();
    IdVector<StorageId, Owner> owners = findOwners(analysis);
    for (StorageId id : analysis.worst().memory.liveAtPeak) {
      const Storage &storage = graph.storages[id];
      byBand[bandOf(storage.role, analysis.settings.isTraining())][side] += storage.bytes.value();
      rowOf(owners[id].layer).peakBytes[side] += storage.bytes.value();
    }
  }
  for (auto &[name, row] : rows) {
    row.name = name.str();
    layers.push_back(std::move(row));
  }
  llvm::stable_sort(layers, [](const LayerChange &left, const LayerChange &right) {
    return std::abs(left.peakBytes.change()) > std::abs(right.peakBytes.change());
  });
}

} // namespace willfit
