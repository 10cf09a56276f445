// Patterns of ops, written as formulas, for rewrites that read as algebra:
//
//   if (const Match m = MatchValue(Max(x, 0), value)) return ir::Apply(Op::kRelu, {m[x]});
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "ir/function.h"

namespace kerf::passes::patterns {

// It matches any value, and the same one wherever it comes again.
struct Wildcard {
  static constexpr int kCount = 5;
  int number;
};
// NOLINTNEXTLINE(readability-identifier-naming): they are the letters of formulas.
inline constexpr Wildcard x{0}, y{1}, z{2}, first{3}, second{4};

// NOLINTBEGIN(google-explicit-constructor)
struct Pattern {
  Pattern(Wildcard name) : name(name) {}
  Pattern(double number) : number(number) {}  // A constant scalar, or a broadcast of one.
  Pattern(ir::Op op, std::vector<Pattern> operands) : op(op), operands(std::move(operands)) {}

  // The same, with a name for what it matches.
  Pattern As(Wildcard wildcard) const {
    Pattern named = *this;
    named.name = wildcard;
    return named;
  }

  std::optional<Wildcard> name;
  std::optional<double> number;
  std::optional<ir::Op> op;
  std::vector<Pattern> operands;
};
// NOLINTEND(google-explicit-constructor)

inline Pattern operator-(const Pattern& a) { return {ir::Op::kNeg, {a}}; }
inline Pattern operator+(const Pattern& a, const Pattern& b) { return {ir::Op::kAdd, {a, b}}; }
inline Pattern operator-(const Pattern& a, const Pattern& b) { return {ir::Op::kSub, {a, b}}; }
inline Pattern operator*(const Pattern& a, const Pattern& b) { return {ir::Op::kMul, {a, b}}; }
inline Pattern operator/(const Pattern& a, const Pattern& b) { return {ir::Op::kDiv, {a, b}}; }
inline Pattern Pow(const Pattern& a, const Pattern& b) { return {ir::Op::kPow, {a, b}}; }
inline Pattern Max(const Pattern& a, const Pattern& b) { return {ir::Op::kMax, {a, b}}; }
inline Pattern Min(const Pattern& a, const Pattern& b) { return {ir::Op::kMin, {a, b}}; }
inline Pattern Equal(const Pattern& a, const Pattern& b) { return {ir::Op::kEqual, {a, b}}; }
inline Pattern Less(const Pattern& a, const Pattern& b) { return {ir::Op::kLess, {a, b}}; }
inline Pattern Relu(const Pattern& a) { return {ir::Op::kRelu, {a}}; }
inline Pattern Pad(const Pattern& a, const Pattern& fill) { return {ir::Op::kPad, {a, fill}}; }
inline Pattern Select(const Pattern& test, const Pattern& a, const Pattern& b) {
  return {ir::Op::kSelect, {test, a, b}};
}

// What the wildcards stood for. It is false if the pattern did not match.
class Match {
 public:
  explicit operator bool() const { return matched_; }
  ir::Value operator[](Wildcard wildcard) const { return values_[wildcard.number]; }

  // Appends a formula of pointwise ops in those values. Its numbers take the type of x.
  ir::Value Build(const Pattern& formula) const;

 private:
  friend Match MatchValue(const Pattern& pattern, ir::Value value);
  friend Match MatchOp(const Pattern& pattern, ir::Op op, const std::vector<ir::Value>& operands);
  bool Bind(const Pattern& pattern, ir::Value value);
  bool Bind(const Pattern& pattern, ir::Op op, const std::vector<ir::Value>& operands);

  bool matched_ = false;
  std::array<ir::Value, Wildcard::kCount> values_;
};

Match MatchValue(const Pattern& pattern, ir::Value value);
// For an op that has not been appended yet.
Match MatchOp(const Pattern& pattern, ir::Op op, const std::vector<ir::Value>& operands);

}  // namespace kerf::passes::patterns
