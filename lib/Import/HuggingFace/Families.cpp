#include "Import/HuggingFace/Families.h"

#include "Frontend/Zoo.h"

namespace willfit::huggingface {

std::vector<ModelFamily> allFamilies() {
  constexpr StringRef Key = "model_type=\"";
  std::vector<ModelFamily> families;
  for (const ZooFile &file : zooFiles())
    for (size_t at = file.text.find(Key); at != StringRef::npos; at = file.text.find(Key, at + 1)) {
      StringRef head = file.text.take_front(at).rtrim();
      head = head.substr(head.rfind('\n') + 1);
      if (head.consume_front("model ") && head.consume_back("(") && !head.contains('('))
        families.push_back({file.text.substr(at + Key.size()).split('"').first, file.name, head});
    }
  return families;
}

Entries entriesOf(const Object &value) {
  Entries entries;
  const Dict *dict = value.shared<Dict>();
  for (size_t i = 0; dict && i < dict->items.size(); i += 2)
    entries.emplace_back(dict->items[i].string("a name"), dict->items[i + 1]);
  return entries;
}

} // namespace willfit::huggingface
