#include "Runtime/Compile/Aot/Regions.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/StringSet.h>

#include <set>

namespace willfit::aot {

/// The call of a model that this one is, or is a built-in part of.
static CallId frameOf(const Module &module, CallId call) {
  while (call && !module.layers[module.calls[call].layer].isModel)
    call = module.calls[call].caller;
  return call;
}

static bool isRecurrent(const Module &module, CallId call) {
  const Layer *layer = call ? &module.layers[module.calls[call].layer] : nullptr;
  return layer && !layer->isModel &&
         (layer->type == "RNN" || layer->type == "LSTM" || layer->type == "GRU");
}

/// Dynamo leaves these to eager PyTorch.
static bool breaksGraph(const Module &module, const Operation &operation) {
  static const llvm::StringSet<> SizedByData{"nonzero", "masked_select", "pack_padded_sequence",
                                             "decoding_steps"};
  auto isMask = [&](ValueId index) { return module.forward.typeOf(index).dtype == DType::Bool; };
  return operation.info.has(trait::MakesLeaf | trait::HasSparseGradient) ||
         SizedByData.contains(operation.info.name) ||
         (operation.info.name == "index" &&
          llvm::any_of(llvm::drop_begin(operation.operands), isMask));
}

/// One operation that stands for a library's Python, which Dynamo would trace into.
static bool hidesItsCode(const Operation &operation) {
  static const llvm::StringSet<> StandIns{"lora_linear", "lora_mlp",     "delta_rule_scan",
                                          "write_chunk", "update_state", "liger_experts"};
  return StandIns.contains(operation.info.name);
}

static void doubtIfUnfollowed(Module &module, const Operation &operation) {
  std::string doubt;
  if (hidesItsCode(operation))
    doubt = fmt::format("`{}` is counted as if it were not compiled",
                        module.layers[module.calls[operation.call].layer].type);
  else if (operation.info.name == "grouped_mm" &&
           module.forward.typeOf(operation.results[0]).dtype != DType::BF16)
    doubt = "`grouped_mm` compiles only in bf16, and what takes its place is not followed";
  if (!doubt.empty() && !llvm::is_contained(module.doubts, doubt))
    module.doubts.push_back(doubt);
}

Regions::Regions(Module &module, llvm::BitVector breaks)
    : module(module), graph(module.forward), breaks(std::move(breaks)),
      isTraced(graph.operations.size()), lastReader(graph.values.size()),
      returnedFrom(graph.values.size(), SIZE_MAX), endsIn(graph.values.size()) {
  // Dynamo does not resume a function after the mention of a recurrent layer, or a break in a loop.
  // The models that it goes on to call are compiled one by one.
  llvm::DenseSet<uint32_t> abandoned;
  std::set<std::tuple<uint32_t, uint32_t, uint32_t>> breakingPlaces;
  llvm::BitVector isInterrupted(graph.operations.size() + 1);
  for (size_t index : llvm::make_first_range(module.graphBreaks))
    isInterrupted.set(std::min(index, graph.operations.size()));
  for (auto [index, operation] : llvm::enumerate(graph.operations)) {
    if (operation.effect == Effect::Release || operation.effect == Effect::Overwrite)
      endsIn[operation.operands[0]] = operation.region;
    if (operation.effect >= Effect::Release)
      continue;
    if (operation.region != 0) {
      doubtIfUnfollowed(module, operation);
      CallId frame = frameOf(module, operation.call);
      bool isEager = breaksGraph(module, operation);
      bool isInLoop =
          isEager &&
          !breakingPlaces.emplace(operation.call.index, operation.range.begin, operation.range.end)
               .second;
      if (frame && (isInLoop || isRecurrent(module, operation.call)))
        abandoned.insert(frame.index);
      isEager |= frame && abandoned.contains(frame.index);
      if (isEager)
        module.addCaveat(
            "The compiled graph breaks at recurrent layers, and where a size depends on data.");
      isTraced[index] = !isEager && !hidesItsCode(operation);
      isInterrupted[index] = isInterrupted[index] || !isTraced[index];
    }
    if (operation.info.has(trait::StaysCached))
      cachedCasts[operation.results[0].index] = &operation;
    for (ValueId value : operation.operands)
      if (value && !(isTraced[index] && cachedCast(value)))
        lastReader[value] = index;
  }
  for (const Call &call : module.calls) {
    for (ValueId value : call.outputs)
      if (value)
        returnedFrom[value] = std::min(returnedFrom[value], call.begin);
    if (CallId frame = frameOf(module, call.caller); frame && abandoned.contains(frame.index) &&
                                                     module.layers[call.layer].isModel &&
                                                     call.end < this->breaks.size())
      this->breaks.set(call.begin).set(call.end);
    // Dynamo cannot resume inside a call that it has inlined, so each call around a break is apart.
    if (call.begin < call.end && call.end < isInterrupted.size() &&
        isInterrupted.find_first_in(call.begin, call.end) >= 0)
      this->breaks.set(call.begin).set(call.end);
  }
}

Region Regions::from(size_t begin, size_t limit,
                     const std::map<size_t, CallId> *checkpoints) const {
  Region region{.begin = begin, .end = begin + 1, .isCheckpointed = !checkpoints};
  size_t lastTraced = begin;
  for (; region.end < limit && !breaks[region.end]; ++region.end) {
    const Operation &next = graph.operations[region.end];
    bool isSilent = next.effect == Effect::Release || next.effect == Effect::Probe;
    if (!isSilent && (!isTraced[region.end] || next.region != graph.operations[begin].region))
      break;
    lastTraced = isSilent ? lastTraced : region.end;
  }
  region.end = lastTraced + 1;
  if (checkpoints)
    for (auto next = checkpoints->lower_bound(begin);
         next != checkpoints->end() && next->first < region.end;) {
      const Call &call = module.calls[next->second];
      size_t last = call.end - 1;
      while (last > call.begin && graph.operations[last].effect >= Effect::Release)
        --last;
      // One that holds all of the region, or a break, stays eager.
      if (call.begin == begin && last >= lastTraced) {
        region.isCheckpointed = true;
        break;
      }
      if (last > lastTraced) {
        region.end = call.begin;
        while (!isTraced[region.end - 1])
          --region.end;
        break;
      }
      region.checkpoints.push_back(&call);
      next = checkpoints->lower_bound(call.end);
    }
  findEnds(region);
  return region;
}

void Regions::findEnds(Region &region) const {
  llvm::DenseSet<uint32_t> known;
  llvm::DenseSet<uint32_t> made;
  llvm::DenseSet<uint32_t> viewed;
  for (size_t index = region.begin; index < region.end; ++index) {
    const Operation &operation = graph.operations[index];
    bool ends = operation.effect == Effect::Release || operation.effect == Effect::Overwrite;
    if (ends && !made.contains(operation.operands[0].index))
      region.consumed.push_back(operation.operands[0]);
    if (operation.effect >= Effect::Release)
      continue;
    for (ValueId value : operation.operands) {
      const Operation *cast = value ? cachedCast(value) : nullptr;
      value = cast ? cast->operands[0] : value;
      if (value && known.insert(value.index).second)
        region.inputs.push_back(value);
    }
    if (operation.effect == Effect::View)
      viewed.insert(operation.operands[0].index);
    for (ValueId value : operation.results) {
      known.insert(value.index);
      made.insert(value.index);
      if (lastReader[value] >= region.end || (endsIn[value] == 0 && !cachedCast(value)))
        region.outputs.push_back(value);
    }
    if (operation.effect == Effect::Overwrite && viewed.contains(operation.operands[0].index))
      viewed.insert(operation.results[0].index);
  }
  // The base of a view outlives the region too, but no one can name it.
  llvm::erase_if(region.outputs, [&](ValueId value) {
    return viewed.contains(value.index) && lastReader[value] < region.end &&
           returnedFrom[value] > region.begin && value != module.loss &&
           !llvm::is_contained(module.returnedCaches, value);
  });
}

} // namespace willfit::aot
