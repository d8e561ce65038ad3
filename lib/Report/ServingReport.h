// The answer under `mode = serve`, in the engine's own words.
#pragma once

#include "Report/Report.h"

namespace llvm::json {
class OStream;
class Value;
} // namespace llvm::json

namespace willfit {

void printServing(raw_ostream &out, const Summary &summary, const ReportStyle &style);
/// The answer of `fit` for one card.
void printServingSolution(raw_ostream &out, const Summary &summary, const ReportStyle &style);
Table engineLogTable(const Deployment &deployment, const ReportStyle &style,
                     bool hasTitles = false);
llvm::json::Value wordsAsJson(ArrayRef<std::string> words);
/// The members of the JSON's `serving`.
void writeServing(llvm::json::OStream &json, const Summary &summary);

} // namespace willfit
