#pragma once

#include "Support/Id.h"
#include "Support/LLVM.h"

namespace willfit {

using ValueId = Id<struct Value>;

/// Operations are copied by the thousand, and `SmallVector` makes two calls for each copy.
template <unsigned Inline> class ValueList : public SmallVector<ValueId, Inline> {
public:
  using SmallVector<ValueId, Inline>::SmallVector;
  using SmallVector<ValueId, Inline>::operator=;
  ValueList() = default;
  ValueList(const ValueList &other) : SmallVector<ValueId, Inline>() { take(other); }
  ValueList(ValueList &&other) noexcept : SmallVector<ValueId, Inline>() {
    if (other.size() > Inline)
      this->swap(other);
    else
      take(other);
  }
  ValueList &operator=(const ValueList &) = default;
  ValueList &operator=(ValueList &&) = default;
  ~ValueList() = default;

private:
  void take(const ValueList &other) {
    if (other.size() > Inline)
      return this->append(other);
    for (ValueId value : other)
      this->push_back(value);
  }
};

} // namespace willfit

namespace llvm {
template <unsigned Inline>
ArrayRef(const willfit::ValueList<Inline> &) -> ArrayRef<willfit::ValueId>;
} // namespace llvm
