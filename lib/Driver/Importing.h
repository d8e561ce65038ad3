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
  /// If it is not empty, the usual spelling of the argument.
  std::string name = {};
};

/// A model file as it is, or another format as `import` writes it. `argument` is a path, or a
/// name on the Hugging Face Hub or in Ollama. `stdinName` stands for the path of `-`.
/// `namedProjector` replaces a GGUF model's own, and is empty for none. Throws UsageError.
ModelText readModel(StringRef argument, RemoteCode remoteCode, StringRef stdinName = "",
                    const std::optional<std::string> &namedProjector = {});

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
