#include "Import/Gguf/TypeTable.h"

#include "Import/Import.h"
#include "Support/Limits.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::gguf {

void TypeTable::add(const std::string &path, size_t block, const GgmlType &type) {
  std::vector<const GgmlType *> &list = types[path];
  bool isInBlocks = StringRef(path).contains('*');
  if (list.empty() && isInBlocks && ++namesInBlocks > MostNamesInBlocks)
    refuse("the tensors of its blocks have more than {} different names", MostNamesInBlocks);
  if (types.size() > limits::DictLength)
    refuse("its tensors have more than {} different names", limits::DictLength);
  list.resize(isInBlocks ? blocks : 1);
  list[block] = &type;
}

std::string TypeTable::code() const {
  auto literal = [](const GgmlType *type) { return type ? stringLiteral(type->name) : "None"; };
  std::vector<std::string> entries;
  for (const auto &[path, list] : types) {
    auto present = llvm::to_vector(llvm::make_filter_range(list, std::identity()));
    bool isUniform = llvm::all_equal(present);
    if (!isUniform || present.front()->name != "f32")
      entries.push_back(fmt::format("{}: {}", stringLiteral(path),
                                    isUniform ? literal(present.front())
                                              : "[" + joinMapped(list, literal) + "]"));
  }
  return "{" + llvm::join(entries, ",\n") + "}";
}

} // namespace willfit::gguf
