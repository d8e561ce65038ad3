#include "Import/Keras/Layers.h"

#include "Frontend/Zoo.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSwitch.h>

#include <map>

namespace willfit::keras {

bool ZooLayer::takes(StringRef hyperparameter) const {
  return llvm::any_of(hyperparameters, [&](Formal each) { return each.name == hyperparameter; });
}

static std::vector<ZooLayer> scanZoo() {
  std::vector<ZooLayer> layers;
  for (const ZooFile &file : zooFiles()) {
    if (!file.name.starts_with("keras"))
      continue;
    for (const ZooModel &model : zooModelsIn(file.text)) {
      ZooLayer &layer =
          layers.emplace_back(file.name, model.name, parseFormals(model.hyperparameters));
      for (StringRef line : llvm::split(model.body, '\n')) {
        if (line.consume_front("  input "))
          layer.inputs.append(parseFormals(line));
        layer.hasWeights |= isOneOf(line.ltrim().split(' ').first, "param buffer layer");
      }
    }
  }
  return layers;
}

ArrayRef<ZooLayer> zooLayers() {
  static const std::vector<ZooLayer> Layers = scanZoo();
  return Layers;
}

const ZooLayer *findZooLayer(StringRef className) {
  constexpr StringRef Augmentations =
      "AugMix AutoContrast Equalization RandAugment RandomBrightness RandomColorDegeneration "
      "RandomColorJitter RandomContrast RandomElasticTransform RandomErasing RandomFlip "
      "RandomGaussianBlur RandomGrayscale RandomHue RandomInvert RandomPerspective "
      "RandomPosterization RandomRotation RandomSaturation RandomSharpness RandomShear "
      "RandomTranslation RandomZoom Solarization";
  if (className == "Augmentation")
    return nullptr;
  if (isOneOf(className, Augmentations))
    className = "Augmentation";
  else if (isOneOf(className, "BatchNormalizationV1 BatchNormalizationV2 SyncBatchNormalization"))
    className = "BatchNormalization";
  else if (className == "GroupQueryAttention")
    className = "GroupedQueryAttention";
  else if (className == "RandomCrop")
    className = "CenterCrop";
  const auto *found =
      llvm::find_if(zooLayers(), [&](const ZooLayer &layer) { return layer.name == className; });
  return found == zooLayers().end() ? nullptr : found;
}

namespace {

/// Whether a setting changes no shape and no weight. Any other that the zoo's model lacks makes the
/// layer a placeholder; that also tells Keras's classes from a user's of the same name.
bool isImmaterial(StringRef key, const json::Value &value) {
  constexpr StringRef Keys =
      "name trainable dtype autocast seed batch_input_shape input_shape input_dim input_length "
      "mask_zero momentum epsilon synchronized fused renorm_momentum renorm_clipping "
      "unit_forget_bias implementation unroll use_cudnn zero_output_for_mask query_shape key_shape "
      "value_shape causal flash_attention lora_alpha power_iterations invert crop_to_aspect_ratio "
      "pad_to_aspect_ratio fill_mode fill_value antialias bounding_box_format reverse_dtype "
      "num_constants stateful";
  return isOneOf(key, Keys) || key.ends_with("_initializer") || key.ends_with("_regularizer") ||
         key.ends_with("_constraint") || value.getAsNull() || value == false ||
         key == "quantization_config" || // the policy has the mode too
         (key == "groups" && value == 1) || (key == "data_format" && value == "channels_last");
}

class ConstructorWriter {
public:
  ConstructorWriter(const Spec &layer, const ZooLayer &type, LayerContext &context)
      : layer(layer), type(type), context(context) {}

  std::string write() {
    if (type.name == "Augmentation")
      return "Augmentation()";
    deriveArguments();
    for (auto [key, value] : sortedEntries(*layer.config))
      if (!type.takes(key) && !isOneOf(key, consumed) && !isImmaterial(key, *value))
        giveUp(fmt::format("with the setting {}", quoted(key)));
    std::vector<std::string> arguments;
    for (auto [name, fallback] : type.hyperparameters) {
      std::optional<std::string> value = argument(name, fallback);
      if (!value && fallback.empty())
        refuse("its layer {}, a `{}`, has no `{}`", quoted(layer.name), type.name, name);
      // The zoo says `tanh` where the file must say `F.tanh`, in case a layer has that name.
      if (!value || *value == fallback || *value == "F." + fallback.str())
        continue;
      arguments.push_back(fallback.empty() ? *value : name.str() + "=" + *value);
    }
    return fmt::format("{}({})", type.name, llvm::join(arguments, ", "));
  }

private:
  [[noreturn]] void giveUp(const std::string &how) const {
    throw Untranslated{layer.className.str(), "is not translated " + how};
  }

  std::optional<std::string> argument(StringRef name, StringRef fallback) {
    if (auto found = derived.find(name); found != derived.end())
      return found->second;
    const json::Value *value = layer.config->get(name);
    if (!value || (value->getAsNull() && fallback.empty()))
      return std::nullopt;
    if (name.ends_with("activation"))
      return activation(*value);
    if (isOneOf(name, "layer backward_layer cell"))
      return context.wrapped(Spec(*value));
    std::optional<std::string> text = literal(*value);
    if (!text)
      giveUp(fmt::format("with such a value of `{}`", name));
    checkWord(name, *value);
    bool isList =
        fallback.starts_with("[") || isOneOf(name, "axes attention_axes shared_axes output_shape");
    return isList && value->getAsInteger() ? "[" + *text + "]" : *text;
  }

  /// The zoo tests for one word and takes any other for the last.
  void checkWord(StringRef name, const json::Value &value) const {
    StringRef words = llvm::StringSwitch<StringRef>(name)
                          .Case("data_format", "channels_last channels_first")
                          .Case("merge_mode", "concat sum ave mul")
                          .Case("score_mode", "dot concat")
                          .Case("output_mode", "one_hot multi_hot count")
                          .Default("");
    if (!words.empty() && !isOneOf(value.getAsString().value_or(""), words) &&
        !(name == "merge_mode" && value.getAsNull()))
      refuse("its layer {} has an unknown `{}`", quoted(layer.name), name);
  }

  std::string activation(const json::Value &value) {
    StringRef name = value.getAsString().value_or("linear");
    if (const json::Object *object = value.getAsObject()) {
      if (object->getObject("config") && object->getString("class_name") != "__lambda__")
        return context.wrapped(Spec(value));
      name = object->getString("config").value_or("lambda");
    }
    if (isOneOf(name, "relu relu6 elu selu celu gelu glu silu mish softplus softsign tanh sigmoid"))
      return "F." + name.str();
    StringRef known = llvm::StringSwitch<StringRef>(name)
                          .Case("linear", "None")
                          .Cases({"softmax", "softmax_v2"}, "nn.Softmax(-1)")
                          .Cases({"log_softmax", "log_softmax_v2"}, "nn.LogSoftmax(-1)")
                          .Case("leaky_relu", "nn.LeakyReLU(0.2)")
                          .Case("swish", "F.silu")
                          .Case("exponential", "torch.exp")
                          .Case("hard_sigmoid", "F.hardsigmoid")
                          .Cases({"hard_silu", "hard_swish"}, "F.hardswish")
                          .Case("hard_tanh", "F.hardtanh")
                          .Case("hard_shrink", "F.hardshrink")
                          .Case("soft_shrink", "F.softshrink")
                          .Case("tanh_shrink", "F.tanhshrink")
                          .Case("log_sigmoid", "F.logsigmoid")
                          .Default("");
    return known.empty() ? context.customActivation(name) : known.str();
  }

  /// Where the config and the zoo's model do not correspond key for key.
  void deriveArguments() {
    if (type.takes("dtype")) {
      Policy policy = policyOf(layer);
      bool isOwn = policy.compute == policy.weights;
      derived["dtype"] =
          isOwn && (type.hasWeights || policy.compute == "f32") ? "None" : policy.compute;
    }
    if (policyOf(layer).isInt8) {
      if (!type.takes("int8") || layer.find("lora_rank"))
        giveUp("with the policy `int8`");
      derived["int8"] = "True";
    }
    if (type.name == "LeakyReLU" && layer.find("alpha")) {
      derived["negative_slope"] = argument("alpha", "").value();
      consumed = "alpha";
    } else if (type.takes("reset_after") && !layer.find("reset_after")) {
      derived["reset_after"] = "False";
    } else if (type.name == "Normalization") {
      derived["adapted"] = layer.find("mean") ? "False" : "True";
      consumed = "mean variance";
    } else if (type.name == "Bidirectional") {
      deriveDirections();
    } else if (type.name == "StackedRNNCells" && itemsOf(layer.find("cells"))) {
      std::vector<std::string> cells;
      for (const json::Value &cell : *itemsOf(layer.find("cells")))
        cells.push_back(context.wrapped(Spec(cell)));
      derived["cells"] = "[" + llvm::join(cells, ", ") + "]";
    } else if (type.name == "SpectralNormalization" && layer.find("layer")) {
      deriveSpectralWidth(Spec(*layer.find("layer")));
    } else if (type.name == "EinsumDense") {
      deriveEinsumShapes();
    }
  }

  void deriveDirections() {
    if (!layer.find("layer") || layer.find("backward_layer"))
      return;
    Spec backward(*layer.find("layer"));
    json::Object config = *backward.config;
    config["go_backwards"] = !backward.flag("go_backwards");
    backward.config = &config;
    derived["backward_layer"] = context.wrapped(backward);
  }

  void deriveSpectralWidth(const Spec &inner) {
    derived["units"] = "None";
    if (!inner.className.ends_with("Transpose"))
      for (StringRef key : {"depth_multiplier", "filters", "units", "output_dim"})
        if (std::optional<int64_t> width = inner.config->getInteger(key))
          derived["units"] = std::to_string(*width);
  }

  void deriveEinsumShapes() {
    consumed = "output_shape bias_axes";
    auto [operands, result] = layer.config->getString("equation").value_or("").split("->");
    auto [input, kernel] = operands.split(',');
    if (kernel.empty() || input.ends_with("."))
      giveUp("with this `equation`");
    const json::Value *stated = layer.find("output_shape");
    const json::Array *sizes = itemsOf(stated);
    auto resultSize = [&, result = result](char letter) {
      size_t fromEnd = result.contains(letter) ? result.size() - result.find(letter) : SIZE_MAX;
      const json::Value *size = sizes && fromEnd <= sizes->size()
                                    ? sizes->data() + sizes->size() - fromEnd
                                : fromEnd == 1 ? stated
                                               : nullptr;
      if (!size || size->getAsInteger().value_or(0) <= 0)
        giveUp("with this `output_shape`");
      return std::to_string(*size->getAsInteger());
    };
    std::vector<std::string> shape;
    for (char letter : kernel)
      shape.push_back(input.contains(letter) ? fmt::format("-{}", input.size() - input.find(letter))
                                             : resultSize(letter));
    derived["kernel_shape"] = "[" + llvm::join(shape, ", ") + "]";
    StringRef biased = layer.config->getString("bias_axes").value_or("");
    shape.clear();
    for (char letter : result.substr(result.find_first_of(biased)))
      shape.push_back(biased.contains(letter) ? resultSize(letter) : "1");
    derived["bias_shape"] = biased.empty() ? "None" : "[" + llvm::join(shape, ", ") + "]";
  }

  const Spec &layer;
  const ZooLayer &type;
  LayerContext &context;
  std::map<StringRef, std::string> derived;
  /// The keys that `derived` accounts for.
  StringRef consumed;
};

} // namespace

std::string constructorOf(const Spec &layer, const ZooLayer &type, LayerContext &context) {
  return ConstructorWriter(layer, type, context).write();
}

} // namespace willfit::keras
