// `willfit timeline` for a snapshot, through lib/Timeline's picture, page and trace.
#pragma once

#include "Snapshot/Study.h"
#include "Timeline/Picture.h"

namespace willfit::snapshot {

/// Of one GPU.
struct Drawing {
  Drawing(const Study &study, const Findings &findings);

  Picture picture() const;
  /// In Page.cpp.
  void writePageData(llvm::json::OStream &json) const;
  void writeTraceEvents(llvm::json::OStream &json, size_t process) const;

  const Study &study;
  const Findings &findings;
  Series series;
  std::vector<int64_t> reserved;
  /// The annotations that are inside no other.
  std::vector<Span> blocks;
};

/// A row for each event of each GPU.
void writeCsv(raw_ostream &out, const Study &study);

} // namespace willfit::snapshot
