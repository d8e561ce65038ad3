// What a `cache` statement declares. This one holds nothing, as outside generation; a runtime's
// decoder makes those that do.
#pragma once

#include "Ops/Core/Arguments.h"

namespace willfit {

class Cache {
public:
  virtual ~Cache() = default;

  /// The method of that name. Gives all that attention may read.
  Tensor append(ArrayRef<Argument> arguments, Builder &builder);
  /// The method of that name, for a state of a fixed size. Gives its argument.
  Tensor store(ArrayRef<Argument> arguments, Builder &builder);
  /// What it holds, in the dtype that it was given; undefined if it is empty.
  virtual Tensor contents() const { return {}; }
  /// Null if it never holds one.
  virtual Tensor *heldTensor() { return nullptr; }
  /// Takes the state of another that the same decoder made.
  virtual void becomeLike(const Cache &other) { *this = other; }
  bool hasGrown() const { return usage == Use::Appended; }
  bool isState() const { return usage == Use::Stored; }

protected:
  virtual Tensor grow(const Tensor &added, int /*axis*/, std::optional<Size> /*window*/) {
    return added;
  }
  virtual void overwrite(const Tensor & /*state*/) {}

private:
  enum class Use : uint8_t { None, Appended, Stored };
  void useAs(Use wanted);

  Use usage = Use::None;
};

} // namespace willfit
