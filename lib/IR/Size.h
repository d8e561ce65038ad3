// Integers that may depend on `batch` and the dims.
//
// A Size carries its present value and, unless it is constant, an interned polynomial. Arithmetic
// is overflow-checked. A comparison is decided by the present values and recorded as a guard, so
// an analysis holds for any other values under which its guards still do.
#pragma once

#include "Support/LLVM.h"

#include <bit>

namespace willfit {

class SizeContext;
struct Polynomial;

class Size {
public:
  constexpr Size(int64_t value = 0) : present(value) {} // NOLINT(*-explicit-*): sizes mix with ints

  /// The present value. Reading it records nothing, so no decision may rest on it.
  int64_t value() const { return present; }
  /// The present value, with a guard that keeps it so.
  int64_t pin() const;
  bool isConstant() const { return !polynomial; }
  /// Whether the two are equal for all values of their symbols.
  bool identical(Size other) const {
    return polynomial == other.polynomial && present == other.present;
  }
  /// Equal for sizes that are identical and not constant.
  const void *identity() const { return polynomial; }
  /// `n`, if this is `n * batch`.
  std::optional<int64_t> batchMultiple() const;
  bool dependsOnBatch() const;
  /// As a Python expression.
  std::string str() const;

  // The operators below deal with the commonest cases, and leave the rest to these.
  static Size add(Size a, Size b);
  static Size multiply(Size a, Size b);
  static bool isEqual(Size a, Size b);
  static bool isLess(Size a, Size b);
  friend Size floorDiv(Size a, Size b);

private:
  friend class SizeContext;
  constexpr Size(int64_t value, const Polynomial *polynomial)
      : present(value), polynomial(polynomial) {}

  int64_t present;
  const Polynomial *polynomial = nullptr;
};

inline Size operator+(Size a, Size b) {
  int64_t value = 0;
  if (a.isConstant() && b.isConstant() && !__builtin_add_overflow(a.value(), b.value(), &value) &&
      value != INT64_MIN)
    return value;
  return Size::add(a, b);
}
inline Size operator*(Size a, Size b) {
  int64_t value = 0;
  if (a.isConstant() && b.isConstant() && !__builtin_mul_overflow(a.value(), b.value(), &value) &&
      value != INT64_MIN)
    return value;
  return a.identical(1) ? b : b.identical(1) ? a : Size::multiply(a, b);
}
Size floorDiv(Size a, Size b);
inline bool operator==(Size a, Size b) {
  return a.identity() == b.identity() ? a.value() == b.value() : Size::isEqual(a, b);
}
inline bool operator<(Size a, Size b) {
  return a.identity() == b.identity() ? a.value() < b.value() : Size::isLess(a, b);
}
inline Size operator-(Size a) { return a * -1; }
inline Size operator-(Size a, Size b) { return a + -b; }
inline Size operator%(Size a, Size b) { return a - floorDiv(a, b) * b; }
inline Size &operator+=(Size &a, Size b) { return a = a + b; }
inline Size &operator*=(Size &a, Size b) { return a = a * b; }
inline bool operator>(Size a, Size b) { return b < a; }
inline bool operator<=(Size a, Size b) { return !(b < a); }
inline bool operator>=(Size a, Size b) { return !(a < b); }
inline Size ceilDiv(Size a, Size b) { return floorDiv(a + b - 1, b); }
Size product(ArrayRef<Size> sizes);

/// A step of Fibonacci hashing, whose high bits are the good ones. LLVM's hash is far slower.
inline uint64_t mixSize(uint64_t hash, Size size) {
  constexpr uint64_t Golden = 0x9E3779B97F4A7C15;
  return (std::rotl(hash, 23) + std::bit_cast<uintptr_t>(size.identity()) +
          static_cast<uint64_t>(size.value())) *
         Golden;
}

int64_t checkedAdd(int64_t a, int64_t b);
int64_t checkedMultiply(int64_t a, int64_t b);

} // namespace willfit

template <> struct fmt::formatter<willfit::Size> : fmt::formatter<fmt::string_view> {
  auto format(willfit::Size size, fmt::format_context &context) const {
    std::string text = size.str();
    if (!size.isConstant())
      text += fmt::format(" (now {})", size.value());
    return fmt::formatter<fmt::string_view>::format(text, context);
  }
};
