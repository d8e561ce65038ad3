#include "Eval/Histories.h"

#include "Support/Steps.h"

namespace willfit {

const Operation *Histories::makerOf(ValueId value) {
  for (; indexed < graph.operations.size(); ++indexed) {
    const Operation &operation = graph.operations[indexed];
    for (ValueId result : operation.results)
      makers[result.index] = indexed;
    if (operation.effect != Effect::Overwrite)
      continue;
    ValueId before = operation.operands[0];
    ValueId after = operation.results[0];
    if (operation.isTracked) {
      writes[graph.values[after].storage.index].push_back(after);
    } else {
      ValueId first = originals.lookup(before.index);
      originals[after.index] = first ? first : before;
    }
  }
  auto found = makers.find(value.index);
  return found == makers.end() ? nullptr : &graph.operations[found->second];
}

ValueId Histories::original(ValueId value) {
  makerOf(value);
  ValueId first = originals.lookup(value.index);
  return first ? first : value;
}

bool Histories::isLeaf(ValueId value) {
  value = original(value);
  const Operation *maker = makerOf(value);
  return !derived.contains(value.index) &&
         (!maker || !maker->isTracked || maker->info.has(trait::MakesLeaf));
}

void Histories::derive(ValueId gradient, std::vector<ValueId> roots) {
  derived[gradient.index] = std::move(roots);
}

Histories::Values Histories::behind(ArrayRef<ValueId> roots) {
  Values seen;
  Values storages;
  for (SmallVector<ValueId> pending(roots); !pending.empty();) {
    ValueId value = pending.pop_back_val();
    if (!value)
      continue;
    value = original(value);
    if (!seen.insert(value.index).second)
      continue;
    llvm::append_range(pending, derived.lookup(value.index));
    const Operation *maker = makerOf(value);
    bool isTracked = maker && maker->isTracked;
    if (isTracked)
      llvm::append_range(pending, maker->operands);
    bool isDetached = maker && maker->effect == Effect::Alias && !isTracked;
    if (uint32_t storage = graph.values[value].storage.index;
        !isDetached && storages.insert(storage).second)
      llvm::append_range(pending, writes.lookup(storage));
  }
  // This pays for the backward pass too.
  StepBudget::spend(size_t{4} * seen.size());
  return seen;
}

} // namespace willfit
