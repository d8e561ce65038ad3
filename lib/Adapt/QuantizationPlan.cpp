// Which weights `quantize` packs. That is what transformers 5.17's `from_pretrained` leaves packed
// on the scenario's card, which can be less than the checkpoint does.
#include "Adapt/Adaptation.h"

#include "IR/Structure.h"
#include "Support/Text.h"

namespace willfit {

namespace {

using Packing = QuantizeSettings::Format;

/// Of the format's kernels; 0 if every card has them.
int leastCapability(const QuantizeSettings &format) {
  return format.format == Packing::FP8     ? 89
         : format.format == Packing::MXFP4 ? 75
         : format.format == Packing::NVFP4 ? 100
                                           : 0;
}

StringRef kernelsName(const QuantizeSettings &format) {
  return format.format == Packing::FP8     ? "FP8"
         : format.format == Packing::MXFP4 ? "MXFP4"
                                           : "NVFP4";
}

/// The format, with the lists of its layers.
struct Scheme {
  Scheme(const QuantizeSettings &format, ArrayRef<std::string> weights)
      : format(&format), chosen(format.only, weights), skipped(format.skipped, weights) {}

  bool covers(size_t weight) const {
    return (format->only.empty() || chosen.covers(weight)) && !skipped.covers(weight);
  }

  const QuantizeSettings *format;
  LayerList chosen;
  LayerList skipped;
};

} // namespace

bool Adaptation::isUnpacked(const QuantizeSettings &format, const Settings &settings) {
  int least = leastCapability(format);
  // An engine has kernels that read each format packed, on older cards too.
  if (least == 0 || format.dequantizes || settings.isEnginePass)
    return false;
  StringRef name = kernelsName(format);
  int capability = settings.device ? settings.device->capability : 0;
  bool lacksKernels = capability > 0 && capability < least;
  std::string need = fmt::format("compute capability {}.{}", least / 10, least % 10);
  if (settings.isTraining()) {
    addCaveat(fmt::format("{} weights cannot be trained through, so they count unpacked, as "
                          "transformers loads them with `dequantize=True`.",
                          name));
    return true;
  }
  // Nothing in transformers unpacks this one.
  if (lacksKernels && format.format == Packing::NVFP4) {
    doubts.push_back(fmt::format("NVFP4's kernels need {}", need));
    return false;
  }
  if (lacksKernels) {
    addCaveat(fmt::format(
        "The weights count unpacked, as transformers loads {} on a card below {}.", name, need));
    return true;
  }
  addCaveat(fmt::format("{}'s kernels are assumed to be installed{}.{}", name,
                        capability > 0 ? "" : ", on a card of " + need + " or more",
                        format.format == Packing::NVFP4
                            ? ""
                            : " Otherwise the weights are unpacked, as `--quantize None` counts."));
  return false;
}

void Adaptation::planQuantization(const Module &plain, const Settings &settings,
                                  Diagnostics &diagnostics) {
  std::vector<std::string> names;
  for (const Weight &weight : plain.weights)
    names.push_back(plain.nameOf(weight));
  std::vector<Scheme> schemes;
  try {
    schemes.emplace_back(*quantize, names);
    for (const QuantizeSettings &other : quantize->others)
      schemes.emplace_back(other, names);
  } catch (const Failure &failure) {
    diagnostics.report(failure.id, quantize->range, failure.message);
    return;
  }
  const Layer *head = headLayer(plain);
  bool hasExperts =
      llvm::any_of(plain.layers, [](const Layer &layer) { return layer.experts > 0; });
  bool hasCandidates = false;
  for (auto [index, weight] : llvm::enumerate(plain.weights)) {
    const Layer &owner = plain.layers[weight.owner];
    int rank = plain.forward.typeOf(weight.value).rank();
    bool isExpert = plain.expertsOf(weight) != nullptr;
    bool isStack = isExpert && rank == 3;
    if (weight.isBuffer || !(isStack || (isDense(owner) && rank == 2)) ||
        copied.contains(names[index]))
      continue;
    auto scheme = llvm::find_if(schemes, [&, at = index](const Scheme &each) {
      // Models that ship in MXFP4 keep all but their experts whole.
      bool isForExperts = hasExperts && each.format->format == Packing::MXFP4 &&
                          each.format->only.empty() && !each.format->dequantizes;
      return each.covers(at) && (&owner != head || each.format->packsHead) &&
             (isExpert || !isForExperts);
    });
    if (scheme == schemes.end())
      continue;
    hasCandidates = true;
    const QuantizeSettings &format = *scheme->format;
    if (weight.isKeptInF32)
      continue;
    if (format.dequantizes) {
      if (!isStack)
        unpacked[names[index]] = &format;
      addCaveat("The weights count unpacked, as `dequantize` leaves them.");
    } else if (isStack && !format.packsExperts) {
      addCaveat("Stacked experts are not linear layers, so as in transformers this format leaves "
                "them whole. `experts=True` counts them packed.");
    } else if (owner.isModel && !isStack && !format.packsConv1D()) {
      addCaveat("As in transformers, this format leaves `Conv1D` layers whole.");
    } else {
      packed[names[index]] = &format;
    }
  }
  if (!hasCandidates && schemes.size() == 1 && quantize->only.empty() && !quantize->dequantizes)
    diagnostics.report(
        Diag::EmptySelector, quantize->range,
        "there is nothing to quantize: no linear layer but the head and those skipped");
  std::vector<StringRef> idle;
  for (const Scheme &scheme : schemes)
    for (const LayerList *list : {&scheme.chosen, &scheme.skipped})
      llvm::append_range(idle, list->unmatched);
  // A tied head has no weight of its own to match.
  llvm::erase_if(idle, [&](StringRef name) { return head && endsWithName(head->path, name); });
  if (!idle.empty())
    addCaveat(fmt::format("In `quantize`, `{}`{} no layer.", printable(idle.front()),
                          idle.size() == 1 ? " matches"
                                           : fmt::format(" and {} more match", idle.size() - 1)));
  // One loader reads the whole checkpoint, so what it cannot do for one format it does for none.
  size_t earlierCaveats = caveats.size();
  for (const Scheme &scheme : packed.empty() ? ArrayRef<Scheme>() : ArrayRef(schemes))
    if (isUnpacked(*scheme.format, settings)) {
      caveats.erase(caveats.begin() + static_cast<ptrdiff_t>(earlierCaveats), caveats.end() - 1);
      packed.clear();
      return;
    }
}

} // namespace willfit
