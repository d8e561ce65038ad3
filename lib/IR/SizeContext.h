// Owns the symbols, polynomials and guards of one analysis.
#pragma once

#include "IR/Size.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/DenseSet.h>

#include <deque>
#include <map>

namespace willfit {

/// A product of atoms, in ascending order, and its coefficient.
struct Term {
  SmallVector<uint32_t, 2> atoms;
  int64_t coefficient;
};

/// Terms run from the highest degree down, and none is zero.
struct Polynomial {
  SizeContext *context;
  std::vector<Term> terms;
  /// The symbols that it depends on, a bit each; all past the 63rd share the last.
  uint64_t symbols;
  /// Its factors, counting those inside divisions.
  size_t weight;
  /// How many were made before it.
  size_t index;
};

struct Symbol {
  std::string name;
  Size size;
};

class SizeContext {
public:
  /// `batch` is symbol 0.
  explicit SizeContext(int64_t batch);
  SizeContext(const SizeContext &) = delete;
  SizeContext &operator=(const SizeContext &) = delete;

  Size addSymbol(std::string name, int64_t value);
  Size batch() const { return allSymbols.front().size; }
  ArrayRef<Symbol> symbols() const { return allSymbols; }
  std::vector<int64_t> presentValues() const;
  bool dependsOn(Size size, size_t symbol) const;
  /// Whether a decision or a constant rests on the symbol's value.
  bool isGuarded(size_t symbol) const;
  /// The size with `value` in the symbol's place.
  Size substitute(Size size, size_t symbol, Size value);
  std::optional<size_t> findSymbol(StringRef name) const;

  /// Evaluates sizes for other values of the symbols.
  class Valuation {
  public:
    Valuation(const SizeContext &context, std::vector<int64_t> values)
        : context(context), values(std::move(values)),
          isPresent(this->values == context.presentValues()) {}
    int64_t operator()(Size size) {
      if (isPresent || size.isConstant())
        return size.value();
      auto &[polynomial, value] = recent[size.polynomial->index % recent.size()];
      return polynomial == size.polynomial ? value : evaluate(*size.polynomial);
    }
    bool satisfiesGuards();
    bool isOfPresentValues() const { return isPresent; }

  private:
    int64_t evaluate(const Polynomial &polynomial);

    const SizeContext &context;
    std::vector<int64_t> values;
    bool isPresent;
    llvm::DenseMap<const Polynomial *, int64_t> known;
    /// By their indices. A replay asks for a few of them again and again.
    std::array<std::pair<const Polynomial *, int64_t>, 128> recent{};
  };

  /// The symbol at whose present value alone `a` equals `b`, if there is one.
  const Symbol *coincidence(Size a, Size b) const;
  /// Splits a size into its constant and, for each other term, the coefficient and the product.
  std::vector<std::pair<int64_t, std::string>> describeTerms(Size size) const;

private:
  friend class Size;
  friend Size floorDiv(Size a, Size b);

  enum class Operation : uint8_t { Add, Multiply, Divide, Equal, Less };
  using Terms = std::vector<Term>;
  struct Key {
    unsigned operation;
    Size left;
    Size right;
  };
  struct KeyInfo {
    static Key getEmptyKey() { return {~0U, 0, 0}; }
    static Key getTombstoneKey() { return {~1U, 0, 0}; }
    static unsigned getHashValue(const Key &key) {
      return mixSize(mixSize(key.operation, key.left), key.right) >> 32;
    }
    static bool isEqual(const Key &a, const Key &b) {
      return a.operation == b.operation && a.left.identical(b.left) && a.right.identical(b.right);
    }
  };

  /// A symbol, or a floor division that does not simplify.
  struct Atom {
    std::optional<size_t> symbol;
    Size numerator;
    Size denominator;
  };
  struct Guard {
    Operation relation;
    Size left;
    Size right;
    bool holds;
  };

  static SizeContext &of(Size a, Size b);
  static Key keyOf(Operation operation, Size a, Size b);
  static Terms termsOf(Size size);
  Size compute(Operation operation, Size a, Size b, int64_t value);
  bool guard(Operation relation, Size a, Size b, bool holds);
  Size intern(Terms terms);
  Size divide(Size a, Size b);
  Size divideByConstant(Size a, int64_t divisor);
  Size quotientAtom(Size numerator, Size denominator);
  int64_t presentValue(const Atom &atom) const;
  std::string describe(const Term &term, StringRef times) const;

  std::vector<Symbol> allSymbols;
  std::vector<Atom> atoms;
  std::deque<Polynomial> polynomials;
  std::map<std::vector<int64_t>, Size> interned;
  llvm::DenseMap<Key, Size, KeyInfo> results;
  llvm::DenseMap<Key, Size, KeyInfo> quotients;
  llvm::DenseSet<Key, KeyInfo> guarded;
  std::vector<Guard> guards;
  /// Symbols whose value has leaked into constants, as through `range(seq)`.
  uint64_t pinned = 0;
};

} // namespace willfit
