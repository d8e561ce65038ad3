// Two caches of one layout: huggingface_hub's, which is never written, and willfit's own.
//
//   models--ORG--NAME/refs/REVISION           holds a commit
//   models--ORG--NAME/snapshots/COMMIT/FILE
#pragma once

#include "Hub/Name.h"

#include <llvm/Support/Error.h>

#include <array>
#include <map>

namespace willfit::hub {

/// A model has one of these. The first that it has is the one that is imported.
constexpr auto ConfigFiles =
    std::to_array<StringRef>({"config.json", "adapter_config.json", "model_index.json"});
constexpr auto QuantizationFiles =
    std::to_array<StringRef>({"quantize_config.json", "hf_quant_config.json"});

/// How the fetcher's reason ends, for a repository that has none of `ConfigFiles`.
constexpr StringRef WithoutConfig = "; name the model that it was made from";

std::string folderIn(StringRef cache, const Name &name);
std::string ownFolder(const Name &name);
/// Empty if there is no such file.
std::string readRef(const llvm::Twine &path);
bool isDueForRefresh(const llvm::Twine &path);
/// Whole or not at all.
llvm::Error replaceFile(const std::string &path, StringRef contents);

struct Snapshot {
  std::string folder;
  /// It is willfit's copy of a branch or a tag, which may have moved since.
  bool isStale = false;
};

std::optional<Snapshot> findSnapshot(const Name &name);

/// Contents by path.
using Files = std::map<std::string, std::string>;

/// Other runs see all of the files or none.
llvm::Error storeSnapshot(const Name &name, StringRef commit, const Files &files);
/// Keeps a stale snapshot in use, so that a dead network does not delay every run.
void postponeRefresh(const Name &name);

} // namespace willfit::hub
