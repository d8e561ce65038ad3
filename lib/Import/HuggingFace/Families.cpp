#include "Import/HuggingFace/Families.h"

#include "Frontend/Zoo.h"

namespace willfit::huggingface {

std::vector<ModelFamily> allFamilies() {
  std::vector<ModelFamily> families;
  for (const ZooFile &file : zooFiles())
    for (const ZooModel &model : zooModelsIn(file.text))
      if (StringRef formals = model.hyperparameters.ltrim(); formals.consume_front("model_type=\""))
        families.push_back({formals.split('"').first, file.name, model.name});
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
