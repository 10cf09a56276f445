#include "ir/dim.h"

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <set>

#include "base/limits.h"
#include "kerf/base/error.h"

namespace kerf::ir {
namespace {

// A short text could otherwise multiply out to millions of terms.
constexpr size_t kLongestText = 16384;

thread_local Assumptions* assumptions = nullptr;

[[noreturn]] void Overflow() { throw Error("a size is too large to compute with"); }

int64_t CheckedSum(int64_t x, int64_t y) {
  if (__builtin_add_overflow(x, y, &x)) Overflow();
  return x;
}

int64_t CheckedProduct(int64_t x, int64_t y) {
  if (__builtin_mul_overflow(x, y, &x)) Overflow();
  return x;
}

bool IsInName(char c) { return absl::ascii_isalnum(c) || c == '_'; }

int64_t FloorOf(int64_t x, int64_t divisor) { return x / divisor - (x % divisor < 0 ? 1 : 0); }

}  // namespace

struct Dim::Interval {
  int64_t least, most;
};

// A symbol, or a quotient. Neither is ever negative unless its dividend is.
struct Dim::Factor {
  std::string text;
  std::string symbol;
  int64_t bound = 0;
  Dim dividend;
  int64_t divisor = 0;

  bool operator==(const Factor& other) const { return text == other.text; }
  bool operator<(const Factor& other) const { return text < other.text; }
};

struct Dim::Terms {
  std::map<std::vector<Factor>, int64_t> coefficients;  // By sorted factors. None is zero.
  bool is_unknown = false;
  Interval range = {0, 0};
};

Dim Dim::Of(int64_t constant, Terms terms) {
  std::erase_if(terms.coefficients, [](const auto& term) { return term.second == 0; });
  Dim dim = constant;
  if (terms.coefficients.empty()) return dim;
  size_t length = 0;
  terms.range = {0, 0};
  for (const auto& [factors, coefficient] : terms.coefficients) {
    Interval term = {coefficient, coefficient};
    for (const Factor& factor : factors) {
      length += factor.text.size();
      Interval by = {0, factor.bound};
      if (factor.divisor > 0) {
        const auto [least, most] = factor.dividend.Range();
        by = {FloorOf(least, factor.divisor), FloorOf(most, factor.divisor)};
      }
      const auto [least, most] =
          std::minmax({CheckedProduct(term.least, by.least), CheckedProduct(term.least, by.most),
                       CheckedProduct(term.most, by.least), CheckedProduct(term.most, by.most)});
      term = {least, most};
    }
    terms.range = {CheckedSum(terms.range.least, term.least),
                   CheckedSum(terms.range.most, term.most)};
  }
  if (length > kLongestText) throw Error("a size has too many terms");
  dim.terms_ = std::make_shared<const Terms>(std::move(terms));
  return dim;
}

Dim Dim::Of(Factor factor) { return Of(0, {{{{std::move(factor)}, 1}}}); }

const Dim::Terms& Dim::terms() const {
  static const auto* const none = new Terms;
  return terms_ != nullptr ? *terms_ : *none;
}

Dim Dim::Symbol(const std::string& name, int64_t bound) {
  if (bound < 0 || bound > limits::kElements) Overflow();
  if (name.empty() || !absl::ascii_isalpha(name[0]) || !std::ranges::all_of(name, IsInName))
    throw Error(fmt::format("the size {:?} needs a name of letters, digits and underscores", name));
  return Of({.text = fmt::format("{}..{}", name, bound), .symbol = name, .bound = bound});
}

Dim Dim::Unknown() {
  Dim dim;
  dim.terms_ = std::make_shared<const Terms>(Terms{.is_unknown = true});
  return dim;
}

bool Dim::is_unknown() const { return terms().is_unknown; }

const Dim::Factor* Dim::OnlyFactor() const {
  if (constant_ != 0 || terms().coefficients.size() != 1) return nullptr;
  const auto& [factors, coefficient] = *terms().coefficients.begin();
  return coefficient == 1 && factors.size() == 1 ? factors.data() : nullptr;
}

std::optional<std::string> Dim::symbol() const {
  const Factor* only = OnlyFactor();
  return only != nullptr && only->divisor == 0 ? std::optional(only->symbol) : std::nullopt;
}

std::optional<std::pair<Dim, int64_t>> Dim::quotient() const {
  const Factor* only = OnlyFactor();
  if (only == nullptr || only->divisor == 0) return std::nullopt;
  return std::pair(only->dividend, only->divisor);
}

std::vector<Dim::Monomial> Dim::monomials() const {
  std::vector<Monomial> all;
  for (const auto& [factors, coefficient] : terms().coefficients) {
    Monomial& monomial = all.emplace_back(coefficient);
    for (const Factor& factor : factors) monomial.factors.push_back(Of(factor));
  }
  if (constant_ != 0) all.push_back({constant_});
  return all;
}

std::vector<std::string> Dim::symbols() const {
  std::vector<std::string> names;
  for (const auto& [factors, coefficient] : terms().coefficients) {
    for (const Factor& factor : factors) {
      if (factor.divisor == 0) names.push_back(factor.symbol);
      std::ranges::copy(factor.dividend.symbols(), std::back_inserter(names));
    }
  }
  return names;
}

Dim::Interval Dim::Range() const {
  using Limits = std::numeric_limits<int64_t>;
  if (is_unknown()) return {Limits::min(), Limits::max()};
  return {CheckedSum(constant_, terms().range.least), CheckedSum(constant_, terms().range.most)};
}

int64_t Dim::least() const { return Range().least; }
int64_t Dim::most() const { return Range().most; }

Dim Dim::Substitute(const Bindings& bindings) const {
  if (terms_ == nullptr) return *this;
  return Replace([&](const Dim& symbol) -> Dim {
    const Factor& factor = *symbol.OnlyFactor();
    const auto given = bindings.find(factor.symbol);
    if (given == bindings.end()) return symbol;
    if (given->second < 0 || given->second > factor.bound) {
      throw Error(fmt::format("the size {} is {}, and its bound is {}", factor.symbol,
                              given->second, factor.bound));
    }
    return given->second;
  });
}

Dim Dim::Replace(const std::function<Dim(const Dim&)>& change) const {
  if (is_unknown()) return *this;
  const auto value_of = [&](const Factor& factor) {
    return factor.divisor > 0 ? FloorDivide(factor.dividend.Replace(change), factor.divisor)
                              : change(Of(factor));
  };
  Dim sum = constant_;
  for (const auto& [factors, coefficient] : terms().coefficients) {
    Dim term = coefficient;
    for (const Factor& factor : factors) term = term * value_of(factor);
    sum = sum + term;
  }
  return sum;
}

Dim operator+(const Dim& x, const Dim& y) {
  const int64_t constant = CheckedSum(x.constant_, y.constant_);
  if (!x.terms_ && !y.terms_) return constant;
  if (x.is_unknown() || y.is_unknown()) return Dim::Unknown();
  Dim::Terms sum = x.terms();
  for (const auto& [factors, coefficient] : y.terms().coefficients) {
    sum.coefficients[factors] = CheckedSum(sum.coefficients[factors], coefficient);
  }
  return Dim::Of(constant, std::move(sum));
}

Dim operator*(const Dim& x, const Dim& y) {
  const int64_t constant = CheckedProduct(x.constant_, y.constant_);
  if (!x.terms_ && !y.terms_) return constant;
  if (x.is_unknown() || y.is_unknown()) return Dim::Unknown();
  Dim::Terms product;
  const auto add = [&](std::vector<Dim::Factor> factors, int64_t a, int64_t b) {
    std::sort(factors.begin(), factors.end());
    product.coefficients[factors] = CheckedSum(product.coefficients[factors], CheckedProduct(a, b));
  };
  for (const auto& [right, b] : y.terms().coefficients) add(right, x.constant_, b);
  for (const auto& [left, a] : x.terms().coefficients) {
    add(left, a, y.constant_);
    for (const auto& [right, b] : y.terms().coefficients) {
      std::vector<Dim::Factor> both = left;
      both.insert(both.end(), right.begin(), right.end());
      add(std::move(both), a, b);
    }
  }
  return Dim::Of(constant, std::move(product));
}

// Multiples of the divisor come out of the quotient, so (2n + 3) / 2 is n + 1.
Dim FloorDivide(const Dim& x, int64_t divisor) {
  if (x.is_unknown()) return x;
  Dim::Terms multiples = x.terms();
  for (auto& [factors, coefficient] : multiples.coefficients) {
    coefficient = FloorOf(coefficient, divisor);
  }
  Dim whole = Dim::Of(FloorOf(x.constant_, divisor), std::move(multiples));
  const Dim rest = x - whole * divisor;
  if (rest.constant()) return whole;
  // (x / a + y) / b is (x + a·y) / (a·b), so two poolings give the size that one stride does.
  for (const auto& [factors, coefficient] : rest.terms().coefficients) {
    const Dim::Factor& inner = factors[0];
    if (coefficient != 1 || factors.size() > 1 || inner.divisor == 0) continue;
    return whole + FloorDivide(inner.dividend + (rest - Dim::Of(inner)) * inner.divisor,
                               CheckedProduct(inner.divisor, divisor));
  }
  return whole + Dim::Of({.text = fmt::format("(({})/{})", ToString(rest), divisor),
                          .dividend = rest,
                          .divisor = divisor});
}

bool operator==(const Dim& x, const Dim& y) {
  return x.constant_ == y.constant_ &&
         (x.terms_ == y.terms_ ||
          (x.is_unknown() == y.is_unknown() && x.terms().coefficients == y.terms().coefficients));
}

std::string ToString(const Dim& dim) {
  if (dim.constant()) return std::to_string(dim.constant_);
  if (dim.is_unknown()) return "?";
  std::string text;
  for (const auto& [factors, coefficient] : dim.terms().coefficients) {
    text += coefficient == 1 ? "+" : fmt::format("{:+}*", coefficient);
    for (const Dim::Factor& factor : factors) text += factor.text + '*';
    text.pop_back();
  }
  if (dim.constant_ != 0) text += fmt::format("{:+}", dim.constant_);
  return text.substr(text[0] == '+' ? 1 : 0);
}

namespace {

// sum = product {(+|-) product}, and product = atom {* atom | / number}.
class DimParser {
 public:
  explicit DimParser(std::string_view& text) : text_(text) {}

  Dim Sum(int depth) {
    if (depth > limits::kRegionNesting) throw Error("a size nests too deeply");
    for (Dim sum = Product(depth);;) {
      const bool subtracts = Accept("-");
      if (!subtracts && !Accept("+")) return sum;
      sum = sum + Product(depth) * (subtracts ? -1 : 1);
    }
  }

 private:
  bool Accept(std::string_view token) { return absl::ConsumePrefix(&text_, token); }

  int64_t Number() {
    int64_t number = 0;
    const auto [end, error] = std::from_chars(text_.data(), text_.data() + text_.size(), number);
    if (error != std::errc()) throw Error("expected a size, such as 28 or n..512");
    text_.remove_prefix(end - text_.data());
    return number;
  }

  Dim Product(int depth) {
    for (Dim product = Atom(depth);;) {
      if (Accept("*")) {
        product = product * Atom(depth);
      } else if (Accept("/")) {
        const int64_t divisor = Number();
        if (divisor <= 0) throw Error("a size is divided only by a positive number");
        product = FloorDivide(product, divisor);
      } else {
        return product;
      }
    }
  }

  Dim Atom(int depth) {
    if (Accept("?")) return Dim::Unknown();
    if (Accept("(")) {
      Dim inner = Sum(depth + 1);
      if (!Accept(")")) throw Error("expected ')'");
      return inner;
    }
    if (text_.empty() || !absl::ascii_isalpha(text_[0])) return Number();
    const std::string name(text_.begin(), std::ranges::find_if_not(text_, IsInName));
    text_.remove_prefix(name.size());
    if (!Accept("..")) throw Error(fmt::format("a symbol needs a bound, as in {}..512", name));
    return Dim::Symbol(name, Number());
  }

  std::string_view& text_;
};

}  // namespace

Dim ParseDim(std::string_view& text) { return DimParser(text).Sum(0); }

bool MayBeAtMost(const Dim& x, const Dim& y) {
  const Dim slack = y - x;
  if (assumptions != nullptr && slack.least() < 0 && !slack.is_unknown())
    assumptions->conditions.push_back({slack});
  return slack.most() >= 0;
}

bool MayBeEqual(const Dim& x, const Dim& y) {
  if (x == y) return true;
  const Dim difference = x - y;
  if (assumptions != nullptr && !difference.is_unknown())
    assumptions->conditions.push_back({difference, /*is_equation=*/true});
  return difference.least() <= 0 && difference.most() >= 0;
}

bool Condition::Holds(const Bindings& bindings) const {
  const std::optional<int64_t> number = size.Substitute(bindings).constant();
  return !number || *number == 0 || (*number > 0 && !is_equation);
}

Assumptions::Assumptions() : previous_(std::exchange(assumptions, this)) {}
Assumptions::~Assumptions() { assumptions = previous_; }

Sizes ToSizes(const Shape& shape) {
  Sizes sizes;
  sizes.reserve(shape.size());
  for (const int64_t size : shape) sizes.push_back(size == kNone ? Dim::Unknown() : size);
  return sizes;
}

Shape ToShape(const Sizes& sizes) {
  Shape shape;
  shape.reserve(sizes.size());
  for (const Dim& size : sizes) shape.push_back(size.constant().value_or(kNone));
  return shape;
}

Shape BoundsOf(const Sizes& sizes) {
  Shape shape;
  shape.reserve(sizes.size());
  for (const Dim& size : sizes) shape.push_back(size.is_unknown() ? kNone : size.most());
  return shape;
}

Dim ProductOf(const Sizes& sizes) {
  Dim product = 1;
  for (const Dim& size : sizes) product = product * size;
  return product;
}

std::string ToString(const Sizes& sizes) {
  std::string text;
  for (const Dim& size : sizes) {
    text += (text.empty() ? "" : ", ") + (size.is_unknown() ? "None" : ToString(size));
  }
  return '(' + text + (sizes.size() == 1 ? ",)" : ")");
}

// Long division, with the monomials in the order of their degrees and then of their factors' texts.
std::optional<Dim> ExactQuotient(Dim x, const Dim& y) {
  const auto leading = [](const Dim& polynomial) {
    return std::ranges::max(polynomial.monomials(), {}, [](const Dim::Monomial& term) {
      std::multiset<std::string, std::greater<>> texts;
      for (const Dim& factor : term.factors) texts.insert(ToString(factor));
      return std::pair(texts.size(), std::vector(texts.begin(), texts.end()));
    });
  };
  if (y == 0 || x.is_unknown() || y.is_unknown()) return std::nullopt;
  const Dim::Monomial divisor = leading(y);
  Dim quotient = 0;
  while (x != 0) {
    auto [coefficient, factors] = leading(x);
    if (coefficient % divisor.coefficient != 0) return std::nullopt;
    for (const Dim& factor : divisor.factors) {
      const auto same = std::ranges::find(factors, factor);
      if (same == factors.end()) return std::nullopt;
      factors.erase(same);
    }
    const Dim term = ProductOf(factors) * (coefficient / divisor.coefficient);
    quotient = quotient + term;
    x = x - term * y;
  }
  return quotient;
}

}  // namespace kerf::ir
