// The size of an axis, or an offset along one: a constant, or an expression in bounded symbols.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kerf/base/shape.h"

namespace kerf::ir {

// A number for each symbol, by name.
using Bindings = std::map<std::string, int64_t>;

// It is kept as a polynomial in symbols and in quotients by constants, so expressions that differ
// only in the order of their sums and products are equal. Arithmetic throws Error on overflow.
class Dim {
 public:
  Dim(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  // Any number from 0 to `bound`.
  static Dim Symbol(const std::string& name, int64_t bound);
  // A size of which nothing is known, as while a layer is traced for its output shape. It spreads
  // through arithmetic as NaN does.
  static Dim Unknown();

  std::optional<int64_t> constant() const {
    return terms_ == nullptr ? std::optional(constant_) : std::nullopt;
  }
  bool is_unknown() const;
  // The name, if it is one symbol and nothing more.
  std::optional<std::string> symbol() const;
  // The names of those that it depends on. One may come twice.
  std::vector<std::string> symbols() const;

  // Bounds on its value, which need not be tight.
  int64_t least() const;
  int64_t most() const;

  // A symbol without a number stays. Throws Error if one is beyond its bound.
  Dim Substitute(const Bindings& bindings) const;
  // With what `change` makes of each symbol.
  Dim Replace(const std::function<Dim(const Dim& symbol)>& change) const;

  // It is the sum of these. A factor is a symbol or a quotient, and the constant has none.
  struct Monomial {
    int64_t coefficient;
    std::vector<Dim> factors;
  };
  std::vector<Monomial> monomials() const;
  // The dividend and the divisor, if it is one quotient and nothing more.
  std::optional<std::pair<Dim, int64_t>> quotient() const;

  friend Dim operator+(const Dim& x, const Dim& y);
  friend Dim operator*(const Dim& x, const Dim& y);
  friend Dim operator-(const Dim& x, const Dim& y) { return x + y * -1; }
  friend Dim FloorDivide(const Dim& x, int64_t divisor);  // The divisor is positive.
  friend bool operator==(const Dim& x, const Dim& y);

  // "28", "?", or "2*n..512+1" for a symbol n that is at most 512.
  friend std::string ToString(const Dim& dim);

 private:
  struct Factor;
  struct Terms;
  struct Interval;
  static Dim Of(int64_t constant, Terms terms);
  static Dim Of(Factor factor);
  const Terms& terms() const;
  Interval Range() const;
  const Factor* OnlyFactor() const;

  int64_t constant_;
  std::shared_ptr<const Terms> terms_;  // Null for a constant.
};

// Reads what ToString writes, and takes it off the front of `text`. Throws Error if it cannot.
Dim ParseDim(std::string_view& text);

// What gives `x` when it is multiplied by `y`, at every size, if there is such a polynomial.
std::optional<Dim> ExactQuotient(Dim x, const Dim& y);

inline Dim CeilDivide(const Dim& x, int64_t divisor) {
  return FloorDivide(x + (divisor - 1), divisor);
}
// Whether it is one at every size.
inline bool IsMultiple(const Dim& x, int64_t factor) {
  return FloorDivide(x, factor) * factor == x;
}

// Whether x <= y can hold. A shape rule refuses only what never can, and assumes the rest.
bool MayBeAtMost(const Dim& x, const Dim& y);
bool MayBeEqual(const Dim& x, const Dim& y);

// What must hold of the symbols' numbers: `size` is zero, or else at least zero.
struct Condition {
  Dim size;
  bool is_equation = false;
  std::string scope{};  // Of the op that needs it.

  // Throws Error if a symbol is beyond its bound. It holds as long as one has no number.
  bool Holds(const Bindings& bindings) const;
};

// Collects what MayBeAtMost and MayBeEqual assume on this thread, for as long as it lives.
class Assumptions {
 public:
  Assumptions();
  Assumptions(const Assumptions&) = delete;
  Assumptions& operator=(const Assumptions&) = delete;
  ~Assumptions();

  std::vector<Condition> conditions;

 private:
  Assumptions* previous_;
};

using Sizes = std::vector<Dim>;

// Between the two forms of a shape. What is not a constant is kNone in a Shape.
Sizes ToSizes(const Shape& shape);
Shape ToShape(const Sizes& sizes);

// The most that each can be, or kNone where that is unknown.
Shape BoundsOf(const Sizes& sizes);
Dim ProductOf(const Sizes& sizes);

// Sizes or offsets, written in numbers or in expressions.
// NOLINTBEGIN(google-explicit-constructor)
struct Extents : Sizes {
  Extents() = default;
  Extents(Sizes sizes) : Sizes(std::move(sizes)) {}
  Extents(const Shape& shape) : Sizes(ToSizes(shape)) {}
  Extents(std::initializer_list<int64_t> shape) : Sizes(ToSizes(shape)) {}
  Extents(std::initializer_list<Dim> sizes) : Sizes(sizes) {}
};
// NOLINTEND(google-explicit-constructor)

// As ShapeToString does.
std::string ToString(const Sizes& sizes);

}  // namespace kerf::ir
