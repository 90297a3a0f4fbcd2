#include "graph/dim.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "graph/open_size.h"

namespace cntk {
namespace {

// Each product of two sizes could otherwise square the length of a polynomial.
constexpr size_t kLongestText = 1 << 16;
constexpr size_t kMostTerms = 4096;
constexpr size_t kMostFactors = 64;

[[noreturn]] void refuse_intricate() { refuse("a size depends on the inputs' sizes in too intricate a way"); }

int64_t checked_sum(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("a size overflows");
  return sum;
}

int64_t checked_product(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) fail("a size overflows");
  return result;
}

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b <= 0) fail("a size is divided by {}", b);
  return a / b - (a % b < 0 ? 1 : 0);
}

/// The same for either order of the operands.
std::string call_text(std::string_view function, const Dim& a, const Dim& b) {
  const std::string first = a.to_string();
  const std::string second = b.to_string();
  return format("{}({},{})", function, std::max(first, second), std::min(first, second));
}

}  // namespace

void Sizes::set(std::string_view symbol, int64_t value) {
  for (auto& [name, known] : values_) {
    if (name == symbol) {
      known = value;
      return;
    }
  }
  values_.emplace_back(symbol, value);
}

int64_t Sizes::get(std::string_view symbol) const {
  for (const auto& [name, value] : values_) {
    if (name == symbol) return value;
  }
  fail("no input gives the size {}", quote(symbol));
}

bool Sizes::has(std::string_view symbol) const {
  return std::ranges::any_of(values_, [&](const auto& entry) { return entry.first == symbol; });
}

struct Dim::Factor {
  enum class Kind : uint8_t { symbol, floor_div, min, max };
  Kind kind;
  std::string text;  // identifies the factor
  Dim a, b;
  bool is_safe = true;  // never negative

  bool operator==(const Factor& other) const { return text == other.text; }
  auto operator<=>(const Factor& other) const { return text <=> other.text; }
};

struct Dim::Term {
  std::vector<Factor> factors;  // sorted
  int64_t coefficient;

  bool operator==(const Term&) const = default;
};

Dim Dim::symbol(std::string name) { return of(Factor{Factor::Kind::symbol, std::move(name), {}, {}}); }

Dim Dim::of(Factor factor) {
  if (factor.text.size() > kLongestText) refuse_intricate();
  return of(std::vector<Term>{{{std::move(factor)}, 1}});
}

Dim Dim::of(std::vector<Term> terms) {
  std::ranges::sort(terms, {}, &Term::factors);
  Dim dim;
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      dim.constant_ = checked_sum(dim.constant_, term.coefficient);
    } else if (!merged.empty() && merged.back().factors == term.factors) {
      merged.back().coefficient = checked_sum(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) dim.terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
  return dim;
}

std::vector<Dim::Term> Dim::all_terms() const {
  std::vector<Term> terms = terms_ ? *terms_ : std::vector<Term>{};
  if (constant_ != 0) terms.push_back({{}, constant_});
  return terms;
}

bool Dim::never_negative() const {
  constexpr int kMostSplits = 5;
  return never_negative(kMostSplits);
}

bool Dim::never_negative(int splits_left) const {
  using Kind = Factor::Kind;
  if (!terms_) return constant_ >= 0;
  const auto is_safe = [](const Term& term) {
    return term.coefficient > 0 && std::ranges::all_of(term.factors, &Factor::is_safe);
  };
  if (constant_ >= 0 && std::ranges::all_of(*terms_, is_safe)) return true;

  // Each case of a minimum or maximum is tried in its place. Where both must hold, it is best to split first.
  const auto needs_both = [](const Term& term) {
    return term.factors[0].kind == (term.coefficient > 0 ? Kind::min : Kind::max);
  };
  const Term* split = nullptr;
  for (const Term& term : *terms_) {
    const Factor& factor = term.factors[0];
    const bool is_open = factor.kind == Kind::symbol || (factor.kind == Kind::floor_div && !factor.b.is_constant());
    if (term.factors.size() == 1 && !is_open && (split == nullptr || needs_both(term))) split = &term;
  }
  if (split == nullptr || splits_left == 0) return false;
  const Factor& factor = split->factors[0];
  const Dim rest = *this - of(std::vector{*split});
  const auto holds = [&](const Dim& bound) { return bound.never_negative(splits_left - 1); };
  if (factor.kind == Kind::floor_div) {
    const Dim least = split->coefficient > 0 ? factor.a - factor.b + 1 : factor.a;
    return holds(rest * factor.b + least * split->coefficient + factor.b - 1);
  }
  const bool first = holds(rest + factor.a * split->coefficient);
  return first == needs_both(*split) ? holds(rest + factor.b * split->coefficient) : first;
}

int64_t Dim::constant() const {
  if (terms_) throw OpenSize(*this, format("a fixed size is needed here, but it is {}", to_string()));
  return constant_;
}

bool Dim::is_symbol() const {
  if (!terms_ || constant_ != 0 || terms_->size() != 1) return false;
  const Term& term = terms_->front();
  return term.coefficient == 1 && term.factors.size() == 1 && term.factors[0].kind == Factor::Kind::symbol;
}

void Dim::collect_symbols(std::vector<std::string>& symbols) const {
  if (!terms_) return;
  for (const Term& term : *terms_) {
    for (const Factor& factor : term.factors) {
      if (factor.kind == Factor::Kind::symbol && std::ranges::count(symbols, factor.text) == 0) {
        symbols.push_back(factor.text);
      }
      factor.a.collect_symbols(symbols);
      factor.b.collect_symbols(symbols);
    }
  }
}

int64_t Dim::evaluate(const Sizes& sizes) const {
  if (!terms_) return constant_;
  const auto value_of = [&](const Factor& factor) {
    if (factor.kind == Factor::Kind::symbol) return sizes.get(factor.text);
    const int64_t a = factor.a.evaluate(sizes);
    const int64_t b = factor.b.evaluate(sizes);
    if (factor.kind == Factor::Kind::max) return std::max(a, b);
    return factor.kind == Factor::Kind::min ? std::min(a, b) : floor_quotient(a, b);
  };
  int64_t sum = constant_;
  for (const Term& term : *terms_) {
    int64_t value = term.coefficient;
    for (const Factor& factor : term.factors) value = checked_product(value, value_of(factor));
    sum = checked_sum(sum, value);
  }
  return sum;
}

Dim Dim::substitute(std::string_view symbol, const Dim& replacement) const {
  if (!terms_) return *this;
  const auto value_of = [&](const Factor& factor) {
    if (factor.kind == Factor::Kind::symbol) return factor.text == symbol ? replacement : of(factor);
    const Dim a = factor.a.substitute(symbol, replacement);
    const Dim b = factor.b.substitute(symbol, replacement);
    if (factor.kind == Factor::Kind::max) return max(a, b);
    return factor.kind == Factor::Kind::min ? min(a, b) : floor_div(a, b);
  };
  Dim sum = constant_;
  for (const Term& term : *terms_) {
    Dim value = term.coefficient;
    for (const Factor& factor : term.factors) value = value * value_of(factor);
    sum = sum + value;
  }
  return sum;
}

std::string Dim::to_string() const {
  if (!terms_) return std::to_string(constant_);
  std::string text;
  for (const Term& term : all_terms()) {
    std::vector<std::string> parts;
    if (term.coefficient != 1 || term.factors.empty()) parts.push_back(std::to_string(term.coefficient));
    for (const Factor& factor : term.factors) parts.push_back(factor.text);
    text += (text.empty() || term.coefficient < 0 ? "" : "+") + join(parts, "*");
  }
  return text;
}

bool operator==(const Dim& a, const Dim& b) {
  return a.constant_ == b.constant_ && (a.terms_ == b.terms_ || (a.terms_ && b.terms_ && *a.terms_ == *b.terms_));
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() || b.is_constant()) {
    Dim sum = a.is_constant() ? b : a;
    sum.constant_ = checked_sum(a.constant_, b.constant_);
    return sum;
  }
  std::vector<Dim::Term> terms = a.all_terms();
  std::ranges::move(b.all_terms(), std::back_inserter(terms));
  return Dim::of(std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_product(a.constant_, b.constant_);
  std::vector<Dim::Term> terms;
  for (const Dim::Term& left : a.all_terms()) {
    for (const Dim::Term& right : b.all_terms()) {
      if (terms.size() == kMostTerms || left.factors.size() + right.factors.size() > kMostFactors) refuse_intricate();
      terms.push_back({{}, checked_product(left.coefficient, right.coefficient)});
      std::ranges::merge(left.factors, right.factors, std::back_inserter(terms.back().factors));
    }
  }
  return Dim::of(std::move(terms));
}

Dim floor_div(const Dim& a, const Dim& b) {
  using Kind = Dim::Factor::Kind;
  if (b.is_constant() && (a.is_constant() || b.constant_ <= 0)) return floor_quotient(a.constant_, b.constant_);
  // Long division takes out of the floor whatever it can.
  const auto leading = [](const Dim& dim) {
    return std::ranges::max(dim.all_terms(), {},
                            [](const Dim::Term& term) { return std::pair(term.factors.size(), term.factors); });
  };
  const Dim::Term divisor = leading(b);
  Dim quotient;
  Dim remainder;
  size_t steps = 0;
  for (Dim rest = a; rest != 0;) {
    if (++steps > kMostTerms) refuse_intricate();
    const Dim::Term term = leading(rest);
    if (term.coefficient == INT64_MIN) fail("a size overflows");
    if (term.coefficient % divisor.coefficient == 0 && std::ranges::includes(term.factors, divisor.factors)) {
      Dim::Term ratio{{}, term.coefficient / divisor.coefficient};
      std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(ratio.factors));
      const Dim part = Dim::of(std::vector{ratio});
      quotient = quotient + part;
      rest = rest - part * b;
    } else {
      remainder = remainder + Dim::of(std::vector{term});
      rest = rest - Dim::of(std::vector{term});
    }
  }
  if (remainder == 0) return quotient;
  if (b.is_constant()) {
    const int64_t whole = floor_quotient(remainder.constant_, b.constant_);
    quotient = quotient + whole;
    remainder = remainder - b * whole;
    if (remainder.is_constant()) return quotient;
    const auto& [factors, coefficient] = remainder.terms_->front();
    if (const Dim::Factor& inner = factors[0]; remainder.terms_->size() == 1 && factors.size() == 1 &&
                                               coefficient == 1 && inner.kind == Kind::floor_div &&
                                               inner.b.is_constant()) {
      return quotient + floor_div(inner.a + inner.b * remainder.constant_, inner.b * b);
    }
  } else if (b.all_terms().size() > 1) {
    // What is left of a division by a sum may be negative, though the whole is not.
    quotient = 0;
    remainder = a;
  }
  std::string text = format("floor(({})/({}))", remainder.to_string(), b.to_string());
  return quotient + Dim::of(Dim::Factor{Kind::floor_div, std::move(text), remainder, b, remainder.never_negative()});
}

Dim min(const Dim& a, const Dim& b) {
  if ((b - a).never_negative()) return a;
  if ((a - b).never_negative()) return b;
  return Dim::of(
      Dim::Factor{Dim::Factor::Kind::min, call_text("min", a, b), a, b, a.never_negative() && b.never_negative()});
}

Dim max(const Dim& a, const Dim& b) {
  if ((a - b).never_negative()) return a;
  if ((b - a).never_negative()) return b;
  return Dim::of(
      Dim::Factor{Dim::Factor::Kind::max, call_text("max", a, b), a, b, a.never_negative() || b.never_negative()});
}

std::vector<DimStep> Dim::steps() const {
  using Kind = DimStep::Kind;
  std::vector<DimStep> all;
  for (const Term& term : all_terms()) {
    const size_t start = all.size();
    if (term.coefficient != 1 || term.factors.empty()) all.push_back({Kind::number, term.coefficient});
    for (const Factor& factor : term.factors) {
      const bool follows = all.size() > start;
      if (factor.kind == Factor::Kind::symbol) {
        all.push_back({Kind::symbol, 0, factor.text});
      } else if (factor.kind == Factor::Kind::max) {
        for (const Dim* part : {&factor.a, &factor.b}) std::ranges::move((0 - *part).steps(), std::back_inserter(all));
        all.insert(all.end(), {{Kind::min}, {Kind::number, -1}, {Kind::multiply}});
      } else {
        for (const Dim* part : {&factor.a, &factor.b}) std::ranges::move(part->steps(), std::back_inserter(all));
        all.push_back({factor.kind == Factor::Kind::min ? Kind::min : Kind::floor_div});
      }
      if (follows) all.push_back({Kind::multiply});
    }
    if (start > 0) all.push_back({Kind::add});
  }
  if (all.empty()) all.push_back({Kind::number});
  return all;
}

Dim Dim::from_steps(std::span<const DimStep> steps) {
  using Kind = DimStep::Kind;
  Shape stack;
  for (const auto& [kind, number, name] : steps) {
    if (kind == Kind::number || kind == Kind::symbol) {
      stack.push_back(kind == Kind::number ? Dim(number) : symbol(name));
      continue;
    }
    if (stack.size() < 2) fail("a size is damaged");
    const Dim b = stack.back();
    stack.pop_back();
    Dim& a = stack.back();
    a = kind == Kind::add ? a + b : kind == Kind::multiply ? a * b : kind == Kind::min ? min(a, b) : floor_div(a, b);
  }
  if (stack.size() != 1) fail("a size is damaged");
  return stack[0];
}

Shape to_shape(std::span<const int64_t> extents) { return {extents.begin(), extents.end()}; }

bool is_static(std::span<const Dim> shape) { return std::ranges::all_of(shape, &Dim::is_constant); }

Extents evaluate(std::span<const Dim> shape, const Sizes& sizes) {
  Extents extents;
  extents.reserve(shape.size());
  for (const Dim& dim : shape) extents.push_back(dim.evaluate(sizes));
  return extents;
}

Dim product(std::span<const Dim> shape) {
  Dim count = 1;
  for (const Dim& dim : shape) count = count * dim;
  return count;
}

std::string to_string(std::span<const Dim> shape) {
  std::vector<std::string> parts;
  for (const Dim& dim : shape) parts.push_back(dim.to_string());
  return "[" + join(parts) + "]";
}

Shape axes_of(const Shape& shape, size_t begin, size_t end) {
  end = std::min(end, shape.size());
  if (begin > end) fail("the shape {} has too few axes", to_string(shape));
  return {shape.begin() + static_cast<ptrdiff_t>(begin), shape.begin() + static_cast<ptrdiff_t>(end)};
}

Shape operator+(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

}  // namespace cntk
