#include "Adapt/Adaptation.h"

#include "IR/Structure.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit {

constexpr StringRef AllLinear = "all-linear";

static bool endsWithAny(StringRef path, ArrayRef<std::string> names) {
  return llvm::any_of(names, [&](StringRef name) { return endsWithName(path, name); });
}

const Layer *headLayer(const Module &module) {
  const Operation *head = findHead(module);
  return head ? &module.layers[module.calls[head->call].layer] : nullptr;
}

static bool isAdaptable(const Layer &layer) {
  return isDense(layer) ||
         (!layer.isModel &&
          llvm::is_contained({"Embedding", "Conv1d", "Conv2d", "Conv3d"}, layer.type));
}

/// peft has a table by architecture. This is the first of its entries that the model has.
static std::vector<std::string> defaultTargets(const Module &module) {
  auto has = [&](StringRef name) {
    return llvm::any_of(module.layers, [&](const Layer &layer) {
      return isDense(layer) && endsWithName(layer.path, name);
    });
  };
  // Other families have the same four layers, but only Phi has this one.
  if (has("self_attn.dense") && has("fc1"))
    return {"q_proj", "v_proj", "fc1", "fc2"};
  for (const std::vector<std::string> &names :
       std::vector<std::vector<std::string>>{{"q_proj", "v_proj"},
                                             {"query", "value"},
                                             {"q", "v"},
                                             {"c_attn"},
                                             {"query_key_value"},
                                             {"query_proj", "value_proj"},
                                             {"Wqkv"}})
    if (llvm::all_of(names, has))
      return names;
  return {};
}

/// peft reads the last number in the path, or the one after a name of `layers_pattern`.
static std::optional<int64_t> blockOf(StringRef path, ArrayRef<std::string> lists) {
  SmallVector<StringRef> parts(llvm::split(path, '.'));
  std::optional<int64_t> found;
  for (size_t at = 0; at < parts.size(); ++at)
    if (int64_t number = 0;
        !parts[at].getAsInteger(10, number) &&
        (lists.empty() || (at > 0 && llvm::is_contained(lists, parts[at - 1]))) &&
        (at + 1 < parts.size() || !found))
      found = number;
  return found;
}

static std::string nearestTarget(const Module &module, StringRef name) {
  SpellingCorrector corrector(name);
  for (const Layer &layer : module.layers)
    if (isAdaptable(layer))
      corrector.consider(StringRef(layer.path).substr(layer.path.rfind('.') + 1));
  return std::string(corrector.best());
}

void Adaptation::warnOfNoLayer(const Module &plain, StringRef argument, StringRef name) {
  std::string message =
      fmt::format("`{}` names `{}`, which matches no layer", argument, printable(name));
  // A place gets a code once, so the other names are notes of the first.
  constexpr size_t MostNotes = 8;
  if (!unmatched)
    unmatched = &warnings.report(Diag::UnmatchedName, lora->range, message)
                     .suggest({}, nearestTarget(plain, name));
  else if (unmatched->notes.size() < MostNotes)
    unmatched->note({}, message);
}

void Adaptation::addCaveat(std::string text) {
  if (!llvm::is_contained(caveats, text))
    caveats.push_back(std::move(text));
}

static void reportNoTarget(const Module &module, StringRef name, SourceRange range,
                           Diagnostics &diagnostics) {
  diagnostics
      .report(Diag::EmptySelector, range,
              name.empty() ? "`LoRA` has no default targets for this model"
                           : fmt::format("the LoRA target `{}` matches no layer", name))
      .suggest({}, nearestTarget(module, name))
      .note({},
            "`targets` is `\"all-linear\"`, or a list of the ends of paths that `report --depth "
            "full` shows");
}

static bool hasStackedExperts(const Module &module) {
  return llvm::any_of(module.weights, [&](const Weight &weight) {
    return module.expertsOf(weight) && module.forward.typeOf(weight.value).rank() == 3;
  });
}

constexpr auto HeadNames = std::to_array<StringRef>({"classifier", "score", "qa_outputs"});

/// peft matches these by the path's last characters, so `norm` covers `input_layernorm`.
void Adaptation::planCopies(const Module &plain) {
  for (const Layer &layer : plain.layers) {
    auto isNamed = [&](StringRef name) { return StringRef(layer.path).ends_with(name); };
    if (llvm::none_of(lora->modulesToSave, isNamed) &&
        !(lora->trainsHead && llvm::any_of(HeadNames, isNamed)))
      continue;
    for (WeightId id : plain.weightsUnder(LayerId(&layer - &plain.layers[RootLayer]))) {
      const Weight &weight = plain.weights[id];
      if (StringRef(plain.nameOf(weight)).starts_with(layer.path + "."))
        copied.insert(plain.nameOf(weight));
      else
        untied.insert(layer.path);
    }
  }
  // peft saves every name that a head may have among them.
  for (const std::string &name : lora->modulesToSave)
    if (!(lora->trainsHead && llvm::is_contained(HeadNames, name)) &&
        llvm::none_of(plain.layers,
                      [&](const Layer &each) { return StringRef(each.path).ends_with(name); }))
      warnOfNoLayer(plain, "modules_to_save", name);
}

void Adaptation::planRanks(const Module &plain, Diagnostics &diagnostics) {
  for (const auto &[pattern, rank] : lora->ranks) {
    llvm::Regex regex = pythonRegex("(^|\\.)(" + pattern + ")$");
    if (!regex.isValid()) {
      diagnostics.report(Diag::InvalidSetting, lora->range,
                         fmt::format("cannot read the pattern `{}` in `rank_pattern`", pattern));
      continue;
    }
    // A pruned adapter lists every layer by its path, and a regular expression is slow.
    bool isPlain = pattern.find_first_of("\\()[]{}|^$+?*") == std::string::npos;
    bool isFound = false;
    for (const llvm::StringSet<> *paths : {&adapted, &adaptedWeights})
      for (StringRef path : paths->keys())
        if (isPlain ? endsWithName(path, pattern) : regex.match(path)) {
          ranks.try_emplace(path, rank);
          isFound = true;
        }
    if (!isFound)
      warnOfNoLayer(plain, "rank_pattern", pattern);
  }
}

/// With no name, it is the first embedding to be made.
void Adaptation::planTokens(const Module &plain) {
  for (const auto &[name, count] : lora->trainedTokens) {
    bool isFound = false;
    for (const Weight &weight : plain.weights)
      if (const Layer &layer = plain.layers[weight.owner];
          !layer.isModel && !layer.isUnused && layer.type == "Embedding" &&
          (name.empty() ? !isFound : StringRef(layer.path).ends_with(name))) {
        trainedTokens[layer.path] = count;
        isFound = true;
      }
    if (!isFound)
      doubts.emplace_back(
          "LoRA's `trainable_token_indices` is counted for no layer but an `Embedding`");
  }
}

void Adaptation::planParameter(const Module &plain, StringRef name, Diagnostics &diagnostics) {
  bool isFound = false;
  for (const Weight &weight : plain.weights) {
    int rank = plain.forward.typeOf(weight.value).rank();
    std::string path = plain.nameOf(weight);
    if (!plain.layers[weight.owner].isModel || weight.isBuffer || rank < 2 || rank > 3 ||
        !endsWithName(path, name))
      continue;
    isFound = true;
    adaptedWeights.insert(path);
  }
  if (!isFound)
    diagnostics
        .report(
            Diag::EmptySelector, lora->range,
            fmt::format("`target_parameters` names `{}`, which is no `param` of rank 2 or 3", name))
        .note({}, "a built-in layer is adapted through `target_modules`");
}

void Adaptation::planLora(const Module &plain, Diagnostics &diagnostics) {
  planCopies(plain);
  for (StringRef name : lora->parameters)
    planParameter(plain, name, diagnostics);
  bool hasParameters = !lora->parameters.empty();
  std::vector<std::string> names = lora->targets;
  bool usesDefaults = names.empty() && lora->pattern.empty();
  if (usesDefaults)
    names = defaultTargets(plain);
  // `all-linear` leaves out a language model's head alone, known by transformers' names for it.
  const Layer *head = headLayer(plain);
  if (head && !endsWithAny(head->path, {"lm_head", "embed_out", "decoder", "generator_lm_head",
                                        "vocab_projector"}))
    head = nullptr;
  llvm::Regex regex = pythonRegex("^(" + lora->pattern + ")$");
  if (std::string error; !lora->pattern.empty() && !regex.isValid(error)) {
    diagnostics
        .report(Diag::InvalidSetting, lora->range,
                fmt::format("cannot read the pattern `{}`: {}", lora->pattern, error))
        .note({}, "one string is a regular expression, without look-ahead; names go in a list");
    return;
  }
  llvm::Regex excluded = pythonRegex("^(" + lora->excludedPattern + ")$");
  bool takesAllLinear = lora->pattern == AllLinear || llvm::is_contained(names, AllLinear);
  for (const Layer &layer : plain.layers) {
    bool isTarget =
        (takesAllLinear && isDense(layer) && &layer != head) ||
        (lora->pattern.empty() ? endsWithAny(layer.path, names) : regex.match(layer.path));
    if (!isTarget || !layer.parent || endsWithAny(layer.path, lora->excluded) ||
        (!lora->excludedPattern.empty() && excluded.match(layer.path)) ||
        !(lora->blocks.empty() ||
          llvm::is_contained(lora->blocks, blockOf(layer.path, lora->blockLists))) ||
        copied.contains(layer.path + ".weight") || untied.contains(layer.path))
      continue;
    // A tower may give the usual names to wrappers of its linear layers.
    if (usesDefaults && !isDense(layer))
      continue;
    if (!isAdaptable(layer) || (lora->usesDora && !isDense(layer)))
      diagnostics
          .report(Diag::InvalidSetting, lora->range,
                  fmt::format("the LoRA target `{}` is a `{}`, which cannot be adapted", layer.path,
                              layer.type))
          .note(layer.range,
                "LoRA adapts linear layers, and without DoRA embeddings and convolutions");
    adapted.insert(layer.path);
    if (lora->bias == LoraSettings::Bias::OfTargets)
      trained.insert(layer.path + ".bias");
  }
  for (const Weight &weight : plain.weights)
    if (lora->bias == LoraSettings::Bias::All && weight.name.contains("bias"))
      trained.insert(plain.nameOf(weight));
  if (!hasParameters && hasStackedExperts(plain))
    caveats.emplace_back("Stacked experts are not linear layers, so as in peft they get no "
                         "adapters unless `target_parameters` names them.");
  if (adapted.empty() && (!hasParameters || !names.empty()))
    reportNoTarget(plain, names.empty() ? lora->pattern : names.front(), lora->range, diagnostics);
  planRanks(plain, diagnostics);
  planTokens(plain);
  for (StringRef key : lora->uncounted)
    doubts.push_back(fmt::format("LoRA's `{}` is not counted", printable(key)));
  // peft passes over these in silence.
  for (auto [argument, given] :
       {std::pair{"target_modules", &lora->targets}, {"exclude_modules", &lora->excluded}})
    for (StringRef name : *given)
      if (name != AllLinear && llvm::none_of(plain.layers, [&](const Layer &layer) {
            return endsWithName(layer.path, name) ||
                   (name == lora->excludedPattern && excluded.match(layer.path));
          }))
        warnOfNoLayer(plain, argument, name);
  for (int64_t block : lora->blocks)
    if (llvm::none_of(plain.layers, [&](const Layer &layer) {
          return blockOf(layer.path, lora->blockLists) == block;
        }))
      warnOfNoLayer(plain, "layers_to_transform", std::to_string(block));
}

/// From 0.19, peft takes the names that experts' layers once had for the stacks that replaced them.
void Adaptation::doubtRenamedExperts(const Module &plain) {
  auto isOfExperts = [](StringRef path) {
    return endsWithAny(path, {"gate_proj", "up_proj", "down_proj", "w1", "w2", "w3"});
  };
  if (lora->parameters.empty() && hasStackedExperts(plain) &&
      (llvm::any_of(lora->targets, isOfExperts) || llvm::any_of(adapted.keys(), isOfExperts)))
    doubts.emplace_back("peft from 0.19 may adapt the stacked experts too, which are counted only "
                        "if `target_parameters` names them");
}

Adaptation::Adaptation(const Module &plain, const Settings &settings, Diagnostics &diagnostics)
    : lora(settings.lora ? &*settings.lora : nullptr),
      quantize(settings.quantize ? &*settings.quantize : nullptr),
      isTraining(settings.isTraining()) {
  if (lora)
    planLora(plain, diagnostics);
  // LLaMA-Factory keeps to an older peft.
  if (lora && llvm::is_contained({Trainer::Axolotl, Trainer::Trl}, settings.effectiveTrainer()))
    doubtRenamedExperts(plain);
  if (quantize && quantize->gguf)
    planGguf(plain, settings, diagnostics);
  else if (quantize)
    planQuantization(plain, settings, diagnostics);
}

bool Adaptation::hasAdapter(const Instance &layer) const {
  return lora && !layer.weights.empty() && adapted.contains(layer.path());
}

std::string pathOf(const Instance &owner, StringRef name) {
  return owner.parent ? fmt::format("{}.{}", owner.path(), name) : name.str();
}

bool Adaptation::hasAdapter(const Instance &owner, StringRef weight) const {
  return !adaptedWeights.empty() && adaptedWeights.contains(pathOf(owner, weight));
}

const QuantizeSettings *Adaptation::formatOf(const Instance &layer) const {
  return packed.empty() ? nullptr : packed.lookup(pathOf(layer, "weight"));
}

int64_t Adaptation::rankOf(StringRef path) const {
  auto found = ranks.find(path);
  return found == ranks.end() ? lora->rank : found->second;
}

bool Adaptation::isUntied(const Instance &layer) const {
  return !untied.empty() && untied.contains(layer.path());
}

void Adaptation::addTo(BlockDigests &digests) const {
  int table = 0;
  for (const llvm::StringSet<> *paths : {&adapted, &untied, &adaptedWeights, &trained, &copied}) {
    for (StringRef path : paths->keys())
      digests.add(path, table);
    ++table;
  }
  auto addValues = [&](const auto &values) {
    for (const auto &entry : values)
      digests.add(entry.first(), llvm::hash_combine(table, entry.second));
    ++table;
  };
  addValues(ranks);
  addValues(trainedTokens);
  addValues(packed);
  addValues(unpacked);
  addValues(typesInFile);
}

static bool isNormOrEnd(StringRef path) {
  constexpr auto Names = std::to_array<StringRef>(
      {"norm", "embed_tokens", "embed_in", "word_embeddings", "lm_head", "embed_out"});
  return llvm::any_of(Names, [&](StringRef name) { return path.contains(name); });
}

WeightPlan Adaptation::planFor(const Instance &owner, StringRef name, DType dtype,
                               Role role) const {
  WeightPlan plan;
  if (role != Role::Parameter)
    return plan;
  std::string path = pathOf(owner, name);
  plan.isAdapter = lora && ((name.starts_with(AdapterPrefix) && adapted.contains(owner.path())) ||
                            (StringRef(owner.name).starts_with(AdapterPrefix) &&
                             adapted.contains(owner.parent->path())));
  plan.isAdapter |= name.starts_with(AdapterPrefix) && hasAdapter(owner, name.split('.').second);
  plan.isAdapter |= lora && name == TrainedTokens;
  plan.format = packed.lookup(path);
  plan.ggml = typesInFile.lookup(path);
  plan.formerFormat = unpacked.lookup(path);
  plan.keepsOriginal = copied.contains(path);
  if (lora || plan.format)
    plan.isTrainable =
        plan.isAdapter || plan.keepsOriginal || trained.contains(path) || isUntied(owner);
  bool isUpcast =
      quantize && quantize->upcasts && isTraining && !(quantize->sparesEnds && isNormOrEnd(path));
  // A quantized `Linear` casts its input to the dtype that its weight expands to.
  if (plan.format && owner.kind)
    plan.dtype = plan.format->computeDType;
  else if (plan.isAdapter && lora->dtype != DType::F32)
    plan.dtype = lora->dtype;
  else if ((plan.isAdapter || isUpcast) && isHalf(dtype))
    plan.dtype = DType::F32;
  return plan;
}

} // namespace willfit
