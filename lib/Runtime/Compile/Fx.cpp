#include "Runtime/Compile/Fx.h"

namespace willfit::fx {

std::string print(const Graph &graph) {
  std::string text;
  for (auto [index, node] : llvm::enumerate(graph.nodes)) {
    text += fmt::format("%{} = {}", index, node.name);
    for (NodeId operand : node.operands)
      text += operand ? fmt::format(" %{}", operand.index) : " -";
    if (!node.attributes.empty())
      text += " " + formatShape(node.attributes);
    text += node.type ? fmt::format(" : {}\n", node.type->str()) : "\n";
  }
  text += "return";
  for (NodeId output : graph.outputs)
    text += fmt::format(" %{}", output.index);
  return text + "\n";
}

} // namespace willfit::fx
