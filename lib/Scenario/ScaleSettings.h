// The settings for large models: `lora` and `quantize`.
#pragma once

#include "IR/DType.h"
#include "Support/Source.h"

#include <memory>

namespace willfit {

struct LoraSettings {
  enum class Bias : uint8_t { None, All, OfTargets };

  /// As it could be written.
  std::string text;
  SourceRange range;
  int64_t rank = 8;
  double dropout = 0;
  Bias bias = Bias::None;
  bool usesDora = false;
  /// Ends of paths. If there are none, `pattern` decides; if that is empty too, peft's defaults.
  std::vector<std::string> targets = {};
  /// `all-linear`, or a regular expression for a whole path.
  std::string pattern = {};
  /// Ends of the paths of weights, as against layers.
  std::vector<std::string> parameters = {};
  std::vector<std::string> excluded = {};
  std::vector<std::string> modulesToSave = {};
  /// The numbers of the blocks to adapt; all of them if it is empty.
  std::vector<int64_t> blocks = {};
  /// The lists that those blocks are in; any, if it is empty.
  std::vector<std::string> blockLists = {};
  /// Set if `excluded` is one regular expression.
  std::string excludedPattern = {};
  bool trainsHead = false;
  /// Regular expressions for the ends of paths, each with its own rank. The first match holds.
  std::vector<std::pair<std::string, int64_t>> ranks = {};
  /// The rows to train of the embeddings whose paths end so. No name is the model's input
  /// embedding.
  std::vector<std::pair<std::string, int64_t>> trainedTokens = {};
  /// A saved embedding's copy is also what its tied layers use.
  bool keepsTies = false;
  bool hasAdapterBias = false;
  DType dtype = DType::F32;
  /// The arguments that take memory which is not counted.
  std::vector<std::string> uncounted = {};
};

struct QuantizeSettings {
  enum class Format : uint8_t { NF4, Int8, GPTQ, AWQ, FP8, MXFP4, NVFP4, GGUF };

  std::string text;
  SourceRange range;
  Format format = Format::NF4;
  int64_t bits = 4;
  /// The weights that share a scale; 0 for a whole row, or under FP8 a whole matrix.
  int64_t group = 0;
  bool quantizesScales = false;
  /// In training, what is left alone becomes f32.
  bool upcasts = false;
  /// As in axolotl, norms, embeddings and the head are cast back.
  bool sparesEnds = false;
  /// It is torchao's NF4, which expands by plain tensor operations.
  bool isTorchao = false;
  std::optional<DType> computeDType = {};
  /// FP8's scale is for each row, and there is one for the input.
  bool scalesRows = false;
  bool scalesInput = false;
  bool packsHead = false;
  /// Whether it applies to stacked experts.
  bool packsExperts = false;
  /// The weights are unpacked once they are loaded, and their scales stay.
  bool dequantizes = false;
  /// Layers to leave alone; and, unless it is empty, the only ones to quantize.
  std::vector<std::string> skipped = {};
  std::vector<std::string> only = {};
  /// Under `Format::GGUF`, the type of each weight.
  std::shared_ptr<const struct GgufTypes> gguf = {};
  /// The formats to try in turn for a layer that this one leaves alone.
  std::vector<QuantizeSettings> others = {};

  bool packsConv1D() const {
    return format == Format::NF4 || format == Format::Int8 || format == Format::GPTQ;
  }
};

} // namespace willfit
