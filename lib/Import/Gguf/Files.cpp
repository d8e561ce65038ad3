#include "Import/Gguf/Files.h"

#include "Support/Text.h"

#include <llvm/ADT/StringSet.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/VirtualFileSystem.h>

namespace willfit::gguf {

static Header readWholeHeader(StringRef bytes) {
  std::variant<Header, Truncated> read = readHeader(bytes);
  if (const auto *truncated = std::get_if<Truncated>(&read))
    refuse("it is cut short: it ends after {} bytes, and its header alone takes {} or more",
           bytes.size(), truncated->leastBytes);
  return std::get<Header>(std::move(read));
}

static Header readHeaderAt(const ForeignFile &file, StringRef path, StringRef role) try {
  if (!file.files)
    refuse("no other file can be read here");
  // A pipe or a device would be read for ever.
  if (auto status = file.files->status(path); !status || !status->isRegularFile())
    refuse("{}", status ? "it is not a file" : "it is missing");
  auto mapped = file.files->getBufferForFile(path, -1, /*RequiresNullTerminator=*/false);
  if (!mapped)
    refuse("{}", mapped.getError().message());
  return readWholeHeader((*mapped)->getBuffer());
} catch (const ImportError &error) {
  refuse("its {} `{}` is needed, but {}", role, printable(validUtf8(path)), error.message);
}

static Header joinParts(const ForeignFile &file, int64_t count) {
  std::vector<std::string> paths = partPaths(file.path);
  if (std::cmp_not_equal(paths.size(), count))
    refuse("it is one of {0} parts, and the others are found by its name, which must end like "
           "`-00001-of-{0:05}.gguf`",
           count);
  Header whole;
  llvm::StringSet<> names;
  for (auto [index, path] : llvm::enumerate(paths)) {
    Header part = readHeaderAt(file, path, "part");
    if (part.partCount() != count || part.integer("split.no") != index)
      refuse("`{}` is not part {} of {}, as its name says", printable(validUtf8(path)), index + 1,
             count);
    for (StoredTensor &tensor : part.tensors) {
      if (!names.insert(tensor.name).second)
        refuse("two of its parts have the tensor `{}`", printable(tensor.name));
      whole.tensors.push_back(std::move(tensor));
    }
    if (whole.tensors.size() > MostTensors)
      refuse("its parts have more than {} tensors", MostTensors);
    if (index == 0)
      whole.keys = std::move(part.keys);
  }
  if (auto stated = whole.integer("split.tensors.count");
      stated && std::cmp_not_equal(*stated, whole.tensors.size()))
    refuse("its parts have {} tensors, but the first says {}; are they all of one model?",
           whole.tensors.size(), *stated);
  return whole;
}

Header readModelHeader(const ForeignFile &file) {
  Header header = readWholeHeader(file.bytes);
  if (header.partCount() > 1)
    header = joinParts(file, header.partCount());
  switch (header.kind()) {
  case Kind::Projector:
    refuse("it is a multimodal projector; name the language model, and give this as its `mmproj`");
  case Kind::Adapter:
    refuse("it is an adapter or a control vector; name the model that it is for");
  case Kind::Imatrix:
    refuse("it is an importance matrix, an input of llama-quantize; name the model itself");
  case Kind::Vocabulary:
    refuse("it has no tensors, so it is a vocabulary at most; name the model itself");
  case Kind::Model:
    break;
  }
  return header;
}

Header readProjectorHeader(const ForeignFile &file) {
  Header header = readHeaderAt(file, file.projector, "projector");
  if (header.kind() != Kind::Projector)
    refuse("`{}` is not a projector", printable(validUtf8(file.projector)));
  return header;
}

} // namespace willfit::gguf
