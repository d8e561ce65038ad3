// The table of built-in functions and layers. Name lookup and the reference are made from it.
#pragma once

#include "Ops/Core/Arguments.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/ADT/StringSet.h>

#include <atomic>

namespace willfit {

/// What the reference says of a group of related built-ins.
struct Family {
  StringRef section;
  StringRef description;
};

struct Builtin {
  using Call = Object (*)(Arguments &);

  Signature signature;
  const Family *family;
  /// A mask of Scope.
  unsigned scopes;
  Call call;
  int variant;
  /// Autocast's class for the whole call, where that is not left to the operators inside it.
  Cast cast = Cast::None;

  StringRef name() const { return signature.name; }
  Object operator()(ArrayRef<Argument> given, Builder &builder, bool isInPlace = false) const;
};

/// A hyperparameter that must equal a size of an input, and so can be inferred.
struct InputWidth {
  StringRef parameter;
  size_t input = 0;
};

struct LayerKind {
  using Declare = void (*)(Instance &);
  using Forward = Object (*)(Instance &, Arguments &);

  /// Checks the hyperparameters and adds weights and children, once every size is known.
  Declare declare = nullptr;
  /// If null, `function` is called with the layer's inputs, hyperparameters and weights.
  Forward forward = nullptr;
  StringRef function = {};
  StringRef inputs = "(input)";
  SmallVector<InputWidth, 1> widths = {};
  /// Where the widths lie. Any axis but the last holds channels; the last holds features.
  int channelAxis = -1;
  /// The hyperparameter that becomes the width of the output.
  StringRef outputWidth = {};
  /// The ranks that the first input may have; any, if the range is empty.
  std::pair<int, int> ranks = {0, 0};
  /// Whether the output has the input's shape, or at least its channels.
  bool keepsShape = false;
  bool keepsChannels = false;
  /// The first hyperparameter is a layer that serves only as a pattern for copies.
  bool copiesFirstArgument = false;
  int variant = 0;

  // Filled in by the registry.
  Signature signature = {};
  Signature callSignature = {};
  const Family *family = nullptr;

  StringRef name() const { return signature.name; }
};

class Registry {
public:
  static const Registry &get();

  const Builtin *findFunction(StringRef name, unsigned scopes) const;
  const LayerKind *findLayer(StringRef name) const;
  /// What a name means when the user has not declared it.
  std::optional<Object> findBare(StringRef name) const;
  std::optional<Object> findIn(Namespace space, StringRef name) const;
  /// A string that some argument takes, and that may therefore be written without quotes.
  std::optional<StringRef> findWord(StringRef name) const;
  /// Every name that the lookups above know, for spelling suggestions.
  void forEachName(function_ref<void(StringRef)> visit) const;

  const std::deque<Builtin> &functions() const;
  const std::deque<LayerKind> &layers() const;
  const std::deque<Family> &families() const { return allFamilies; }

  /// Starts a family, to which the entries that follow belong.
  void describe(StringRef section, StringRef description);
  Builtin &function(unsigned scopes, StringRef signature, Builtin::Call call, int variant = 0);
  void layer(StringRef signature, LayerKind kind);
  /// Declares a built-in whose result is its arguments.
  void record(unsigned scopes, StringRef signature);

private:
  /// All that has one name. A run uses few of them, so their signatures are parsed when first
  /// found.
  struct Named {
    SmallVector<Builtin *, 2> functions;
    LayerKind *layer = nullptr;
    mutable std::atomic<bool> isParsed = false;
  };

  Registry();
  Signature unparsed(StringRef declared);
  Named &toExtend(StringRef name);
  void parse(const Named &named) const;
  /// Empty if nothing has the name.
  const Named &find(StringRef name) const;
  void parseAll() const;
  const llvm::StringSet<> &words() const;

  mutable llvm::BumpPtrAllocator text;
  std::deque<Family> allFamilies;
  std::deque<Builtin> allFunctions;
  std::deque<LayerKind> allLayers;
  llvm::StringMap<Named, llvm::BumpPtrAllocator> byName;
};

/// `torch.name(x)` and `x.name()`.
constexpr unsigned TensorOp = Torch | Method;

// One for each file of operators.
#define OPERATOR_FILE(NAME) void register##NAME(Registry &registry);
#include "Ops/Core/OperatorFiles.def"

} // namespace willfit
