// LoRA's forward pass, with the casts and lifetimes of peft's layers.
#include "Eval/LayerTree.h"
#include "Ops/Networks/Multimodal.h"
#include "Ops/Operators.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

using namespace ops;

/// `lora_A` has the base layer's kernel, and `lora_B` one of size 1.
Instance &LayerTree::adapterPart(Instance &layer, StringRef name, Size in, Size out) {
  if (!layer.findChild(name)) {
    bool isConvolution = layer.kind && layer.typeName() != "Linear";
    ArgumentList arguments{
        {in}, {out}, {adaptation->lora->hasAdapterBias && name.ends_with("B"), "bias"}};
    if (isConvolution && name.ends_with("B"))
      arguments.push_back({1, "kernel_size"});
    else if (isConvolution)
      for (StringRef shared : {"kernel_size", "stride", "padding", "dilation", "data_format"})
        arguments.push_back({layer.hyperparameters[shared], shared});
    if (isConvolution && name.ends_with("B"))
      arguments.push_back({layer.hyperparameters["data_format"], "data_format"});
    Instance &part =
        make(*Registry::get().findLayer(isConvolution ? layer.typeName() : "Linear"), arguments);
    part.range = layer.range;
    place(part, layer, name.str());
  }
  return layer.child(name);
}

/// DoRA's correction to the base layer's result.
Tensor LayerTree::decomposed(Instance &layer, Tensor input, const Tensor &result) {
  Instance &down = layer.child("lora_A");
  Instance &up = layer.child("lora_B");
  Tensor base = layer.kind ? layer.weight("weight") : transpose(layer.weight("weight"));
  Tensor magnitude = layer.weight("lora_magnitude_vector");
  if (!magnitude)
    magnitude =
        addWeight(layer, "lora_magnitude_vector", {DType::F32, base.size(0)}, Role::Parameter);
  bool drops = layer.isTraining() && !skipsDropout && adaptation->lora->dropout > 0;
  input = dropout(input, adaptation->lora->dropout, drops);
  Tensor identity = fresh(builder, "eye", {input.dtype(), {base.size(1), base.size(1)}});
  Tensor change = down(identity);
  change = transpose(up(change));
  base = builder.storageOf(base).isQuantized()
             ? Kernel({"dequantize", OpClass::Pointwise, nullptr, trait::ReadsPacked}, base)
                   .make(base.type().like(input.dtype()))
             : to(base, input.dtype());
  Tensor norms = detach(change) * C;
  norms = base + norms;
  norms = detach(norm(norms, 2, 1));
  Tensor scale = view(magnitude / norms, {1, base.size(0)});
  Tensor low = down(input);
  low = up(low);
  Tensor bias = layer.weight("bias");
  Tensor plain = drops ? linear(input, base, {}) : bias ? result - bias : result;
  Tensor first = (scale + C) * plain;
  Tensor second = scale * low;
  second = second * C;
  return first + second;
}

Instance &LayerTree::ownerOf(const Weight &weight) {
  return *llvm::find_if(instances, [&](const Instance &each) { return each.id == weight.owner; });
}

/// For `trainable_token_indices`, peft copies the whole table at each call, and in a tied head too.
Tensor LayerTree::withTrainedTokens(Instance &layer) {
  if (!adaptation || !adaptation->lora || adaptation->lora->trainedTokens.empty())
    return {};
  Tensor table = layer.weight("weight");
  WeightId id = table ? weightIds.lookup(table.operator->()) : WeightId();
  if (!id)
    return {};
  Instance &owner = module.weights[id].owner == layer.id ? layer : ownerOf(module.weights[id]);
  int64_t count = adaptation->trainedTokensOf(owner.path());
  if (count == 0)
    return {};
  if (!owner.weight(TrainedTokens)) {
    TensorType type(table.dtype(), {count, table.size(1)});
    addWeight(owner, TrainedTokens, type, Role::Parameter);
    addWeight(owner, "trainable_tokens_original", type, Role::Buffer);
  }
  Tensor rows = to(owner.weight(TrainedTokens), table.dtype());
  static constexpr Derivative FromRows{saves::input(1), rules::contiguous};
  return Kernel({"index_copy", OpClass::Opaque, &FromRows}, {table, rows}).make(table.type());
}

/// peft trains a copy of a module to save, so a tie to its weight leads to the frozen original.
void LayerTree::retie(Instance &layer) {
  if (adaptation->isUntied(layer))
    layer.weights.clear();
  if (adaptation->lora->keepsTies)
    return;
  for (auto &[name, tied] : layer.weights) {
    WeightId id = weightIds.lookup(tied.operator->());
    if (!id)
      continue;
    const Weight &weight = module.weights[id];
    if (Tensor original = ownerOf(weight).weight(OriginalPrefix.str() + weight.name.str()))
      tied = original;
  }
}

/// With checkpointing, peft and the trainers ask for the gradient of what a model embeds.
void LayerTree::trackEmbedding(const Instance &layer, Tensor &result) {
  bool asks = (adaptation && adaptation->lora) || settings.isReentrant ||
              settings.effectiveTrainer() != Trainer::None;
  if (asks && !isUnlisted && settings.trainer != Trainer::Torchtune &&
      llvm::is_contained({"embed_tokens", "embed_in", "wte", "word_embeddings"},
                         StringRef(layer.name)))
    result = requireGradient(result);
}

/// A layer that is never called, as in a vision tower given no image, has its adapter too.
void LayerTree::addIdleAdapters() {
  if (!adaptation || !adaptation->lora)
    return;
  for (Instance &layer : instances) {
    // A layer inside a model that is never called has been run, but only to find its weights.
    Tensor weight = layer.kind && !layer.isSpeculative ? layer.weight("weight") : Tensor();
    if (!weight || !adaptation->hasAdapter(layer) || layer.findChild("lora_A") ||
        layer.weight("lora_embedding_A"))
      continue;
    llvm::SaveAndRestore at(builder.at.range, layer.range);
    Size inputs = product(ArrayRef(weight.shape()).drop_front());
    int64_t rank = adaptation->rankOf(layer.path());
    addWeight(layer, "lora_A.weight", {DType::F32, {rank, inputs}}, Role::Parameter);
    addWeight(layer, "lora_B.weight", {DType::F32, {weight.size(0), rank}}, Role::Parameter);
    if (adaptation->lora->hasAdapterBias)
      addWeight(layer, "lora_B.bias", {DType::F32, weight.size(0)}, Role::Parameter);
    if (adaptation->lora->usesDora)
      addWeight(layer, "lora_magnitude_vector", {DType::F32, weight.size(0)}, Role::Parameter);
  }
}

/// For `target_parameters`, peft builds the whole change to the weight, and adds it at each call.
Tensor LayerTree::withAdapter(Instance &owner, const Tensor &weight) {
  WeightId id = adaptation ? weightIds.lookup(weight.operator->()) : WeightId();
  if (!id || skipsAdapters || !adaptation->hasAdapter(owner, module.weights[id].name))
    return weight;
  StringRef name = module.weights[id].name;
  auto factor = [&](StringRef side, Size rows, Size columns) {
    std::string factorName = fmt::format("{}{}.{}", AdapterPrefix, side, name);
    if (Tensor found = owner.weight(factorName))
      return found;
    Shape shape(ArrayRef(weight.shape()).drop_back(2));
    shape.append({rows, columns});
    return addWeight(owner, factorName, {DType::F32, shape}, Role::Parameter);
  };
  int64_t rank = adaptation->rankOf(pathOf(owner, name));
  Tensor down = factor("A", weight.size(-2), rank);
  Tensor up = factor("B", rank, weight.size(-1));
  Tensor change = matmul(down, up);
  change = change * operand(builder, 1.0);
  change = to(change, weight.dtype());
  weightChanges.emplace_back(&owner, change);
  return weight + change;
}

void LayerTree::addAdapter(Instance &layer, const Tensor &input, Tensor &result) {
  const LoraSettings &lora = *adaptation->lora;
  Tensor weight = layer.weight("weight");
  int64_t rank = adaptation->rankOf(layer.path());
  DType dtype = result.dtype();
  Tensor change;
  if (layer.typeName() == "Embedding") {
    if (!layer.weight("lora_embedding_A")) {
      addWeight(layer, "lora_embedding_A", {DType::F32, {rank, weight.size(0)}}, Role::Parameter);
      addWeight(layer, "lora_embedding_B", {DType::F32, {weight.size(1), rank}}, Role::Parameter);
    }
    Tensor rows =
        call("embedding", builder, {{input}, {transpose(layer.weight("lora_embedding_A"))}})
            .tensor("");
    change = matmul(rows, transpose(layer.weight("lora_embedding_B")));
    change = change * operand(builder, 1.0);
    result = result + change;
    result = to(result, dtype);
    return;
  }
  if (layer.hyperparameters.has("groups") && layer.hyperparameters.size("groups") != 1)
    fail(Diag::Unsupported, "LoRA on a grouped convolution is not supported");
  Instance &down = adapterPart(layer, "lora_A", weight.size(layer.kind ? 1 : 0), rank);
  Instance &up = adapterPart(layer, "lora_B", rank, weight.size(layer.kind ? 0 : 1));
  // On a quantized layer peft casts the change down before the sum, and leaves casts to autocast.
  const QuantizeSettings *format = adaptation->formatOf(layer);
  bool isQuantized = builder.storageOf(weight).isQuantized();
  if (format && format->format == QuantizeSettings::Format::NF4)
    result = clone(result);
  Tensor cast = input;
  if (!isQuantized || !builder.modes.autocast)
    cast = to(cast, down.weight("weight").dtype());
  if (lora.usesDora) {
    change = decomposed(layer, cast, result);
  } else {
    change = dropout(cast, lora.dropout, layer.isTraining() && !skipsDropout);
    change = down(change);
    change = up(change);
    change = change * operand(builder, 1.0);
  }
  if (isQuantized && !builder.modes.autocast)
    change = to(change, dtype);
  result = result + std::exchange(change, {});
  result = to(result, dtype);
}

} // namespace willfit
