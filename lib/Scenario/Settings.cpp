#include "Scenario/Settings.h"

#include "Ops/Core/Registry.h"
#include "Support/Text.h"
#include "Support/Units.h"

namespace willfit {

ArrayRef<SettingKind> settingKinds() {
  using enum SettingForm;
  static constexpr auto Kinds = std::to_array<SettingKind>({
      {"model", Code, "MODEL(...)", "The model, with its hyperparameters"},
      {"mode", Text, "infer|train|generate", "One inference call, a training step, or decoding"},
      {"batch", Text, "N", "The size of one micro-batch"},
      {"runtime", Text, "cuda|cpu|graph", "Whose kernels and lifetimes to follow"},
      {"dtype", Text, "DTYPE", "Cast floating weights, buffers and inputs"},
      {"autocast", Text, "bf16|f16|off", "Run under automatic mixed precision"},
      {"budget", Text, "SIZE", "The memory that the process may use, as in 24GiB"},
      {"optimizer", Code, "OPTIMIZER(...)", "The optimizer, with PyTorch's arguments", true},
      {"loss", Code, "LOSS(...)", "The loss, or a list with one for each output", true},
      {"accumulate", Text, "N", "Micro-batches for each optimizer step", true},
      {"zero_grad", Text, "after_step|before_backward|never", "When gradients are freed", true},
      {"keep_output", Text, "no|step|loop", "How long the model's output is held", true},
      {"freeze", Text, "SELECTOR", "Layers whose weights need no gradient; may be repeated", true},
      {"checkpoint", Text, "SELECTOR", "Layers to recompute in the backward pass; may be repeated",
       true},
      {"ema", Text, "DECAY|on|off", "Keep an averaged copy of the weights", true},
      {"clip_grad_norm", Text, "NORM|off", "Clip gradients before the optimizer's step", true},
      {"device", Text, "GPU|local[:N]", "The card to judge by; `willfit devices` lists them"},
      {"torch_version", Text, "VERSION", "The release of PyTorch to follow on CUDA"},
      {"allocator", Text, "CONF", "A PYTORCH_ALLOC_CONF string"},
      {"offload", Code, "Offload(...)", "Keep saved activations in host memory", true},
      {"lora", Code, "LoRA(...)", "Train low-rank adapters, as peft applies them", true},
      {"quantize", Code, "FORMAT(...)", "NF4, Int8, GPTQ, AWQ, FP8 or MXFP4 weights"},
      {"parallel", Code, "LAYOUT(...)", "DDP, ZeRO, FSDP, Tensor or Pipeline, or a list of them"},
      {"new_tokens", Text, "N", "Tokens to decode after the prompt"},
      {"cache_dtype", Text, "DTYPE", "What generation keeps keys and values in"},
  });
  return Kinds;
}

const SettingKind *findSetting(StringRef name) {
  const SettingKind *found =
      llvm::find_if(settingKinds(), [&](const SettingKind &kind) { return kind.name == name; });
  return found == settingKinds().end() ? nullptr : found;
}

static constexpr std::array<StringRef, 3> ModeNames{"infer", "train", "generate"};
static constexpr std::array<StringRef, 3> ZeroGradNames{"after_step", "before_backward", "never"};
static constexpr std::array<StringRef, 3> KeepOutputNames{"no", "step", "loop"};

StringRef nameOf(Mode mode) { return ModeNames[static_cast<size_t>(mode)]; }
StringRef nameOf(ZeroGrad when) { return ZeroGradNames[static_cast<size_t>(when)]; }
StringRef nameOf(KeepOutput span) { return KeepOutputNames[static_cast<size_t>(span)]; }

namespace {

/// A setting's value, which is text if it came from a flag.
class SettingValue {
public:
  SettingValue(StringRef name, const Object &value) : name(name), value(value) {
    if (value.hasUnknown())
      throw UnknownValue();
    if (value.is<StringRef>())
      text = value.string("").trim();
  }

  [[noreturn]] void reject(StringRef wanted, ArrayRef<StringRef> candidates = {}) const {
    SpellingCorrector corrector(text);
    for (StringRef candidate : candidates)
      corrector.consider(candidate);
    throw Failure{.id = Diag::InvalidSetting,
                  .message =
                      fmt::format("`{}` must be {}, not {}", name, wanted,
                                  text.empty() ? value.describe() : fmt::format("`{}`", text)),
                  .correction = corrector.best()};
  }

  bool isOff() const {
    return value.is<None>() || (value.is<bool>() && !value.truth()) ||
           llvm::is_contained({"off", "none", "false", "no"}, text.lower());
  }

  size_t choice(ArrayRef<StringRef> words) const {
    const StringRef *found = llvm::find(words, text.lower());
    if (found == words.end())
      reject(alternatives(words), words);
    return found - words.begin();
  }

  int64_t positive(bool mayBeZero = false) const {
    std::string digits = text.str();
    llvm::erase(digits, '_');
    int64_t number = 0;
    if (value.is<Size>())
      number = value.size("").value();
    else if (StringRef(digits).getAsInteger(10, number))
      reject("a positive integer");
    if (number < 0 || (number == 0 && !mayBeZero))
      fail(Diag::InvalidSize, "`{}` must be positive, not {}", name, number);
    return number;
  }

  std::optional<DType> dtype(ArrayRef<DType> allowed) const {
    if (isOff())
      return std::nullopt;
    std::string written = text.lower();
    StringRef spelling = written;
    spelling.consume_front("torch.");
    if (spelling == "fp8" || spelling == "f8")
      spelling = "f8e4m3";
    std::optional<DType> dtype =
        value.is<DType>()
            ? *value.get<DType>()
            : findDType(spelling.consume_front("fp") ? "f" + spelling.str() : spelling.str());
    auto names =
        llvm::to_vector(llvm::map_range(allowed, [](DType each) { return info(each).name; }));
    if (!dtype || !llvm::is_contained(allowed, *dtype))
      reject(alternatives(names), names);
    return dtype;
  }

  int64_t bytes() const {
    std::optional<int64_t> size = value.is<Size>() ? value.size("").value() : parseBytes(text);
    if (!size || *size <= 0)
      reject("a size such as `24GiB` or `80GB`");
    return *size;
  }

  int torchMinor() const {
    StringRef rest = text;
    unsigned minor = 0;
    if (!rest.consume_front("2.") || rest.consumeInteger(10, minor) || minor > 99)
      reject("a release of PyTorch 2, in quotes, such as \"2.10\"");
    return static_cast<int>(minor);
  }

  /// For a setting that is off, on, or a number whose value does not matter here.
  bool isOn() const {
    double number = 0;
    if (isOff())
      return false;
    if (value.isNumber())
      number = value.real("");
    else if (llvm::is_contained({"on", "true", "yes"}, text.lower()))
      number = 1;
    else if (text.getAsDouble(number))
      number = 0;
    if (!(number > 0))
      reject("a positive number, `on` or `off`");
    return true;
  }

  void addSelectors(std::vector<Selector> &selectors, SourceRange range) const {
    if (isOff())
      return;
    value.forEachLeaf([&](const Object &item) {
      if (item.is<const Function *>() || item.is<const LayerKind *>()) {
        selectors.push_back({item.repr(), range});
        return;
      }
      if (!item.is<StringRef>())
        reject("a list of type names and paths");
      SmallVector<StringRef> parts;
      // A flag may hold a list as a file writes it.
      StringRef list = item.string("").trim();
      if (list.starts_with("[\"") || list.starts_with("['"))
        list = list.drop_front().rtrim(']');
      list.split(parts, ',');
      for (StringRef part : parts)
        selectors.push_back({part.trim(" \"'").str(), range});
    });
  }

private:
  StringRef name;
  const Object &value;
  StringRef text;
};

OffloadSettings readOffload(const Object &value, SourceRange range) {
  const Record *record = value.shared<Record>();
  if (!record || record->name() != "Offload")
    SettingValue("offload", value).reject("`Offload(...)`");
  const Arguments &a = record->arguments;
  for (auto [name, least] : {std::pair{"n_tensors", -1}, {"lb", 0}})
    if (a.size(name) < least)
      a.reject(name, fmt::format("`{}` must be at least {}", name, least));
  OffloadSettings offload{a.str(), static_cast<size_t>(a.integer("n_tensors")),
                          static_cast<size_t>(a.integer("lb"))};
  SettingValue("incl_scopes", a["incl_scopes"]).addSelectors(offload.included, range);
  SettingValue("excl_scopes", a["excl_scopes"]).addSelectors(offload.excluded, range);
  offload.copiesEverySave = a.flag("save_on_cpu");
  return offload;
}

OptimizerSettings readOptimizer(const Object &value, SourceRange range) {
  const Record *record = value.shared<Record>();
  if (!record || !record->arguments.takes("lr"))
    SettingValue("optimizer", value)
        .reject("an optimizer such as `AdamW()` or `SGD(momentum=0.9)`");
  const Arguments &arguments = record->arguments;
  OptimizerSettings optimizer{record->name(), arguments.str(), range, {}};
  for (auto [parameter, argument] : llvm::zip(arguments.signature->parameters, arguments.values)) {
    if (argument.isNumber() && argument.real("") < 0 && parameter.name != "beta2_decay")
      arguments.reject(parameter.name, fmt::format("`{}` cannot be negative", parameter.name));
    if (argument.truth())
      optimizer.enabled.insert(parameter.name);
  }
  if (arguments.has("foreach"))
    optimizer.foreach = arguments.flag("foreach");
  else if (arguments.has("fused"))
    optimizer.foreach = false;
  if (arguments.takes("min_8bit_size"))
    optimizer.leastEightBitSize = arguments.integer("min_8bit_size");
  if (arguments.takes("ns_steps"))
    optimizer.newtonSchulzSteps = arguments.integer("ns_steps");
  if (optimizer.newtonSchulzSteps >= 100)
    arguments.reject("ns_steps", "`ns_steps` must be below 100");
  if (optimizer.has("fused") && optimizer.has("foreach"))
    fail(Diag::InvalidArgument, "`fused` and `foreach` cannot both be set");
  if (optimizer.name == "SGD" && optimizer.has("nesterov") &&
      (!optimizer.has("momentum") || optimizer.has("dampening")))
    arguments.reject("nesterov", "`nesterov` needs a momentum and no dampening");
  return optimizer;
}

} // namespace

/// Under FSDP's mixed precision the model runs in `param_dtype`, and only the shards keep `dtype`.
void Settings::setParallel(std::optional<ParallelSettings> layout) {
  parallel = std::move(layout);
  if (parallel && parallel->parameterDType && !parallel->shardDType)
    parallel->shardDType = std::exchange(dtype, parallel->parameterDType).value_or(DType::F32);
}

void Settings::apply(StringRef setting, const Object &value, SourceRange valueRange,
                     const DeviceCatalog &devices) {
  SettingValue given(setting, value);
  if (setting == "mode") {
    mode = static_cast<Mode>(given.choice(ModeNames));
  } else if (setting == "batch") {
    batch = given.positive();
  } else if (setting == "runtime") {
    runtime = runtimes()[given.choice(
        llvm::to_vector(llvm::map_range(runtimes(), std::mem_fn(&Runtime::name))))];
  } else if (setting == "dtype") {
    dtype = given.dtype(
        {DType::F64, DType::F32, DType::F16, DType::BF16, DType::F8E4M3, DType::F8E5M2});
  } else if (setting == "autocast") {
    autocast = given.dtype({DType::BF16, DType::F16});
  } else if (setting == "budget") {
    budget = given.bytes();
  } else if (setting == "device") {
    device = devices.find(value.string("`device`"));
  } else if (setting == "torch_version") {
    torchMinor = given.torchMinor();
  } else if (setting == "allocator") {
    allocatorText = value.string("`allocator`").str();
    allocator = AllocatorOptions::parse(allocatorText);
  } else if (setting == "offload") {
    offload = given.isOff() ? std::nullopt : std::optional(readOffload(value, valueRange));
  } else if (setting == "lora") {
    lora = given.isOff() ? std::nullopt : std::optional(readLora(value, valueRange));
  } else if (setting == "quantize") {
    quantize = given.isOff() ? std::nullopt : std::optional(readQuantize(value, valueRange));
  } else if (setting == "parallel") {
    parallel = given.isOff() ? std::nullopt : std::optional(readParallel(value, valueRange));
  } else if (setting == "new_tokens") {
    newTokens = given.positive(/*mayBeZero=*/true);
  } else if (setting == "cache_dtype") {
    cacheDType = given.dtype(
        {DType::F32, DType::F16, DType::BF16, DType::F8E4M3, DType::F8E5M2, DType::I8, DType::I4});
  } else if (setting == "optimizer") {
    optimizer = readOptimizer(value, valueRange);
  } else if (setting == "accumulate") {
    accumulate = given.positive();
  } else if (setting == "zero_grad") {
    isZeroGradSet = true;
    zeroGrad = static_cast<ZeroGrad>(given.choice(ZeroGradNames));
  } else if (setting == "keep_output") {
    isKeepOutputSet = true;
    keepOutput =
        given.isOff() ? KeepOutput::No : static_cast<KeepOutput>(given.choice(KeepOutputNames));
  } else if (setting == "freeze" || setting == "checkpoint") {
    given.addSelectors(setting == "freeze" ? freeze : checkpoint, valueRange);
  } else if (setting == "ema" || setting == "clip_grad_norm") {
    (setting == "ema" ? ema : clipsGradients) = given.isOn();
  } else {
    dims[setting.str()] = given.positive();
  }
}

} // namespace willfit
