#include "Runtime/Compile/Fx.h"

#include "Support/Text.h"

namespace willfit::fx {

std::string print(const Graph &graph) {
  std::string text;
  for (auto [index, node] : llvm::enumerate(graph.nodes)) {
    text += fmt::format("%{} = {}", index, node.name);
    for (NodeId operand : node.operands)
      text += operand ? fmt::format(" %{}", operand.index) : " -";
    if (!node.attributes.empty())
      text += " " + formatShape(node.attributes);
    if (node.type)
      text += fmt::format(
          " :: {}[{}]", node.type->dtype,
          joinMapped(node.type->shape, [](Size size) { return std::to_string(size.value()); }));
    text += "\n";
  }
  text += "return";
  for (NodeId output : graph.outputs)
    text += fmt::format(" %{}", output.index);
  return text + "\n";
}

} // namespace willfit::fx
