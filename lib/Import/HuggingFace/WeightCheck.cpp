// Totals are compared and not tensors, since loading renames them and stacks the experts. Both
// sides count plain floating weights in the model's dtype, to which loading casts them.
#include "Import/HuggingFace/WeightCheck.h"

#include "Eval/PropagateShapes.h"
#include "Eval/ResolveSettings.h"
#include "Import/HuggingFace/Config.h"
#include "Import/HuggingFace/Safetensors.h"
#include "Support/Units.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSet.h>
#include <llvm/ADT/StringSwitch.h>

namespace willfit::huggingface {
namespace {

struct CountedWeights {
  int64_t bytes = 0;
  /// A checkpoint has some of the buffers.
  int64_t bufferBytes = 0;
  int64_t elementBytes = 0;
  bool isQuantized = false;
  /// Every part of every parameter's path.
  llvm::StringSet<> parts;
};

/// Nothing if the import has an error, which the caller's own analysis will report.
std::optional<CountedWeights> countWeights(const std::string &text) {
  llvm::vfs::InMemoryFileSystem noFiles;
  SourceManager sources;
  Diagnostics diagnostics;
  Workspace workspace(noFiles, {}, sources, diagnostics);
  workspace.load("config", text);
  const Program &program = workspace.program;
  Scenario scenario = program.scenarios.empty() ? Scenario() : program.scenarios.front();
  for (const Function &function : program.functions)
    if (function.kind == Function::Kind::Model && function.file == program.mainFile)
      scenario.root = &function;
  std::optional<Settings> settings = resolveSettings(workspace, scenario, {}, diagnostics, nullptr);
  if (!settings || !settings->model || diagnostics.hasErrors())
    return std::nullopt;
  SizeContext sizes(1);
  std::unique_ptr<Specialization> run = propagateShapes(program, *settings, sizes, nullptr);
  if (!run->isWhole || run->diagnostics.hasErrors())
    return std::nullopt;
  CountedWeights counted;
  counted.elementBytes = TensorType(settings->dtype.value_or(DType::F32), Shape()).bytes().value();
  counted.isQuantized = settings->quantize.has_value();
  const Module &module = run->module;
  for (const Weight &weight : module.weights) {
    const Storage &storage = module.forward.storageOf(weight.value);
    if (weight.isBuffer) {
      counted.bufferBytes += storage.bytes.value();
      continue;
    }
    counted.bytes += storage.isQuantized() ? storage.bytes.value()
                                           : module.forward.typeOf(weight.value).numel().value() *
                                                 counted.elementBytes;
    std::string path = module.nameOf(weight);
    counted.parts.insert_range(llvm::split(path, '.'));
  }
  return counted;
}

/// 0 for what loading does not cast.
int64_t floatBytes(StringRef dtype) {
  return dtype == "F64" ? 8 : dtype == "F32" ? 4 : dtype == "F16" || dtype == "BF16" ? 2 : 0;
}

/// transformers ties a stored head only if it is equal to the embedding.
bool differsFromEmbedding(const StoredTensor &head, const StoredWeights &stored) {
  constexpr size_t Sample = 4096;
  auto isEqual = [&](const StoredTensor &other) {
    return &other != &head && other.bytes == head.bytes &&
           (other.contents.empty() ||
            other.contents.take_front(Sample) == head.contents.take_front(Sample));
  };
  return !head.contents.empty() && llvm::none_of(stored.tensors, isEqual);
}

/// Whether loading drops a tensor that is large enough to matter, or keeps it as no parameter.
bool isLeftOut(const StoredTensor &tensor, const StoredWeights &stored,
               const CountedWeights &counted, const Config &config) {
  StringRef name = tensor.name;
  for (StringRef mask : {".attn.bias", ".attention.bias"})
    if (name.ends_with(mask))
      return true;
  SmallVector<StringRef> parts(llvm::split(name, '.'));
  if (llvm::is_contained(parts, "lm_head") && !counted.parts.contains("lm_head"))
    return !counted.parts.contains("embed_tokens") || counted.parts.contains("score") ||
           !differsFromEmbedding(tensor, stored);
  // Heads of other tasks, tables that are made again, and blocks for multi-token prediction.
  for (StringRef part : {"pooler", "cls", "seq_relationship", "inv_freq", "position_ids",
                         "quant_map", "nested_quant_map", "quant_state", "mtp", "mtp_layers"})
    if (llvm::is_contained(parts, part) && !counted.parts.contains(part))
      return true;
  const StringRef *list = llvm::find(parts, "layers");
  int64_t block = 0;
  return config.has("num_nextn_predict_layers") && parts.end() - list > 1 &&
         !list[1].getAsInteger(10, block) && block >= config.size("num_hidden_layers", INT32_MAX);
}

int64_t loadedBytes(const StoredTensor &tensor, const CountedWeights &counted) {
  StringRef last = StringRef(tensor.name).rsplit('.').second;
  bool isScale =
      counted.isQuantized && (last.contains("scale") || last.contains("absmax") || last == "SCB");
  int64_t width = floatBytes(tensor.dtype);
  return width == 0 || isScale ? tensor.bytes : tensor.bytes / width * counted.elementBytes;
}

void adoptStoredDType(llvm::json::Object &json, const StoredWeights &stored) {
  Config config(json);
  for (const Config &keys : {config, config.section("text_config")})
    if (keys.has("dtype") || keys.has("torch_dtype"))
      return;
  const auto first = llvm::find_if(stored.tensors, [](const StoredTensor &tensor) {
    return floatBytes(tensor.dtype) > 0 && StringRef(tensor.name).ends_with("weight");
  });
  if (first != stored.tensors.end())
    json["dtype"] = llvm::StringSwitch<StringRef>(first->dtype)
                        .Case("F16", "float16")
                        .Case("BF16", "bfloat16")
                        .Case("F64", "float64")
                        .Default("float32");
}

} // namespace

void checkWeights(llvm::json::Object &config, const Folder &folder, const ConfigTracer &trace,
                  Remarks &remarks) {
  std::optional<StoredWeights> stored;
  try {
    stored = readStoredWeights(folder);
  } catch (const ImportError &error) {
    remarks.note(fmt::format("The weights are not checked: {}.", error.message));
  }
  if (!stored)
    return;
  adoptStoredDType(config, *stored);
  std::optional<CountedWeights> counted = countWeights(importHuggingFace(config, trace, {}));
  if (!counted)
    return;
  Config keys(config);
  keys = keys.has("text_config") ? keys.section("text_config") : keys;
  int64_t bytes = stored->totalBytes.value_or(0);
  bool hasUnsizedSurplus = false;
  for (const StoredTensor &tensor : stored->tensors)
    if (isLeftOut(tensor, *stored, *counted, keys))
      hasUnsizedSurplus |= stored->totalBytes.has_value();
    else
      bytes += loadedBytes(tensor, *counted);
  // Scales that a library lays out otherwise come to less than this.
  int64_t slack = counted->bytes / 1000;
  if (bytes >= counted->bytes - slack && bytes <= counted->bytes + counted->bufferBytes + slack)
    return;
  std::string difference =
      fmt::format("safetensors files hold {} {} than the {} of weights that the config describes",
                  formatBytes(std::abs(bytes - counted->bytes)),
                  bytes > counted->bytes ? "more" : "less", formatBytes(counted->bytes));
  if (bytes < counted->bytes)
    remarks.note(fmt::format("The {}.", difference));
  else if (hasUnsizedSurplus)
    remarks.note(fmt::format(
        "The {}. Their index names tensors that are not loaded, but not their sizes.", difference));
  else
    remarks.doubt("the " + difference);
}

} // namespace willfit::huggingface
