// The language server. Input frames the messages, Server answers them in the terms of Wire, and
// the rest works in byte offsets and knows nothing of the protocol.
#pragma once

#include "Device/Catalog.h"
#include "Recipe/ModelOfRecipe.h"

#include <cstdio>

namespace willfit::server {

struct Environment {
  std::vector<std::string> importFolders;
  DeviceCatalog devices;
  /// Shown to the user at the start, unless it is empty.
  std::string warning;
  /// The path of a file that holds the text of `zoo:NAME`.
  std::function<std::optional<std::string>(StringRef name)> copyOfZooFile;
  /// The model that a recipe names, if it is local or cached.
  std::function<llvm::Expected<recipe::NamedModel>(StringRef model, llvm::vfs::FileSystem &files)>
      readModel;
  /// The card of a recipe that names none. It may be empty.
  std::string defaultDevice;
  /// Messages are read while files are analysed. Without it, the input alone decides the output.
  bool isConcurrent = false;
};

/// Answers messages until `exit` or the end of the input. True if `shutdown` came before that.
/// With `isLitTest`, lines of `// -----` split the input, and the output is indented.
bool serve(std::FILE *in, raw_ostream &out, bool isLitTest, const Environment &environment);

/// Refuses a request, with a reason for the user.
struct Refusal {
  std::string message;
};

} // namespace willfit::server
