// The answer under `mode = serve`, in the engine's own words.
#pragma once

#include "Report/Report.h"

namespace llvm::json {
class OStream;
} // namespace llvm::json

namespace willfit {

void printServing(raw_ostream &out, const Summary &summary, const ReportStyle &style);
/// The members of the JSON's `serving`.
void writeServing(llvm::json::OStream &json, const Summary &summary);

} // namespace willfit
