// A syntax tree as bytes, which read back far sooner than its text parses. The build packs the zoo.
// The bytes are trusted, and mean something only to the program that was built with them.
#pragma once

#include "Syntax/Ast.h"

namespace willfit {

std::string packSyntax(const ast::File &file);

/// The parts of a model that are still packed.
struct PackedModel {
  StringRef hyperparameters;
  StringRef body;
  bool beginsWithInput = false;

  /// `model` is its statement in `file`.
  void unpackHyperparameters(ast::Stmt &model, ast::File &file) const;
  void unpackBody(ast::Stmt &model, ast::File &file) const;
};

/// `source` has the text that was parsed, and `bytes` must outlive the tree. Given `models`, each
/// model at the top of the file is only declared, and the rest of it is added there.
std::unique_ptr<ast::File> unpackSyntax(StringRef bytes, const SourceFile &source,
                                        std::vector<PackedModel> *models = nullptr);

} // namespace willfit
