// What an import tells its reports, as statements for its root.
#pragma once

#include "Import/Names.h"

namespace willfit::huggingface {

struct Remarks {
  void note(StringRef sentence) { statements.push_back("note(" + stringLiteral(sentence) + ")"); }
  /// For what could make the real run larger.
  void doubt(StringRef clause) { statements.push_back("doubt(" + stringLiteral(clause) + ")"); }
  /// Makes the last one hold for transformers alone, and not for a serving engine.
  void unlessServing() { statements.back() = "if not serving { " + statements.back() + " }"; }

  std::vector<std::string> statements;
};

} // namespace willfit::huggingface
