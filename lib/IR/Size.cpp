// Sizes are kept in a normal form, so that equal expressions are one pointer: a sorted sum of
// products of atoms, where a division has had every whole multiple of its divisor taken out. Two
// stride-2 convolutions of `side` thus give `(side + 3)//4` by any route.
#include "IR/Size.h"

#include "IR/SizeContext.h"
#include "Support/Diagnostic.h"
#include "Support/Limits.h"
#include "Support/Steps.h"
#include "Support/Text.h"

#include <numeric>

namespace willfit {

[[noreturn]] static void overflow() { fail(Diag::Overflow, "a size here does not fit in 64 bits"); }

// The most negative value is refused too: it cannot be negated.
int64_t checkedAdd(int64_t a, int64_t b) {
  if (__builtin_add_overflow(a, b, &a) || a == INT64_MIN)
    overflow();
  return a;
}

int64_t checkedMultiply(int64_t a, int64_t b) {
  if (__builtin_mul_overflow(a, b, &a) || a == INT64_MIN)
    overflow();
  return a;
}

static int64_t floorQuotient(int64_t a, int64_t b) {
  if (b == 0)
    fail(Diag::InvalidArgument, "division by zero");
  return (a / b) - (a % b != 0 && (a < 0) != (b < 0));
}

static uint64_t symbolBit(size_t symbol) { return uint64_t{1} << std::min<size_t>(symbol, 63); }

static bool precedes(const Term &a, const Term &b) {
  return a.atoms.size() != b.atoms.size() ? a.atoms.size() > b.atoms.size() : a.atoms < b.atoms;
}

static void normalize(std::vector<Term> &terms) {
  llvm::sort(terms, precedes);
  for (size_t i = 1; i < terms.size(); ++i)
    if (terms[i].atoms == terms[i - 1].atoms)
      terms[i].coefficient =
          checkedAdd(terms[i].coefficient, std::exchange(terms[i - 1].coefficient, 0));
  llvm::erase_if(terms, [](const Term &term) { return term.coefficient == 0; });
}

static void addProduct(std::vector<Term> &sum, ArrayRef<Term> left, ArrayRef<Term> right) {
  for (const Term &a : left)
    for (const Term &b : right) {
      Term &term = sum.emplace_back(Term{{}, checkedMultiply(a.coefficient, b.coefficient)});
      std::merge(a.atoms.begin(), a.atoms.end(), b.atoms.begin(), b.atoms.end(),
                 std::back_inserter(term.atoms));
    }
}

/// Long division; nothing if it leaves a remainder.
static std::optional<std::vector<Term>> divideExactly(std::vector<Term> rest,
                                                      ArrayRef<Term> divisor) {
  std::vector<Term> quotient;
  const Term &lead = divisor.front();
  while (!rest.empty()) {
    const Term &top = rest.front();
    if (top.coefficient % lead.coefficient != 0 || quotient.size() > limits::SizeFactors ||
        !std::includes(top.atoms.begin(), top.atoms.end(), lead.atoms.begin(), lead.atoms.end()))
      return std::nullopt;
    Term step{{}, top.coefficient / lead.coefficient};
    std::set_difference(top.atoms.begin(), top.atoms.end(), lead.atoms.begin(), lead.atoms.end(),
                        std::back_inserter(step.atoms));
    addProduct(rest, Term{step.atoms, -step.coefficient}, divisor);
    normalize(rest);
    quotient.push_back(std::move(step));
  }
  return quotient;
}

SizeContext::SizeContext(int64_t batch) { addSymbol("batch", batch); }

Size SizeContext::addSymbol(std::string name, int64_t value) {
  atoms.push_back({allSymbols.size(), value, 1});
  Size size = intern({Term{{static_cast<uint32_t>(atoms.size() - 1)}, 1}});
  allSymbols.push_back({std::move(name), size});
  return size;
}

std::vector<int64_t> SizeContext::presentValues() const {
  std::vector<int64_t> values;
  values.reserve(allSymbols.size());
  for (const Symbol &symbol : allSymbols)
    values.push_back(symbol.size.value());
  return values;
}

bool SizeContext::dependsOn(Size size, size_t symbol) const {
  return size.polynomial && (size.polynomial->symbols & symbolBit(symbol)) != 0;
}

bool SizeContext::isGuarded(size_t symbol) const {
  return llvm::any_of(guards, [&](const Guard &guard) {
    return dependsOn(guard.left, symbol) || dependsOn(guard.right, symbol);
  });
}

Size SizeContext::substitute(Size size, size_t symbol, Size value) {
  if (!dependsOn(size, symbol))
    return size;
  Size sum = 0;
  for (const Term &term : size.polynomial->terms) {
    Size part = term.coefficient;
    for (uint32_t index : term.atoms) {
      Atom atom = atoms[index];
      if (!atom.symbol)
        part *= floorDiv(substitute(atom.numerator, symbol, value),
                         substitute(atom.denominator, symbol, value));
      else
        part *= *atom.symbol == symbol ? value : allSymbols[*atom.symbol].size;
    }
    sum += part;
  }
  return sum;
}

std::optional<size_t> SizeContext::findSymbol(StringRef name) const {
  auto found = llvm::find_if(allSymbols, [&](const Symbol &each) { return each.name == name; });
  return found == allSymbols.end() ? std::nullopt
                                   : std::optional<size_t>(found - allSymbols.begin());
}

SizeContext &SizeContext::of(Size a, Size b) {
  return *(a.polynomial ? a.polynomial : b.polynomial)->context;
}

SizeContext::Key SizeContext::keyOf(Operation operation, Size a, Size b) {
  return {static_cast<unsigned>(operation), a, b};
}

SizeContext::Terms SizeContext::termsOf(Size size) {
  if (size.polynomial)
    return size.polynomial->terms;
  Terms terms;
  if (size.present != 0)
    terms.emplace_back().coefficient = size.present;
  return terms;
}

int64_t SizeContext::presentValue(const Atom &atom) const {
  return floorQuotient(atom.numerator.present, atom.denominator.present);
}

Size SizeContext::intern(Terms terms) {
  StepBudget::spend(steps::Polynomial);
  normalize(terms);
  if (terms.empty() || terms.front().atoms.empty())
    return terms.empty() ? 0 : terms.front().coefficient;
  std::vector<int64_t> key;
  Polynomial polynomial{this, {}, 0, 0, polynomials.size()};
  int64_t value = 0;
  for (const Term &term : terms) {
    key.insert(key.end(), {term.coefficient, static_cast<int64_t>(term.atoms.size())});
    llvm::append_range(key, term.atoms);
    int64_t part = term.coefficient;
    for (uint32_t index : term.atoms) {
      const Atom &atom = atoms[index];
      part = checkedMultiply(part, presentValue(atom));
      polynomial.weight += 1;
      polynomial.symbols |= atom.symbol ? symbolBit(*atom.symbol) : 0;
      for (const Polynomial *inner : {atom.numerator.polynomial, atom.denominator.polynomial}) {
        polynomial.symbols |= inner ? inner->symbols : 0;
        polynomial.weight += inner ? inner->weight : 0;
      }
    }
    value = checkedAdd(value, part);
  }
  auto [entry, isNew] = interned.try_emplace(std::move(key));
  if (isNew) {
    polynomial.terms = std::move(terms);
    entry->second = Size(value, &polynomials.emplace_back(std::move(polynomial)));
  }
  return entry->second;
}

Size SizeContext::quotientAtom(Size numerator, Size denominator) {
  Key key = keyOf(Operation::Divide, numerator, denominator);
  if (auto found = quotients.find(key); found != quotients.end())
    return found->second;
  atoms.push_back({std::nullopt, numerator, denominator});
  return quotients[key] = intern({Term{{static_cast<uint32_t>(atoms.size() - 1)}, 1}});
}

Size SizeContext::divideByConstant(Size a, int64_t divisor) {
  if (divisor < 0)
    return floorDiv(-a, -divisor);
  Terms whole;
  Terms rest;
  int64_t common = divisor;
  for (const Term &term : termsOf(a)) {
    if (term.atoms.empty()) {
      int64_t quotient = floorQuotient(term.coefficient, divisor);
      whole.push_back({{}, quotient});
      rest.push_back({{}, checkedAdd(term.coefficient, checkedMultiply(-quotient, divisor))});
    } else if (term.coefficient % divisor == 0) {
      whole.push_back({term.atoms, term.coefficient / divisor});
    } else {
      rest.push_back(term);
      common = std::gcd(common, term.coefficient);
    }
  }
  for (Term &term : rest)
    term.coefficient /= common;
  divisor /= common;
  Size remainder = intern(rest);
  if (remainder.isConstant())
    return intern(whole);
  if (remainder.polynomial->terms.front().coefficient < 0)
    return intern(whole) - floorDiv(divisor - 1 - remainder, divisor);
  // (n // d + c) // e is (n + c * d) // (d * e).
  const Terms &terms = remainder.polynomial->terms;
  if (terms[0].coefficient == 1 && terms[0].atoms.size() == 1 &&
      (terms.size() == 1 || terms[1].atoms.empty())) {
    Atom inner = atoms[terms[0].atoms[0]];
    Size offset = terms.size() == 1 ? 0 : terms[1].coefficient;
    if (!inner.symbol && inner.denominator.isConstant() &&
        std::max(inner.denominator.present, divisor) < INT32_MAX)
      return intern(whole) +
             floorDiv(inner.numerator + offset * inner.denominator, inner.denominator * divisor);
  }
  return intern(whole) + quotientAtom(remainder, divisor);
}

Size SizeContext::divide(Size a, Size b) {
  if (b.isConstant())
    return divideByConstant(a, b.present);
  if (std::optional<Terms> quotient = divideExactly(termsOf(a), b.polynomial->terms))
    return intern(*quotient);
  // Cancel a common symbolic factor, as in (batch * seq) // (2 * batch).
  const Terms &divisor = b.polynomial->terms;
  if (divisor.size() == 1)
    if (std::optional<Terms> rest = divideExactly(termsOf(a), Term{divisor[0].atoms, 1}))
      return floorDiv(intern(*rest), divisor[0].coefficient);
  return quotientAtom(a, b);
}

Size SizeContext::compute(Operation operation, Size a, Size b, int64_t value) {
  Key key = keyOf(operation, a, b);
  if (auto found = results.find(key); found != results.end())
    return found->second;
  Size result;
  if (operation == Operation::Divide) {
    result = divide(a, b);
  } else {
    Terms terms;
    if (operation == Operation::Multiply) {
      addProduct(terms, termsOf(a), termsOf(b));
    } else {
      terms = termsOf(a);
      llvm::append_range(terms, termsOf(b));
    }
    result = intern(std::move(terms));
  }
  assert(result.present == value && "simplification changed a size");
  if (result.polynomial && result.polynomial->weight > limits::SizeFactors) {
    result.pin();
    result = value;
  }
  return results[key] = result;
}

bool SizeContext::guard(Operation relation, Size a, Size b, bool holds) {
  if (guarded.insert(keyOf(relation, a, b)).second) {
    guards.push_back({relation, a, b, holds});
    StepBudget::spend(steps::Guard);
  }
  return holds;
}

int64_t SizeContext::Valuation::evaluate(const Polynomial &polynomial) {
  auto remember = [&](int64_t value) {
    recent[polynomial.index % recent.size()] = {&polynomial, value};
    return value;
  };
  if (auto found = known.find(&polynomial); found != known.end())
    return remember(found->second);
  int64_t sum = 0;
  for (const Term &term : polynomial.terms) {
    int64_t part = term.coefficient;
    for (uint32_t index : term.atoms) {
      const Atom &atom = context.atoms[index];
      part = checkedMultiply(
          part, atom.symbol ? values[*atom.symbol]
                            : floorQuotient((*this)(atom.numerator), (*this)(atom.denominator)));
    }
    sum = checkedAdd(sum, part);
  }
  return remember(known[&polynomial] = sum);
}

bool SizeContext::Valuation::satisfiesGuards() {
  return llvm::all_of(context.guards, [&](const Guard &guard) {
    int64_t left = (*this)(guard.left);
    int64_t right = (*this)(guard.right);
    return guard.holds == (guard.relation == Operation::Equal ? left == right : left < right);
  });
}

const Symbol *SizeContext::coincidence(Size a, Size b) const {
  Size difference = a - b;
  if (difference.isConstant() || (difference.polynomial->symbols & pinned) != 0)
    return nullptr;
  for (size_t symbol = 0; symbol < allSymbols.size(); ++symbol) {
    // Divisions make some equalities hold periodically, as a U-Net's do at every multiple of 16.
    auto holdsAt = [&](int64_t scale, int64_t offset) {
      try {
        std::vector<int64_t> values = presentValues();
        values[symbol] = checkedAdd(checkedMultiply(values[symbol], scale), offset);
        return values[symbol] > 0 && Valuation(*this, values)(difference) == 0;
      } catch (const Failure &) {
        return false;
      }
    };
    if (dependsOn(difference, symbol) && !holdsAt(2, 0) && !holdsAt(1, 1 << 10))
      return &allSymbols[symbol];
  }
  return nullptr;
}

std::string SizeContext::describe(const Term &term, StringRef times) const {
  auto grouped = [](Size size, bool isDivisor) {
    std::string text = size.str();
    return text.find_first_of(isDivisor ? " */" : " ") == std::string::npos ? text
                                                                            : "(" + text + ")";
  };
  bool standsAlone = term.atoms.size() == 1 && term.coefficient == 1;
  auto factor = [&](uint32_t index) {
    const Atom &atom = atoms[index];
    if (atom.symbol)
      return allSymbols[*atom.symbol].name;
    std::string text = grouped(atom.numerator, false) + "//" + grouped(atom.denominator, true);
    return standsAlone && times == "*" ? text : "(" + text + ")";
  };
  return joinMapped(term.atoms, factor, times);
}

std::vector<std::pair<int64_t, std::string>> SizeContext::describeTerms(Size size) const {
  Terms terms = termsOf(size);
  llvm::stable_sort(terms, [](auto &a, auto &b) { return a.atoms.size() < b.atoms.size(); });
  std::vector<std::pair<int64_t, std::string>> described;
  for (const Term &term : terms)
    described.emplace_back(term.coefficient, describe(term, " × "));
  return described;
}

int64_t Size::pin() const {
  if (polynomial) {
    polynomial->context->pinned |= polynomial->symbols;
    polynomial->context->guard(SizeContext::Operation::Equal, *this, present, true);
  }
  return present;
}

std::optional<int64_t> Size::batchMultiple() const {
  if (!polynomial || polynomial->terms.size() != 1)
    return std::nullopt;
  const Term &term = polynomial->terms.front();
  bool isBatch = term.atoms.size() == 1 && term.atoms[0] == 0 && term.coefficient > 0;
  return isBatch ? std::optional(term.coefficient) : std::nullopt;
}

bool Size::dependsOnBatch() const { return polynomial && polynomial->context->dependsOn(*this, 0); }

std::string Size::str() const {
  if (!polynomial)
    return std::to_string(present);
  std::string text;
  for (const Term &term : polynomial->terms) {
    bool isNegative = term.coefficient < 0;
    text += text.empty() ? (isNegative ? "-" : "") : (isNegative ? " - " : " + ");
    if (term.atoms.empty() || std::abs(term.coefficient) != 1)
      text += std::to_string(std::abs(term.coefficient)) + (term.atoms.empty() ? "" : "*");
    text += polynomial->context->describe(term, "*");
  }
  return text;
}

Size Size::add(Size a, Size b) {
  int64_t value = checkedAdd(a.present, b.present);
  if (a.isConstant() && b.isConstant())
    return value;
  return SizeContext::of(a, b).compute(SizeContext::Operation::Add, a, b, value);
}

Size Size::multiply(Size a, Size b) {
  int64_t value = checkedMultiply(a.present, b.present);
  if (a.isConstant() && b.isConstant())
    return value;
  return SizeContext::of(a, b).compute(SizeContext::Operation::Multiply, a, b, value);
}

Size floorDiv(Size a, Size b) {
  int64_t value = floorQuotient(a.present, b.present);
  if (a.isConstant() && b.isConstant())
    return value;
  return SizeContext::of(a, b).compute(SizeContext::Operation::Divide, a, b, value);
}

bool Size::isEqual(Size a, Size b) {
  return SizeContext::of(a, b).guard(SizeContext::Operation::Equal, a, b, a.present == b.present);
}

bool Size::isLess(Size a, Size b) {
  return SizeContext::of(a, b).guard(SizeContext::Operation::Less, a, b, a.present < b.present);
}

Size product(ArrayRef<Size> sizes) {
  // Constants are gathered first, since a product with a symbol is a lookup.
  Size constant = 1;
  Size symbolic = 1;
  for (Size size : sizes)
    (size.isConstant() ? constant : symbolic) *= size;
  return constant * symbolic;
}

} // namespace willfit
