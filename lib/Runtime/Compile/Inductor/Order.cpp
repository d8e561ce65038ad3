// `reorder_for_peak_memory`, from memory.py: the best of four orders, by Inductor's own estimate.
// That estimate counts buffers that stay within a kernel, and knows nothing of reuse.
#include "Runtime/Compile/Inductor/Scheduler.h"

#include <map>
#include <numeric>
#include <queue>
#include <set>

namespace willfit::inductor {
namespace {

/// Groups are numbered here by their place in the first order.
using Order = std::vector<uint32_t>;

class Orderer {
public:
  explicit Orderer(const Scheduler &scheduler)
      : nodes(scheduler.order.size()), blocks(scheduler.lowered.buffers.size()) {
    const Lowered &lowered = scheduler.lowered;
    std::vector<uint32_t> numbers(scheduler.groups.size());
    for (auto [number, index] : llvm::enumerate(scheduler.order))
      numbers[index] = number;
    for (auto [number, index] : llvm::enumerate(scheduler.order)) {
      const Group &group = scheduler.groups[index];
      for (StepId id : group.steps) {
        const Step &step = lowered.steps[id];
        const Buffer &buffer = lowered.buffers[step.result];
        Block &block = blocks[step.result];
        block.isOutput = buffer.isOutput;
        if (buffer.home != Buffer::Home::Version && buffer.home != Buffer::Home::Tuple)
          block.bytes = buffer.bytesOf(countOf(buffer.shape));
        nodes[number].results.push_back(step.result);
        size_t maker = step.form == Step::Form::Item
                           ? numbers[*scheduler.groupOf(step.wholes.front())]
                           : number;
        nodes[maker].bytes += block.bytes;
      }
      for (BufferId id : group.needs) {
        if (std::optional<uint32_t> writer = scheduler.groupOf(id)) {
          link(numbers[*writer], number);
          use(id, number);
        } else if (isFreeable(scheduler.source, lowered.buffers[id])) {
          addInput(id, group, lowered.buffers[id]);
          use(id, number);
        }
        if (BufferId root = lowered.rootOf(id);
            lowered.buffers[id].home == Buffer::Home::Version && lowered.buffers[root].writer)
          use(root, number);
      }
    }
  }

  Order given() const {
    Order order(nodes.size());
    std::iota(order.begin(), order.end(), 0);
    return order;
  }

  std::vector<int64_t> estimate(const Order &order) const {
    std::vector<int64_t> levels;
    IdVector<BufferId, uint32_t> uses(blocks.size());
    int64_t live = inputBytes();
    for (uint32_t number : order) {
      levels.push_back(live += nodes[number].bytes);
      for (BufferId id : nodes[number].reads)
        live -= ++uses[id] == blocks[id].holders() ? blocks[id].bytes : 0;
      for (BufferId id : nodes[number].results)
        live -= blocks[id].holders() == 0 ? blocks[id].bytes : 0;
    }
    return levels;
  }

  /// Least peak memory first: of the nodes that keep under the peak so far, the one that frees
  /// most.
  Order greedy() const {
    IdVector<BufferId, size_t> holders;
    int64_t outputBytes = 0;
    for (const Block &block : blocks) {
      holders.add(block.holders());
      outputBytes += block.isOutput ? block.bytes : 0;
    }
    std::vector<int64_t> freed(nodes.size());
    for (auto [number, node] : llvm::enumerate(nodes)) {
      for (BufferId id : node.reads)
        freed[number] += holders[id] == 1 ? blocks[id].bytes : 0;
      for (BufferId id : node.results)
        freed[number] += holders[id] == 0 ? blocks[id].bytes : 0;
    }
    int64_t live = inputBytes();
    int64_t peak = std::max(live, outputBytes);
    // Ready nodes by their size, of which there are few, and then by what they add.
    std::map<int64_t, std::set<std::pair<int64_t, uint32_t>>> ready;
    auto entry = [&](uint32_t number) {
      return std::pair(nodes[number].bytes - freed[number], number);
    };
    auto offer = [&](uint32_t number) { ready[nodes[number].bytes].insert(entry(number)); };
    auto withdraw = [&](uint32_t number) {
      auto alike = ready.find(nodes[number].bytes);
      if (alike == ready.end() || alike->second.erase(entry(number)) == 0)
        return false;
      if (alike->second.empty())
        ready.erase(alike);
      return true;
    };
    return sortBy(offer, [&] {
      auto best = *ready.begin()->second.begin();
      for (auto alike = ready.begin(); alike != ready.end() && alike->first <= peak - live; ++alike)
        best = std::min(best, *alike->second.begin());
      uint32_t number = best.second;
      withdraw(number);
      peak = std::max(peak, live + nodes[number].bytes);
      live += best.first;
      for (BufferId id : nodes[number].reads) {
        if (--holders[id] != 1)
          continue;
        for (uint32_t user : blocks[id].users) {
          bool isReady = withdraw(user);
          freed[user] += blocks[id].bytes;
          if (isReady)
            offer(user);
        }
      }
      return number;
    });
  }

  /// First the node whose operands were made first.
  Order breadthFirst() const {
    using Entry = std::pair<SmallVector<uint32_t, 4>, uint32_t>;
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> ready;
    std::vector<uint32_t> times(nodes.size());
    uint32_t time = 0;
    return sortBy(
        [&](uint32_t number) {
          Entry entry{{}, number};
          for (uint32_t before : nodes[number].before)
            entry.first.push_back(times[before]);
          std::ranges::sort(entry.first);
          ready.push(std::move(entry));
        },
        [&] {
          uint32_t number = ready.top().second;
          ready.pop();
          times[number] = time++;
          return number;
        });
  }

  /// First the nodes that touch least memory, each after all that it needs.
  Order depthFirst() const {
    std::vector<int64_t> touched;
    for (const Node &node : nodes) {
      touched.push_back(node.bytes);
      for (BufferId id : node.reads)
        touched.back() += blocks[id].bytes;
    }
    auto isLighter = [&](uint32_t a, uint32_t b) {
      return std::pair(touched[a], a) < std::pair(touched[b], b);
    };
    Order roots = given();
    llvm::sort(roots, isLighter);
    return postOrder(roots, nodes.size(), [&](uint32_t number, SmallVector<uint32_t> &before) {
      before.append(nodes[number].before);
      llvm::sort(before, isLighter);
    });
  }

private:
  struct Node {
    int64_t bytes = 0;
    SmallVector<uint32_t, 4> before;
    SmallVector<uint32_t, 4> after;
    SmallVector<BufferId, 4> reads;
    SmallVector<BufferId, 2> results;
  };
  struct Block {
    int64_t bytes = 0;
    SmallVector<uint32_t, 2> users;
    bool isOutput = false;

    size_t holders() const { return users.size() + (isOutput ? 1 : 0); }
  };

  /// Inductor tells saved activations from other inputs by their names.
  static bool isFreeable(const Source &source, const Buffer &input) {
    StringRef name = source[input.node].name;
    return source.graph.purpose == fx::Graph::Purpose::Backward && !name.starts_with("primal") &&
           !name.starts_with("tangent");
  }

  void addInput(BufferId id, const Group &reader, const Buffer &buffer) {
    if (blocks[id].users.empty())
      inputs.push_back(id);
    blocks[id].isOutput = buffer.isOutput;
    for (const Dependency *each : reader.touched)
      if (each->buffer == id)
        blocks[id].bytes = each->bytes;
  }

  void link(uint32_t from, uint32_t to) {
    if (nodes[from].after.empty() || nodes[from].after.back() != to) {
      nodes[from].after.push_back(to);
      nodes[to].before.push_back(from);
    }
  }

  void use(BufferId id, uint32_t number) {
    if (blocks[id].users.empty() || blocks[id].users.back() != number) {
      blocks[id].users.push_back(number);
      nodes[number].reads.push_back(id);
    }
  }

  int64_t inputBytes() const {
    int64_t bytes = 0;
    for (BufferId id : inputs)
      bytes += blocks[id].bytes;
    return bytes;
  }

  /// A topological sort, which offers each node once it is ready.
  Order sortBy(function_ref<void(uint32_t)> offer, function_ref<uint32_t()> take) const {
    std::vector<size_t> waiting;
    for (auto [number, node] : llvm::enumerate(nodes))
      if (waiting.emplace_back(node.before.size()) == 0)
        offer(number);
    Order order;
    while (order.size() < nodes.size())
      for (uint32_t next : nodes[order.emplace_back(take())].after)
        if (--waiting[next] == 0)
          offer(next);
    return order;
  }

  std::vector<Node> nodes;
  IdVector<BufferId, Block> blocks;
  std::vector<BufferId> inputs;
};

} // namespace

std::vector<int64_t> reorderForPeakMemory(Scheduler &scheduler) {
  Orderer orderer(scheduler);
  Order best = orderer.given();
  std::vector<int64_t> least = orderer.estimate(best);
  if (best.empty() || !scheduler.source.options.reordersForPeakMemory)
    return least;
  for (const Order &order : {orderer.greedy(), orderer.breadthFirst(), orderer.depthFirst()}) {
    std::vector<int64_t> levels = orderer.estimate(order);
    if (std::ranges::max(levels) < std::ranges::max(least)) {
      best = order;
      least = std::move(levels);
    }
  }
  for (uint32_t &number : best)
    number = scheduler.order[number];
  scheduler.order = std::move(best);
  return least;
}

} // namespace willfit::inductor
