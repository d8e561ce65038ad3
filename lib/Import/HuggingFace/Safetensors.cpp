// A file is the length of its header in eight bytes, that header in JSON, and then the tensors.
#include "Import/HuggingFace/Safetensors.h"

#include "Import/Json.h"

#include <llvm/Support/Endian.h>

#include <set>

namespace willfit::huggingface {

/// Far past any checkpoint, and small enough that sums and casts cannot overflow.
constexpr int64_t MostStoredBytes = int64_t{1} << 50;

static void readHeader(StringRef bytes, std::vector<StoredTensor> &tensors) {
  constexpr uint64_t LongestHeader = 100'000'000;
  uint64_t length = bytes.size() < 8 ? UINT64_MAX : llvm::support::endian::read64le(bytes.data());
  if (length > LongestHeader || length > bytes.size() - 8)
    refuse("its header is cut short or too long");
  llvm::json::Value header = parseJson(bytes.substr(8, length));
  if (!header.getAsObject())
    refuse("its header is not an object");
  for (const auto &[name, value] : *header.getAsObject()) {
    if (name == "__metadata__")
      continue;
    StoredTensor tensor{name.str()};
    std::vector<int64_t> offsets;
    llvm::json::Path::Root root;
    if (llvm::json::ObjectMapper keys(value, root);
        !keys || !keys.map("dtype", tensor.dtype) || !keys.map("data_offsets", offsets) ||
        offsets.size() != 2 || offsets[0] < 0 || offsets[0] > offsets[1] ||
        offsets[1] > MostStoredBytes)
      refuse("an entry of its header has no dtype or no offsets");
    tensor.bytes = offsets[1] - offsets[0];
    tensor.contents = bytes.substr(8 + length + offsets[0], tensor.bytes);
    tensors.push_back(std::move(tensor));
  }
}

/// False if it is absent, as it is from a clone made without Git LFS.
static bool readShard(const Folder &folder, StringRef name, StoredWeights &weights) {
  try {
    std::unique_ptr<llvm::MemoryBuffer> file = folder.open(name);
    if (!file || file->getBuffer().starts_with("version https://git-lfs"))
      return false;
    readHeader(file->getBuffer(), weights.tensors);
    weights.files.push_back(std::move(file));
    return true;
  } catch (const ImportError &error) {
    refuse("`{}`: {}", name, error.message);
  }
}

static bool readIndexed(const Folder &folder, StoredWeights &weights) {
  constexpr StringRef Name = "model.safetensors.index.json";
  std::optional<llvm::json::Object> index;
  try {
    index = folder.readJson(Name);
  } catch (const ImportError &error) {
    refuse("`{}`: {}", Name, error.message);
  }
  if (!index)
    return false;
  const llvm::json::Object *places = index->getObject("weight_map");
  if (!places)
    refuse("`{}` has no `weight_map`", Name);
  std::set<StringRef> shards;
  for (const auto &[name, shard] : *places)
    shards.insert(shard.getAsString().value_or(""));
  if (llvm::all_of(shards, [&](StringRef shard) { return readShard(folder, shard, weights); }))
    return true;
  weights.tensors.clear();
  for (const auto &[name, shard] : *places)
    weights.tensors.push_back({name.str()});
  if (const llvm::json::Object *metadata = index->getObject("metadata"))
    weights.totalBytes = metadata->getInteger("total_size");
  return weights.totalBytes > 0;
}

std::optional<StoredWeights> readStoredWeights(const Folder &folder) {
  StoredWeights weights;
  if (!readShard(folder, "model.safetensors", weights) && !readIndexed(folder, weights))
    return std::nullopt;
  int64_t total = 0;
  for (const StoredTensor &tensor : weights.tensors)
    if (total += tensor.bytes; total > MostStoredBytes)
      refuse("the headers' sizes are too large");
  std::ranges::sort(weights.tensors, {}, &StoredTensor::name);
  return weights;
}

} // namespace willfit::huggingface
