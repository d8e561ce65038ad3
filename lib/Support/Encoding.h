// Text as editors and shells save it.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

/// Whether the bytes begin as UTF-16 or UTF-32 does, with a byte-order mark or without.
bool isWideText(StringRef bytes);

/// Gives valid UTF-8 with no byte-order mark. A byte that is not part of UTF-8 is read as
/// Windows-1252, which has all the letters of Latin-1.
std::string decodeText(StringRef bytes);

/// That of the first line, which is taken for all. LF if there is only one line.
StringRef lineEndingOf(StringRef text);

} // namespace willfit
