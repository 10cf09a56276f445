#include "passes/algebra.h"

#include "passes/pattern.h"

namespace kerf::passes {
namespace {

using namespace patterns;  // NOLINT(google-build-using-namespace): rules are formulas in its words.

struct Rule {
  Pattern before, after;
  bool needs_floats = false;
};

const std::vector<Rule>& Rules() {
  static const auto* const rules = new std::vector<Rule>{
      {x + 0, x},
      {0 + x, x},
      {x - 0, x},
      {x * 1, x},
      {1 * x, x},
      {x / 1, x},
      {-(-x), x},
      {Pow(x, 1), x},
      {Pow(x, 2), x * x},
      {Pow(x, 3), x * x * x},
      {1 / Pattern(ir::Op::kSqrt, {x}), Pattern(ir::Op::kRsqrt, {x})},
      {Max(x, 0), Relu(x), /*needs_floats=*/true},
      {Relu(Relu(x).As(y)), y},
      {Select(1, x, y), x},
      {Select(0, x, y), y},
      // These differ only in their gradients, which have been taken by now.
      {Select(Equal(x, y), x, Max(x, y).As(z)), z},
      {Select(Equal(x, y), x, Min(x, y).As(z)), z},
      {Select(Equal(x, 0), x, Relu(x).As(z)), z},
  };
  return *rules;
}

}  // namespace

ir::Value SimplerArithmetic(ir::Op op, const std::vector<ir::Value>& operands) {
  for (const auto& [before, after, needs_floats] : Rules()) {
    const Match match = MatchOp(before, op, operands);
    if (match && (!needs_floats || IsFloat(match[x].dtype()))) return match.Build(after);
  }
  return {};
}

}  // namespace kerf::passes
