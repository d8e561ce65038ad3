// A scenario's memory over its step, and the files that show it.
#pragma once

#include "Report/Owners.h"
#include "Report/Report.h"
#include "Timeline/Picture.h"

namespace willfit {

struct Timeline {
  Timeline(const Analysis &analysis, const SourceManager &sources);

  const Analysis &analysis;
  const SourceManager &sources;
  Series series;
  IdVector<StorageId, Owner> owners;
  std::optional<DeviceFit> fit;
  /// For each moment. Empty without a device or budget, and on the CPU.
  std::vector<int64_t> reserved;
  /// Which layer is running, at the least depth that splits the step into parts.
  std::vector<Span> blocks;
  std::vector<Run> runs;

  /// Whether an importer wrote the scenario. Its name then means nothing to the reader.
  bool isImported() const;
  /// The model, after the scenario's name if that is the user's.
  std::string title() const;
  /// Null at the start of the step.
  const Operation *operationAt(const Moment &moment) const;
  /// Empty for a range in no file.
  std::string describePlace(SourceRange range) const;
  /// `Fits: 3.99 GiB expected of 23.99 GiB on rtx-4090`. Empty if there is no verdict.
  std::string describeVerdict() const;
  /// The peak's size, phase, operator and layer, as a sentence.
  std::string describePeak() const;
  /// `f32[32, 1000]`, with every size as a number.
  std::string describeType(const Storage &storage) const;
  /// What the picture leaves out or stands for.
  std::vector<std::string> notes() const;
  Picture picture() const;
};

/// `[32, 1000]`.
std::string describeShape(const TensorType &type);

void writePageData(llvm::json::OStream &json, const Timeline &timeline, const Program &program);
void writeTraceEvents(llvm::json::OStream &json, const Timeline &timeline, size_t process);
void writeCsv(raw_ostream &out, ArrayRef<Timeline> timelines);

} // namespace willfit
