#include "Ops/Core/Registry.h"

#include "Ops/Core/Autocast.h"
#include "Support/Steps.h"

#include <limits>
#include <mutex>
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

Registry::Registry() : byName(/*InitialSize=*/1024) {
#define OPERATOR_FILE(NAME) register##NAME(*this);
#include "Ops/Core/OperatorFiles.def"
  for (auto &entry : byName)
    entry.second.isParsed.store(false, std::memory_order_relaxed);
}

const Registry &Registry::get() {
  static const Registry Instance;
  return Instance;
}

void Registry::describe(StringRef section, StringRef description) {
  allFamilies.push_back({section, description});
}

Signature Registry::unparsed(StringRef declared) {
  StringRef kept = declared.copy(text);
  return {kept.split('(').first, kept, {}};
}

Registry::Named &Registry::toExtend(StringRef name) {
  Named &named = byName[name];
  // While the table is made, an entry is looked up only for its text.
  named.isParsed.store(true, std::memory_order_relaxed);
  return named;
}

Builtin &Registry::function(unsigned scopes, StringRef signature, Builtin::Call call, int variant) {
  Builtin &added = allFunctions.emplace_back(
      Builtin{unparsed(signature), &allFamilies.back(), scopes, call, variant});
  toExtend(added.name()).functions.push_back(&added);
  return added;
}

void Registry::record(unsigned scopes, StringRef signature) {
  function(scopes, signature, [](Arguments &arguments) -> Object {
    return std::make_shared<Record>(Record{arguments});
  });
}

void Registry::layer(StringRef signature, LayerKind kind) {
  kind.signature = unparsed(signature);
  kind.inputs = kind.inputs.copy(text);
  kind.function = kind.function.copy(text);
  kind.family = &allFamilies.back();
  LayerKind &added = allLayers.emplace_back(std::move(kind));
  toExtend(added.name()).layer = &added;
}

void Registry::parse(const Named &named) const {
  if (named.isParsed.load(std::memory_order_acquire))
    return;
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  if (named.isParsed)
    return;
  // Other threads may be reading the names and the texts, which therefore stay as they are.
  for (Builtin *function : named.functions)
    function->signature.parameters = Signature::parse(function->signature.text).parameters;
  if (LayerKind *kind = named.layer) {
    kind->signature.parameters = Signature::parse(kind->signature.text).parameters;
    kind->callSignature =
        Signature::parse(StringRef((kind->name() + kind->inputs).str()).copy(text));
  }
  named.isParsed.store(true, std::memory_order_release);
}

const Registry::Named &Registry::find(StringRef name) const {
  static const Named Nothing;
  auto found = byName.find(name);
  if (found == byName.end())
    return Nothing;
  parse(found->second);
  return found->second;
}

void Registry::parseAll() const {
  for (const auto &entry : byName)
    parse(entry.second);
}

const std::deque<Builtin> &Registry::functions() const {
  parseAll();
  return allFunctions;
}

const std::deque<LayerKind> &Registry::layers() const {
  parseAll();
  return allLayers;
}

const llvm::StringSet<> &Registry::words() const {
  static const llvm::StringSet<> Words = [this] {
    llvm::StringSet<> found;
    auto gather = [&](StringRef declared) {
      if (!declared.contains('|'))
        return;
      for (Signature parsed = Signature::parse(declared); const Parameter &each : parsed.parameters)
        found.insert_range(each.words);
    };
    for (const Builtin &function : allFunctions)
      gather(function.signature.text);
    for (const LayerKind &kind : allLayers) {
      gather(kind.signature.text);
      gather(kind.inputs);
    }
    return found;
  }();
  return Words;
}

static const Builtin *firstIn(unsigned scopes, ArrayRef<Builtin *> functions) {
  const auto *found =
      llvm::find_if(functions, [&](Builtin *each) { return each->scopes & scopes; });
  return found == functions.end() ? nullptr : *found;
}

const Builtin *Registry::findFunction(StringRef name, unsigned scopes) const {
  return firstIn(scopes, find(name).functions);
}

const LayerKind *Registry::findLayer(StringRef name) const { return find(name).layer; }

std::optional<StringRef> Registry::findWord(StringRef name) const {
  auto found = words().find(name);
  return found == words().end() ? std::nullopt : std::optional(found->getKey());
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
  const Named &named = find(name);
  if (const LayerKind *kind = named.layer)
    return kind;
  if (std::optional<DType> dtype = findDType(name))
    return *dtype;
  // Methods come last, so that `x |> view(-1, 8)` works although there is no `torch.view`.
  for (Scope scope : {Python, Functional, Torch, Method})
    if (const Builtin *builtin = firstIn(scope, named.functions))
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
  for (StringRef word : words().keys())
    visit(word);
}

} // namespace willfit
