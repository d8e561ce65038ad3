#include "Frontend/Zoo.h"

namespace willfit {

std::vector<ZooModel> zooModelsIn(StringRef text) {
  constexpr StringRef Start = "\nmodel ";
  constexpr StringRef Opening = " {\n";
  constexpr StringRef Closing = "\n}\n";
  std::vector<ZooModel> models;
  for (size_t at = text.find(Start); at != StringRef::npos; at = text.find(Start, at + 1)) {
    size_t opening = text.find(Opening, at);
    size_t closing = text.find(Closing, opening);
    auto [name, formals] = text.slice(at + Start.size(), opening).split('(');
    models.push_back({name, formals.drop_back(formals.empty() ? 0 : 1),
                      text.slice(opening + Opening.size(), closing + 1),
                      text.slice(at + 1, closing + Closing.size())});
  }
  return models;
}

} // namespace willfit
