#include "Ops/Core/Registry.h"

#include "Ops/Core/Autocast.h"
#include "Support/Steps.h"

#include <limits>
#include <numbers>

namespace willfit {

static Object callUnderAutocast(const Builtin &function, Arguments &arguments) {
  const Builder &builder = *arguments.builder;
  Cast policy = builder.kernels.resolve(function.cast, builder.module.target);
  if (policy == Cast::FloatResult && !arguments.has("dtype") && isHalf(arguments.input().dtype()))
    arguments.set("dtype", DType::F32);
  if (policy == Cast::None || policy == Cast::FloatResult)
    return function.call(arguments);
  // The casts go into a copy, since the caller still holds the originals.
  Arguments cast = arguments;
  SmallVector<Tensor *> operands;
  for (Object &value : cast.values) {
    if (const Sequence *sequence = value.shared<Sequence>())
      value = Object::tuple(sequence->items);
    for (Object &item : value.shared<Sequence>()
                            ? llvm::MutableArrayRef(value.shared<Sequence>()->items)
                            : llvm::MutableArrayRef(value))
      if (item.is<Tensor>())
        operands.push_back(item.get<Tensor>());
  }
  if (operands.empty())
    return function.call(arguments);
  AutocastScope scope(policy, operands);
  return function.call(cast);
}

Object Builtin::operator()(ArrayRef<Argument> given, Builder &builder, bool isInPlace) const {
  StepBudget::spend(1);
  Arguments arguments(signature, given, builder);
  arguments.variant = variant;
  arguments.isInPlace = isInPlace || arguments.flag("inplace");
  // Python's own functions look no deeper than they need: `len` of a list of unknowns is known.
  if (!(scopes & Python) && arguments.hasUnknown())
    throw UnknownValue();
  try {
    bool isCast = builder.modes.autocast && !arguments.isInPlace;
    return isCast ? callUnderAutocast(*this, arguments) : call(arguments);
  } catch (Failure &failure) {
    if (!failure.range)
      failure.range = arguments.rangeOf(failure.argument);
    throw;
  }
}

Registry::Registry() {
#define OPERATOR_FILE(NAME) register##NAME(*this);
#include "Ops/Core/Kernels.h"
#include "Ops/Core/OperatorFiles.def"
}

const Registry &Registry::get() {
  static const Registry Instance;
  return Instance;
}

void Registry::describe(StringRef section, StringRef description) {
  allFamilies.push_back({section, description});
}

Signature Registry::parse(StringRef declared) {
  Signature signature = Signature::parse(declared.copy(text));
  for (const Parameter &parameter : signature.parameters)
    words.insert_range(parameter.words);
  return signature;
}

Builtin &Registry::function(unsigned scopes, StringRef signature, Builtin::Call call, int variant) {
  allFunctions.push_back({parse(signature), &allFamilies.back(), scopes, call, variant});
  functionsByName[allFunctions.back().name()].push_back(&allFunctions.back());
  return allFunctions.back();
}

void Registry::record(unsigned scopes, StringRef signature) {
  function(scopes, signature, [](Arguments &arguments) -> Object {
    return std::make_shared<Record>(Record{arguments});
  });
}

void Registry::layer(StringRef signature, LayerKind kind) {
  kind.signature = parse(signature);
  kind.callSignature = parse(kind.name().str() + kind.inputs.str());
  kind.inputs = kind.callSignature.text.drop_front(kind.name().size());
  kind.function = kind.function.copy(text);
  kind.family = &allFamilies.back();
  const LayerKind &added = allLayers.emplace_back(std::move(kind));
  layersByName[added.name()] = &added;
}

const Builtin *Registry::findFunction(StringRef name, unsigned scopes) const {
  auto found = functionsByName.find(name);
  if (found != functionsByName.end())
    for (const Builtin *builtin : found->second)
      if (builtin->scopes & scopes)
        return builtin;
  return nullptr;
}

const LayerKind *Registry::findLayer(StringRef name) const { return layersByName.lookup(name); }

std::optional<StringRef> Registry::findWord(StringRef name) const {
  auto found = words.find(name);
  return found == words.end() ? std::nullopt : std::optional(found->getKey());
}

static std::optional<Object> findConstant(StringRef name) {
  if (name == "pi" || name == "inf")
    return name == "pi" ? std::numbers::pi : std::numeric_limits<double>::infinity();
  return std::nullopt;
}

std::optional<Object> Registry::findIn(Namespace space, StringRef name) const {
  if (space == Namespace::Nn) {
    if (const LayerKind *kind = findLayer(name))
      return kind;
    if (name == "utils")
      return Namespace::Torch;
    return name == "functional" ? std::optional<Object>(Namespace::Functional) : std::nullopt;
  }
  if (space == Namespace::Torch) {
    if (std::optional<DType> dtype = findDType(name))
      return *dtype;
    if (name == "nn" || name == "optim" || name == "amp" || name == "autograd")
      return name == "nn" ? Namespace::Nn : Namespace::Torch;
    if (name == "fft" || name == "rnn")
      return Namespace::Functional;
    if (name == "channels_last" || name == "channels_last_3d" || name == "contiguous_format")
      return findWord(name);
  }
  Scope scope = space == Namespace::Torch ? Torch : space == Namespace::Math ? Math : Functional;
  if (const Builtin *builtin = findFunction(name, scope))
    return builtin;
  if (space == Namespace::Math && name == "e")
    return std::numbers::e;
  return space == Namespace::Functional ? std::nullopt : findConstant(name);
}

static constexpr std::array<std::pair<StringRef, Namespace>, 4> Namespaces{
    {{"torch", Namespace::Torch},
     {"nn", Namespace::Nn},
     {"F", Namespace::Functional},
     {"math", Namespace::Math}}};

std::optional<Object> Registry::findBare(StringRef name) const {
  if (const LayerKind *kind = findLayer(name))
    return kind;
  if (std::optional<DType> dtype = findDType(name))
    return *dtype;
  // Methods come last, so that `x |> view(-1, 8)` works although there is no `torch.view`.
  for (Scope scope : {Python, Functional, Torch, Method})
    if (const Builtin *builtin = findFunction(name, scope))
      return builtin;
  for (auto [prefix, space] : Namespaces)
    if (name == prefix)
      return space;
  return name == "_" ? Inferred() : findConstant(name);
}

void Registry::forEachName(function_ref<void(StringRef)> visit) const {
  for (const LayerKind &kind : allLayers)
    visit(kind.name());
  for (const Builtin &builtin : allFunctions)
    visit(builtin.name());
  for (const DTypeInfo &dtype : allDTypes())
    for (StringRef name : {dtype.name, dtype.torchName})
      visit(name);
  for (auto [prefix, space] : Namespaces)
    visit(prefix);
  for (StringRef word : words.keys())
    visit(word);
}

} // namespace willfit
