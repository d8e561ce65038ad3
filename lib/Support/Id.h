// Typed 32-bit indices, so that mixing two kinds of id fails to compile.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace willfit {

template <typename Tag> struct Id {
  static constexpr uint32_t Invalid = UINT32_MAX;
  uint32_t index = Invalid;

  constexpr Id() = default;
  constexpr explicit Id(size_t index) : index(static_cast<uint32_t>(index)) {}
  constexpr explicit operator bool() const { return index != Invalid; }
  constexpr bool operator==(const Id &) const = default;
};

/// A vector that only its own kind of id can index.
template <typename IdType, typename T> class IdVector {
public:
  IdVector() = default;
  explicit IdVector(size_t count, const T &value = T()) : items(count, value) {}

  IdType add(T item) {
    items.push_back(std::move(item));
    return IdType(items.size() - 1);
  }
  T &operator[](IdType id) { return items[id.index]; }
  const T &operator[](IdType id) const { return items[id.index]; }
  void reserve(size_t count) { items.reserve(count); }
  size_t capacity() const { return items.capacity(); }
  size_t size() const { return items.size(); }
  auto begin() { return items.begin(); }
  auto end() { return items.end(); }
  auto begin() const { return items.begin(); }
  auto end() const { return items.end(); }

private:
  std::vector<T> items;
};

} // namespace willfit
