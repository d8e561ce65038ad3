// The pages that are made from the tables of diagnostics, built-ins and settings.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

/// The page of a diagnostic's code, a layer or a function. False if there is none.
bool printPage(raw_ostream &out, StringRef topic);
/// The nearest topic that has a page; empty if none is near.
std::string nearestTopic(StringRef topic);
void printDiagnosticList(raw_ostream &out);

/// docs/diagnostics.md.
void printDiagnosticReference(raw_ostream &out);
/// docs/layers.md.
void printLayerReference(raw_ostream &out);
/// docs/settings.md.
void printSettingReference(raw_ostream &out);
/// tools/python/willfit/_keywords.py.
void printPythonKeywords(raw_ostream &out);

} // namespace willfit
