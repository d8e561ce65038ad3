// The data in a Python pickle of protocol 2 to 5. Nothing is executed: a pickle that names a class
// or a function is refused.
#pragma once

#include "Support/LLVM.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/Support/Allocator.h>

namespace willfit::snapshot {

/// The message goes after "cannot read FILE: ".
struct ReadError {
  std::string message;
};

template <typename... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments &&...arguments) {
  throw ReadError{fmt::format(format, std::forward<Arguments>(arguments)...)};
}

bool isPickle(StringRef bytes);

/// One word, since a large file has hundreds of millions.
class Datum {
public:
  /// Tuples and sets are lists, and a bool is an integer. Of a wide integer only the low 56 bits
  /// are kept, and of a float or of bytes nothing.
  enum class Type : uint8_t { None, Integer, Wide, Opaque, Text, List, Dict, Unset };

  Datum() = default;
  Datum(Type type, int64_t payload) : bits((payload * 16) + static_cast<int64_t>(type)) {}

  Type type() const { return static_cast<Type>(bits & 15); }
  /// An integer's value, or a number that tells one list or dict from the others.
  int64_t payload() const { return bits >> 4; }

private:
  int64_t bits = 0;
};

class Pickle {
public:
  /// `bytes` must outlive it. Throws ReadError.
  explicit Pickle(StringRef bytes);

  Datum root() const { return stack.back(); }
  /// Empty for anything but a string.
  StringRef text(Datum value) const;
  /// Of a list, or a dict's keys and values in turn. Equal short lists often share theirs.
  ArrayRef<Datum> items(Datum container) const;
  size_t containerCount() const { return containers.size(); }

private:
  struct Container {
    Datum *items = nullptr;
    uint32_t size = 0;
    /// 0 if the items are shared.
    uint32_t capacity = 0;
  };

  /// False at the end.
  bool step();
  StringRef take(uint64_t count);
  uint64_t takeNumber(size_t width);
  void spend(size_t words);
  void push(Datum value);
  void pushLong(StringRef digits);
  void pushText(StringRef characters);
  /// The place on the stack of the first of its last `count` values.
  size_t last(size_t count) const;
  size_t popMark();
  void remember(uint64_t index);
  void recall(uint64_t index);
  /// These two take the stack's values from `first` on.
  void make(Datum::Type type, size_t first);
  void extend(Datum::Type type, size_t first);
  void append(Container &container, Datum::Type type, ArrayRef<Datum> added);
  [[noreturn]] void refuseCode(StringRef module, StringRef name) const;
  [[noreturn]] void refuseDamage() const;

  StringRef bytes;
  size_t position = 0;
  size_t spent = 0;
  std::vector<Datum> stack;
  std::vector<size_t> marks;
  std::vector<Datum> memo;
  std::vector<Container> containers;
  llvm::DenseSet<StringRef> knownLists;
  llvm::BumpPtrAllocator arena;
};

} // namespace willfit::snapshot
