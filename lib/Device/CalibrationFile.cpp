#include "Device/CalibrationFile.h"

#include "Support/Diagnostic.h"
#include "Support/JsonGuards.h"
#include "Support/Units.h"

namespace willfit {

namespace json = llvm::json;

/// Far past any card's, and small enough that no sum or product of them overflows.
static constexpr int64_t MostOverheadBytes = 65536 * MiB;
static constexpr int64_t MostCardBytes = 1024 * MostOverheadBytes;
static constexpr double LargestShare = 1000;
static constexpr size_t DeepestCalibration = 32;

static bool holds(bool condition, json::Path path, llvm::StringLiteral complaint) {
  if (!condition)
    path.report(complaint);
  return condition;
}

// The JSON library finds these two by their arguments' namespace.
static bool fromJSON(const json::Value &value, Calibration::Shares &shares, json::Path path) {
  json::ObjectMapper object(value, path);
  return object && object.map("usual", shares.usual) && object.map("largest", shares.largest) &&
         holds(0 <= shares.usual && shares.usual <= shares.largest &&
                   shares.largest <= LargestShare,
               path, "expected 0 <= usual <= largest <= 1000");
}

static bool fromJSON(const json::Value &value, CalibratedCard &card, json::Path path) {
  json::ObjectMapper object(value, path);
  Calibration &measured = card.measured;
  auto size = [&](llvm::StringLiteral key, int64_t &bytes, int64_t least, int64_t most) {
    return object.map(key, bytes) &&
           holds(least <= bytes && bytes <= most, path.field(key), "no card has such a size");
  };
  std::map<std::string, Calibration::Shares> workspaces;
  if (!object || !object.map("product", card.product) || !object.map("date", card.date) ||
      !object.map("torch", card.torch) || !object.map("torch_file", card.torchFile) ||
      !object.map("driver", card.driver) ||
      !size("total_bytes", card.totalBytes, MiB, MostCardBytes) ||
      !size("driver_bytes", measured.driverBytes, 0,
            std::min(card.totalBytes / 2, MostOverheadBytes)) ||
      !size("context_bytes", measured.contextBytes, MiB, MostOverheadBytes) ||
      !size("blas_workspace_bytes", measured.blasWorkspaceBytes, 0, MostOverheadBytes) ||
      !object.map("workspaces", workspaces))
    return false;
  measured.workspaces.insert(workspaces.begin(), workspaces.end());
  measured.description =
      fmt::format("on {}, with PyTorch {} and driver {}", card.date, card.torch, card.driver);
  card.stored = value;
  StringRef version = card.torch;
  return holds(version.consume_front("2.") && !version.consumeInteger(10, measured.torchMinor) &&
                   measured.torchMinor >= 0,
               path.field("torch"), "expected a release of PyTorch 2");
}

CalibrationFile::CalibrationFile(StringRef text, StringRef fileName) {
  auto damaged = [&](const std::string &how) {
    return Failure{.id = Diag::InvalidSetting,
                   .message =
                       fmt::format("the calibrations in `{}` are damaged ({}); mend or delete "
                                   "the file, or set WILLFIT_CALIBRATION=off",
                                   fileName, how)};
  };
  if (nestsDeeperThan(text, DeepestCalibration))
    throw damaged("it nests too deeply");
  llvm::Expected<json::Value> value = json::parse(text);
  if (!value)
    throw damaged(llvm::toString(value.takeError()));
  avoidIntegerOverflow(*value);
  json::Path::Root root("file");
  json::ObjectMapper object(*value, root);
  int64_t format = 0;
  if (!object || !object.map("format", format))
    throw damaged(llvm::toString(root.getError()));
  if (format > Format)
    fail(Diag::InvalidSetting,
         "the calibrations in `{}` have format {}, from a later willfit, and this one reads {}; "
         "upgrade, or set WILLFIT_CALIBRATION to `off` or to another file",
         fileName, format, Format);
  if (!holds(format == Format, json::Path(root).field("format"), "no such format") ||
      !object.map("cards", cards))
    throw damaged(llvm::toString(root.getError()));
  for (const CalibratedCard &card : cards)
    if (find(card.product) != &card)
      throw damaged(fmt::format("`{}` is there twice", card.product));
}

const CalibratedCard *CalibrationFile::find(StringRef product) const {
  auto found = llvm::find_if(
      cards, [&](const CalibratedCard &card) { return product.equals_insensitive(card.product); });
  return found == cards.end() ? nullptr : &*found;
}

const CalibratedCard &CalibrationFile::put(const json::Value &entry) {
  CalibratedCard card;
  json::Path::Root root("card");
  if (!fromJSON(entry, card, root))
    fail(Diag::InvalidSetting, "what was measured makes no sense ({}), and is not stored",
         llvm::toString(root.getError()));
  remove(card.product);
  return cards.emplace_back(std::move(card));
}

void CalibrationFile::remove(StringRef product) {
  if (const CalibratedCard *card = find(product))
    cards.erase(cards.begin() + (card - cards.data()));
}

void CalibrationFile::print(raw_ostream &out) const {
  json::OStream stream(out, 2);
  stream.object([&] {
    stream.attribute("format", Format);
    stream.attributeArray("cards", [&] {
      for (const CalibratedCard &card : cards)
        stream.value(card.stored);
    });
  });
  out << '\n';
}

} // namespace willfit
