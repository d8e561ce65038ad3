#include "Runtime/Compile/Aot/MaxFlow.h"

#include <boost/graph/boykov_kolmogorov_max_flow.hpp>
#include <boost/graph/compressed_sparse_row_graph.hpp>

#include <numeric>

namespace willfit::aot {

std::vector<bool> minimumCut(size_t vertices, ArrayRef<FlowEdge> edges) {
  using Network =
      boost::compressed_sparse_row_graph<boost::directedS, boost::no_property, boost::no_property,
                                         boost::no_property, uint32_t, uint32_t>;
  using Arc = Network::edge_descriptor;
  // Each edge is two arcs, and the network wants them sorted by where they start.
  std::vector<uint32_t> next(vertices + 1);
  for (const FlowEdge &edge : edges) {
    ++next[edge.from + 1];
    ++next[edge.to + 1];
  }
  std::partial_sum(next.begin(), next.end(), next.begin());
  std::vector<std::pair<uint32_t, uint32_t>> ends(2 * edges.size());
  std::vector<double> capacities(ends.size());
  std::vector<double> residuals(ends.size());
  std::vector<Arc> reverses(ends.size());
  for (const FlowEdge &edge : edges) {
    uint32_t along = next[edge.from]++;
    uint32_t against = next[edge.to]++;
    ends[along] = {edge.from, edge.to};
    ends[against] = {edge.to, edge.from};
    capacities[along] = edge.capacity;
    reverses[along] = Arc(edge.to, against);
    reverses[against] = Arc(edge.from, along);
  }
  Network network(boost::edges_are_sorted, ends.begin(), ends.end(), vertices);
  auto byArc = [&](auto &values) {
    return boost::make_iterator_property_map(values.data(), get(boost::edge_index, network));
  };
  boost::boykov_kolmogorov_max_flow(network, byArc(capacities), byArc(residuals), byArc(reverses),
                                    get(boost::vertex_index, network), FlowSource, FlowSink);

  std::vector<bool> reachesSink(vertices);
  reachesSink[FlowSink] = true;
  for (std::vector<uint32_t> pending{FlowSink}; !pending.empty();) {
    uint32_t vertex = pending.back();
    pending.pop_back();
    for (uint32_t arc = vertex == 0 ? 0 : next[vertex - 1]; arc < next[vertex]; ++arc)
      if (uint32_t other = ends[arc].second;
          !reachesSink[other] && residuals[reverses[arc].idx] > 0) {
        reachesSink[other] = true;
        pending.push_back(other);
      }
  }
  return reachesSink;
}

} // namespace willfit::aot
