// The file in which `willfit calibrate` keeps what it measured. docs/measure.md has its format.
#pragma once

#include "Device/Calibration.h"

#include <llvm/Support/JSON.h>

namespace willfit {

struct CalibratedCard {
  /// As nvidia-smi prints it.
  std::string product;
  std::string date;
  std::string torch;
  /// The file of that PyTorch which states its version.
  std::string torchFile;
  std::string driver;
  int64_t totalBytes = 0;
  Calibration measured;
  /// As it was read, with any keys that a later release has added.
  llvm::json::Value stored = nullptr;
};

/// Its functions fail, with a message for the user, by throwing Failure.
class CalibrationFile {
public:
  static constexpr int64_t Format = 1;

  CalibrationFile() = default;
  CalibrationFile(StringRef text, StringRef fileName);

  ArrayRef<CalibratedCard> all() const { return cards; }
  /// Null if it has none of that product.
  const CalibratedCard *find(StringRef product) const;
  /// Replaces any other of its product.
  const CalibratedCard &put(const llvm::json::Value &entry);
  void remove(StringRef product);
  void print(raw_ostream &out) const;

private:
  std::vector<CalibratedCard> cards;
};

} // namespace willfit
