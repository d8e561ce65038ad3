// The GGUF files of a repository on the Hub, of which only headers are ever fetched.
//
//   models--ORG--NAME/gguf/lists/REVISION       its commit, and then a line for each file
//   models--ORG--NAME/gguf/headers/COMMIT/FILE
#pragma once

#include "Hub/GgufName.h"

#include <llvm/Support/Error.h>

namespace willfit::hub {

constexpr size_t MostHeaderBytes = size_t{256} << 20;

/// Given the start of a file, the length of its header; or, if the header is not all there, a
/// greater length that it has at least.
using HeaderMeasure = function_ref<size_t(StringRef start)>;

/// An error completes "cannot read NAME from the Hub: ".
class GgufRepository {
public:
  /// From willfit's cache, the Hub, or failing those, the files that other programs have fetched.
  static llvm::Expected<GgufRepository> open(const GgufName &name);
  /// Whether a cache has GGUF files of it, or their list.
  static bool isCached(const GgufName &name);

  /// The path of a file that starts as `parts[0]` does, with the other parts beside it.
  llvm::Expected<std::string> pathOf(ArrayRef<std::string> parts, HeaderMeasure measure) const;

  std::vector<std::string> files;

private:
  explicit GgufRepository(GgufName name) : name(std::move(name)) {}
  bool readList(StringRef lines);
  void listLocalFiles();
  std::string headerFolder() const;
  /// What goes before a file's name in each cache of whole files, and whether `/` becomes `_`.
  std::vector<std::pair<std::string, bool>> wholeFilePrefixes() const;
  llvm::Expected<std::string> fetchHeader(StringRef file, HeaderMeasure measure,
                                          bool isFirst) const;

  GgufName name;
  /// Empty if there is no list.
  std::string commit;
  mutable size_t firstRange = size_t{1} << 20;
};

} // namespace willfit::hub
