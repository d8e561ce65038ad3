// Reading a model in any format.
#pragma once

#include "Driver/Options.h"
#include "Recipe/ModelOfRecipe.h"
#include "Support/Source.h"

namespace willfit {

struct ModelText {
  std::string text;
  bool isImported = false;
  /// The text is then the recipe's own.
  bool isRecipe = false;
};

/// A model file as it is, or another format as `import` writes it. `model` is a path, or a name
/// on the Hugging Face Hub. `stdinName` stands for the path of `-`. `projector` is the path of a
/// GGUF model's. Throws UsageError.
ModelText readModel(StringRef model, RemoteCode remoteCode, StringRef stdinName = "",
                    StringRef projector = "");

/// The model that a recipe names.
llvm::Expected<recipe::NamedModel> readNamedModel(StringRef model, RemoteCode remoteCode);
/// The same for an editor: nothing is fetched or traced, and the model's file comes from `files`.
llvm::Expected<recipe::NamedModel> readModelAtHand(StringRef model, llvm::vfs::FileSystem &files);

/// A flag's value as code. For `lora`, it may be the path or the name of a saved adapter. Throws
/// UsageError.
std::string settingCode(StringRef name, StringRef value);

/// What diagnostics call the text that a file was imported as.
inline std::string importedName(StringRef path) { return path.str() + ImportedSuffix.str(); }

/// Text with a syntax error stays as it is, to be reported when it is loaded.
std::string formatted(const std::string &text);

} // namespace willfit
