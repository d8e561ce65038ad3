// A runtime's loop of generation: how it keeps caches, and what it holds beside the model's calls.
#pragma once

#include "Ops/Networks/Cache.h"

namespace willfit {

class Decoder {
public:
  virtual ~Decoder() = default;

  virtual std::shared_ptr<Cache> makeCache() = 0;
  virtual bool hasCaches() const = 0;
  /// Whether any was appended to.
  virtual bool hasGrown() const = 0;
  /// After a plain call: gives all that the caches hold, and empties them.
  virtual std::vector<Tensor> handOver() { return {}; }

  /// `tokens` is the first input, if it is a prompt's token ids, and otherwise undefined.
  virtual void beginPrefill(const Tensor &tokens) = 0;
  /// A step that finds `past` tokens before it.
  virtual void beginDecoding(const Tensor &tokens, Size past) = 0;
  /// The rest of the model's output is dropped after this.
  virtual void takeLogits(const Tensor &logits) = 0;
  /// Has the caches grow as if the last step were run this many times more.
  virtual void skip(int64_t steps) = 0;
  /// Records what the caches hold in the module.
  virtual void finish() = 0;
  /// The loop is over, and lets go of all but the caches.
  virtual void leave() = 0;
};

/// transformers' `generate`, with a `DynamicCache`.
std::unique_ptr<Decoder> makeTransformersDecoder(Builder &builder, std::optional<DType> cacheDType);

} // namespace willfit
