// The values of the language, which are Python's: what a variable holds during shape propagation.
#pragma once

#include "IR/Builder.h"

#include <array>
#include <tuple>

namespace willfit {

class Object;
struct Builtin;
struct LayerKind;
struct Function;
struct Instance;
struct Sequence;
struct Dict;
struct Slice;
struct BoundMethod;
struct Record;
class Cache;

struct None {};
struct Ellipsis {};
/// `_`: a size to be read off the input.
struct Inferred {};

/// What follows an error, or stands for an input that nothing supplies. Where a layer has fixed
/// the width of a tensor, that much is still known.
struct Unknown {
  std::optional<int64_t> features = {};
  std::optional<int64_t> channels = {};
};

/// A float. One made from a symbolic size remembers it, so `int(seq / 2)` stays symbolic.
struct Real {
  double value = 0;
  Size numerator = 0;
  /// Zero if the value only depends on `numerator`, in some way that was not followed.
  int64_t denominator = 0;
};

/// Where a built-in name is looked up.
enum Scope : uint8_t {
  Functional = 1,
  Torch = 2,
  Python = 4,
  Math = 8,
  Method = 16,
  Property = 32,
  /// Also a method `name_`, which writes to its first argument.
  InPlace = 64,
  /// It acts on a `step`, which gives it its meaning.
  OfStep = 128,
};

enum class Namespace : uint8_t { Torch, Nn, Functional, Math };

class Object {
public:
  template <typename T> using Shared = std::shared_ptr<T>;

  // NOLINTBEGIN(*-explicit-*): any value of the language is an Object
  Object() = default;
  Object(None) {}
  Object(Unknown value) { hold(value); }
  Object(Inferred value) { hold(value); }
  Object(Ellipsis value) { hold(value); }
  Object(bool value) { hold(value); }
  Object(int value) { hold(Size(value)); }
  Object(int64_t value) { hold(Size(value)); }
  Object(Size value) { hold(value); }
  Object(double value) { hold(Real{value}); }
  Object(Real value) { hold(value); }
  /// The text must outlive the object.
  Object(StringRef value) { hold(value); }
  Object(const char *value) { hold(StringRef(value)); }
  Object(DType value) { hold(value); }
  /// An undefined tensor becomes None.
  Object(Tensor value);
  Object(Shared<Sequence> value);
  Object(Shared<Dict> value);
  Object(Shared<Slice> value);
  Object(Shared<BoundMethod> value);
  Object(Shared<Record> value);
  Object(Shared<Cache> value);
  Object(Instance *value) { hold(value); }
  Object(const Builtin *value) { hold(value); }
  Object(const LayerKind *value) { hold(value); }
  Object(const Function *value) { hold(value); }
  Object(Namespace value) { hold(value); }
  // NOLINTEND(*-explicit-*)
  Object(const Object &other) : held(other.held) {
    if (owns())
      share(other);
  }
  Object(Object &&other) noexcept : held(other.held) {
    if (owns())
      other.held.kind = kindOf<None>();
  }
  Object &operator=(const Object &other) { return *this = Object(other); }
  /// The old value goes last, as it may own the new one.
  Object &operator=(Object &&other) noexcept {
    Object taken(std::move(other));
    std::swap(held, taken.held);
    return *this;
  }
  ~Object() {
    if (owns())
      drop();
  }

  static Object tuple(std::vector<Object> items);
  static Object list(std::vector<Object> items);
  template <typename Range> static Object tupleOf(const Range &items) {
    return tuple(std::vector<Object>(items.begin(), items.end()));
  }

  template <typename T> bool is() const { return held.kind == kindOf<T>(); }
  template <typename T> const T *get() const {
    return is<T>() ? std::launder(reinterpret_cast<const T *>(held.bytes.data())) : nullptr;
  }
  template <typename T> T *get() { return const_cast<T *>(std::as_const(*this).get<T>()); }
  /// For the kinds that are shared by reference; null if this is another kind.
  template <typename T> T *shared() const {
    const Shared<T> *pointer = get<Shared<T>>();
    return pointer ? pointer->get() : nullptr;
  }
  Instance *instance() const { return is<Instance *>() ? *get<Instance *>() : nullptr; }
  bool isInteger() const { return is<Size>() || is<bool>(); }
  bool isNumber() const { return isInteger() || is<Real>(); }
  bool isSameKind(const Object &other) const { return held.kind == other.held.kind; }

  /// Each of these fails unless the object is of that kind. `what` names it in the message.
  const Tensor &tensor(StringRef what) const;
  Size size(StringRef what) const;
  double real(StringRef what) const;
  StringRef string(StringRef what) const;
  /// Python's truth value.
  bool truth() const;
  [[noreturn]] void reject(StringRef what, StringRef wanted) const;

  /// For messages: "the tuple (1, 2)", "a tensor `f32[4]`".
  std::string describe() const;
  /// As it could be written in a model, cut short if it is long.
  std::string repr() const;

  /// Visits it, or all that it contains at any depth. Fails if that is past the limits.
  void forEachLeaf(function_ref<void(const Object &)> visit) const;
  bool hasUnknown() const;

private:
  /// Those that own something come last, from `Tensor` on.
  using Kinds = std::tuple<None, Unknown, Inferred, Ellipsis, bool, Size, Real, StringRef, DType,
                           Instance *, const Builtin *, const LayerKind *, const Function *,
                           Namespace, Tensor, Shared<Sequence>, Shared<Dict>, Shared<Slice>,
                           Shared<BoundMethod>, Shared<Record>, Shared<Cache>>;

  template <typename T, uint8_t First = 0> static constexpr uint8_t kindOf() {
    if constexpr (std::is_same_v<T, std::tuple_element_t<First, Kinds>>)
      return First;
    else
      return kindOf<T, First + 1>();
  }

  template <typename T> void hold(T value) {
    static_assert(sizeof(T) <= sizeof held.bytes && alignof(T) <= alignof(Held));
    new (held.bytes.data()) T(std::move(value));
    held.kind = kindOf<T>();
  }

  bool owns() const { return held.kind >= kindOf<Tensor>(); }
  template <typename Visit> void visitOwner(Visit visit) const;
  void share(const Object &other);
  void drop();

  /// No kind points into itself, so each moves as its bytes do. Evaluation mostly moves objects,
  /// and with `std::variant` that took a quarter of its time.
  struct Held {
    alignas(int64_t) std::array<std::byte, sizeof(Unknown)> bytes = {};
    uint8_t kind = 0;
  } held;
};

/// Destroys what it holds one level at a time, since a loop can nest containers to any depth.
struct Container {
  std::vector<Object> items;
  /// Changed under a condition that could not be decided, so its items are not to be trusted.
  bool isUncertain = false;

  explicit Container(std::vector<Object> items = {}) : items(std::move(items)) {}
  Container(const Container &) = delete;
  Container &operator=(const Container &) = delete;
  ~Container();
};

struct Sequence : Container {
  using Container::Container;
  bool isList = false;
  /// The size that its length came from, if that was symbolic.
  Size symbolicLength = 0;
  /// Whether it has the attributes `values` and `indices`.
  bool isSelection = false;
};

/// `items` alternates keys and values.
struct Dict : Container {
  using Container::Container;
};

/// `items` are the start, stop and step.
struct Slice : Container {
  using Container::Container;
};

/// `items` holds the receiver alone.
struct BoundMethod : Container {
  using Container::Container;
  StringRef name;
  /// Null for the methods of lists, dicts and layers.
  const Builtin *builtin = nullptr;
  bool isInPlace = false;
};

} // namespace willfit
