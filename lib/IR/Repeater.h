// Appends a stretch of the forward graph again, with new values and on other weights and inputs.
#pragma once

#include "IR/Builder.h"

namespace willfit {

/// Where each of a module's lists ends at some moment.
struct Extent {
  uint32_t operations;
  uint32_t values;
  uint32_t storages;
  uint32_t residents;
  uint32_t calls;
  uint32_t layers;
  uint32_t weights;
  uint32_t kernels;
  uint32_t compiledSpans;
  uint32_t graphBreaks;
  size_t operators;
  size_t handles;
};

/// All that was added between two moments.
struct Stretch {
  Extent begin;
  Extent end;
};

template <typename IdType> class Renumbering {
public:
  /// A later entry hides an earlier one.
  void add(IdType from, IdType to, uint32_t count = 1) { spans.push_back({from, to, count}); }
  /// Invalid for an id that was never added.
  IdType operator()(IdType id) const {
    for (const Span &span : llvm::reverse(spans))
      if (uint32_t offset = id.index - span.from.index; offset < span.count)
        return IdType(span.to.index + offset);
    return {};
  }

private:
  struct Span {
    IdType from;
    IdType to;
    uint32_t count;
  };
  SmallVector<Span, 8> spans;
};

/// What stands in a repetition for each thing that the stretch names.
struct Counterparts {
  Renumbering<ValueId> values;
  Renumbering<StorageId> storages;
  Renumbering<CallId> calls;
  Renumbering<LayerId> layers;
  Renumbering<WeightId> weights;

  /// For what the stretch made itself, if it is repeated from `start` on.
  void add(const Stretch &stretch, const Extent &start);
};

class Repeater {
public:
  explicit Repeater(Builder &builder) : builder(builder), module(builder.module) {}

  Extent extent() const;
  /// Whether it could be repeated within the limits on a model's size.
  bool hasRoomFor(const Stretch &stretch) const;
  /// Spares copying the lists as they grow.
  void expect(const Stretch &stretch, size_t times);
  /// Whether everything that it names has a counterpart.
  bool isCovered(const Stretch &stretch, const Counterparts &of) const;
  /// The new layers are blank, and the new weights have no handles.
  void repeat(const Stretch &stretch, const Counterparts &of);
  /// The handle to a repeated value that is still live.
  Tensor makeHandle(TensorState state);
  /// One more handle to it.
  static Tensor share(TensorState &state) {
    ++state.references;
    return Tensor(&state);
  }

private:
  Builder &builder;
  Module &module;
};

} // namespace willfit
