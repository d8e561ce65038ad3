#include "Ops/Core/Object.h"

#include "IR/Program.h"
#include "Ops/Core/Instance.h"
#include "Support/Limits.h"
#include "Support/Steps.h"
#include "Support/Text.h"

#include <cmath>

namespace willfit {

Object::Object(Tensor value) {
  if (value)
    hold(std::move(value));
}

Object::Object(Shared<Sequence> value) { hold(std::move(value)); }
Object::Object(Shared<Dict> value) { hold(std::move(value)); }
Object::Object(Shared<Slice> value) { hold(std::move(value)); }
Object::Object(Shared<BoundMethod> value) { hold(std::move(value)); }
Object::Object(Shared<Record> value) { hold(std::move(value)); }
Object::Object(Shared<Cache> value) { hold(std::move(value)); }

template <typename Visit> void Object::visitOwner(Visit visit) const {
  auto tryEach = [&]<size_t... Later>(std::index_sequence<Later...>) {
    auto tryKind = [&](const auto *owner) { return owner && (visit(*owner), true); };
    return (tryKind(get<std::tuple_element_t<kindOf<Tensor>() + Later, Kinds>>()) || ...);
  };
  tryEach(std::make_index_sequence<std::tuple_size_v<Kinds> - kindOf<Tensor>()>());
}

void Object::share(const Object &other) {
  other.visitOwner([&](const auto &owner) { hold(owner); });
}

void Object::drop() {
  visitOwner([](const auto &owner) { std::destroy_at(&owner); });
}

Container::~Container() {
  static thread_local std::vector<std::vector<Object>> *deferred = nullptr;
  if (deferred) {
    deferred->push_back(std::move(items));
    return;
  }
  std::vector<std::vector<Object>> pending;
  deferred = &pending;
  items.clear();
  while (!pending.empty()) {
    std::vector<Object> next = std::move(pending.back());
    pending.pop_back();
  }
  deferred = nullptr;
}

Object Object::tuple(std::vector<Object> items) {
  if (items.size() > limits::ListLength)
    fail(Diag::LimitExceeded, "a list would have more than {} items", limits::ListLength);
  return std::make_shared<Sequence>(std::move(items));
}

Object Object::list(std::vector<Object> items) {
  Object list = tuple(std::move(items));
  list.shared<Sequence>()->isList = true;
  return list;
}

void Object::reject(StringRef what, StringRef wanted) const {
  if (is<Unknown>())
    throw UnknownValue();
  Failure failure{Diag::TypeMismatch,
                  fmt::format("{} must be {}, not {}", what, wanted, describe())};
  if (is<Tensor>() && (wanted == "an integer" || wanted == "a number"))
    failure.id = Diag::DataDependent;
  else if (is<Real>() && wanted == "an integer")
    failure.hint = "`/` always gives a float; `//` divides integers";
  else if (shared<Sequence>() && wanted == "a tensor")
    failure.hint = "unpack it, as in `y, state = ...`, or take an item with `[0]`";
  else if ((instance() || is<const LayerKind *>() || is<const Function *>()) &&
           wanted == "a tensor")
    failure.hint = "apply a layer to a tensor with `x |> Layer(...)` or `Layer(...)(x)`";
  throw failure;
}

const Tensor &Object::tensor(StringRef what) const {
  if (!is<Tensor>())
    reject(what, "a tensor");
  return *get<Tensor>();
}

Size Object::size(StringRef what) const {
  if (!isInteger())
    reject(what, "an integer");
  return is<bool>() ? Size(*get<bool>()) : *get<Size>();
}

double Object::real(StringRef what) const {
  if (!isNumber())
    reject(what, "a number");
  return is<Real>() ? get<Real>()->value : static_cast<double>(size(what).value());
}

StringRef Object::string(StringRef what) const {
  if (!is<StringRef>())
    reject(what, "a string");
  return *get<StringRef>();
}

static const Container *asCollection(const Object &object) {
  if (const Sequence *sequence = object.shared<Sequence>())
    return sequence;
  return object.shared<Dict>();
}

bool Object::truth() const {
  if (is<Unknown>())
    throw UnknownValue();
  if (is<Tensor>())
    fail(Diag::DataDependent, "this condition reads the contents of the tensor {}",
         get<Tensor>()->str());
  if (isInteger())
    return size("") != 0;
  if (const Real *number = get<Real>()) {
    number->numerator.pin();
    return number->value != 0;
  }
  if (const Container *collection = asCollection(*this))
    return !collection->items.empty();
  return is<StringRef>() ? !get<StringRef>()->empty() : !is<None>();
}

static void appendRepr(std::string &text, const Object &object) {
  constexpr size_t Longest = 200;
  if (const Container *collection = asCollection(object)) {
    const Sequence *sequence = object.shared<Sequence>();
    StringRef brackets = !sequence ? "{}" : sequence->isList ? "[]" : "()";
    text += brackets.front();
    for (auto [index, item] : llvm::enumerate(collection->items)) {
      text += index == 0 ? "" : !sequence && index % 2 == 1 ? ": " : ", ";
      if (text.size() > Longest) {
        text += "...";
        break;
      }
      appendRepr(text, item);
    }
    text += brackets == "()" && collection->items.size() == 1 ? ",)" : brackets.drop_front();
  } else if (object.is<bool>()) {
    text += *object.get<bool>() ? "True" : "False";
  } else if (const Real *number = object.get<Real>()) {
    std::string digits = fmt::format("{}", number->value);
    text += digits + (digits.find_first_of(".en") == std::string::npos ? ".0" : "");
  } else if (const Record *record = object.shared<Record>()) {
    text += record->arguments.str();
  } else if (const Instance *instance = object.instance()) {
    text += text.size() > Longest ? "..." : instance->typeName().str() + "(...)";
  } else {
    text += object.is<Size>()                ? object.get<Size>()->str()
            : object.is<StringRef>()         ? fmt::format("\"{}\"", *object.get<StringRef>())
            : object.is<DType>()             ? info(*object.get<DType>()).name.str()
            : object.is<Tensor>()            ? object.get<Tensor>()->type().str()
            : object.is<const Builtin *>()   ? (*object.get<const Builtin *>())->name().str()
            : object.is<const LayerKind *>() ? (*object.get<const LayerKind *>())->name().str()
            : object.is<const Function *>()  ? (*object.get<const Function *>())->name.str()
            : object.shared<BoundMethod>()   ? object.shared<BoundMethod>()->name.str()
            : object.shared<Cache>()         ? "a cache"
            : object.is<None>()              ? "None"
            : object.is<Inferred>()          ? "_"
            : object.is<Ellipsis>()          ? "..."
                                             : "?";
  }
}

std::string Object::repr() const {
  std::string text;
  appendRepr(text, *this);
  return text;
}

std::string Object::describe() const {
  if (is<Namespace>() || shared<Slice>())
    return is<Namespace>() ? "a module" : "a slice";
  const Sequence *sequence = shared<Sequence>();
  StringRef kind = sequence                  ? (sequence->isList ? "the list " : "the tuple ")
                   : shared<Dict>()          ? "the dict "
                   : shared<BoundMethod>()   ? "the method "
                   : is<Size>()              ? "the integer "
                   : is<Real>()              ? "the float "
                   : is<StringRef>()         ? "the string "
                   : is<DType>()             ? "the dtype "
                   : is<Tensor>()            ? "the tensor "
                   : is<Instance *>()        ? "the layer "
                   : is<const Builtin *>()   ? "the function "
                   : is<const LayerKind *>() ? "the layer type "
                   : is<const Function *>()  ? "the model "
                                             : "";
  return fmt::format("{}`{}`", kind, repr());
}

static void visitLeaves(const Object &object, function_ref<void(const Object &)> visit,
                        size_t depth, size_t &visited) {
  if (depth > limits::Nesting || ++visited > 2 * limits::ListLength)
    fail(Diag::LimitExceeded, "this value is nested too deeply, is too large, or contains itself");
  const Container *container =
      object.shared<Slice>() ? object.shared<Slice>() : asCollection(object);
  if (!container)
    return visit(object);
  StepBudget::spend(container->items.size());
  for (const Object &item : container->items)
    visitLeaves(item, visit, depth + 1, visited);
}

void Object::forEachLeaf(function_ref<void(const Object &)> visit) const {
  size_t visited = 0;
  visitLeaves(*this, visit, 0, visited);
}

bool Object::hasUnknown() const {
  bool found = false;
  forEachLeaf([&](const Object &leaf) { found |= leaf.is<Unknown>(); });
  return found;
}

} // namespace willfit
