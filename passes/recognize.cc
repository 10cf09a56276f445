#include "passes/recognize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <numbers>
#include <optional>
#include <unordered_map>

#include "ir/builder.h"
#include "ir/rewriter.h"

namespace kerf::passes {
namespace {

using ir::ConstantValue;
using ir::Dims;
using ir::Instruction;
using ir::Op;
using ir::Value;
using Values = std::vector<Value>;

// No spelling of these formulas nests deeper.
constexpr int kDeepest = 5;

// An op on one operand, and the values of the function that each of its results stands for.
struct Composite {
  Op op;
  Value x;
  ir::Attributes attributes{};
  std::array<Values, 3> replaces{};
};

// A value that was broadcast over a larger one, and the axes of that along which it varies.
struct Spread {
  Value value;
  Dims axes;
};

// A cubic's coefficients, the constant first.
using Polynomial = std::array<double, 4>;

// People write such constants to seven digits.
bool IsNear(double x, double y) { return std::abs(x - y) <= 1e-6 * std::abs(y); }

Dims LongAxes(Value x) {
  Dims axes = ir::AxesBesides(x.rank());
  std::erase_if(axes, [&](int64_t axis) { return x.shape()[axis] == 1; });
  return axes;
}

std::optional<Polynomial> Times(const Polynomial& p, const Polynomial& q) {
  Polynomial product = {};
  for (size_t i = 0; i < p.size(); ++i) {
    for (size_t j = 0; j < q.size(); ++j) {
      if (p[i] * q[j] == 0) continue;
      if (i + j >= product.size()) return std::nullopt;
      product[i + j] += p[i] * q[j];
    }
  }
  return product;
}

class Recognizer {
 public:
  explicit Recognizer(const ir::Function& function) : is_varied_(function.value_count()) {
    for (const Instruction& op : function.instructions()) {
      for (size_t i = 1; op.op == Op::kGradient && i < op.operands.size(); ++i)
        is_varied_[op.operands[i].id()] = true;
    }
  }

  std::optional<Composite> At(const Instruction& root) const {
    if (root.op != Op::kMul && root.op != Op::kDiv) return std::nullopt;
    const Value y = root.result();
    if (!IsFloat(y.dtype()) || IsNarrowFloat(y.dtype()) || y.type().size() <= 0)
      return std::nullopt;
    const Value a = root.operands[0], b = root.operands[1];
    const bool divides = root.op == Op::kDiv;
    std::optional<Composite> found = Normalization(a, b, divides);
    if (!found) found = divides ? Softmax(a, b) : Normalization(b, a, divides);
    if (!found) found = Gelu(y);
    if (!found || found->x.type() != y.type()) return std::nullopt;
    found->replaces[0] = {y};
    return found;
  }

 private:
  const Instruction* MadeBy(Op op, Value x) const {
    return is_varied_[x.id()] ? nullptr : x.ProducedBy(op);
  }

  // Goes back through broadcasts, and through reshapes that only add or drop axes of size 1.
  Spread Source(Spread spread) const {
    while (true) {
      const Dims own = LongAxes(spread.value);
      if (const Instruction* reshape = MadeBy(Op::kReshape, spread.value)) {
        const Value x = reshape->operands[0];
        if (ir::Pick(x.sizes(), LongAxes(x)) != ir::Pick(spread.value.sizes(), own)) return spread;
        spread.value = x;
      } else if (const Instruction* broadcast = MadeBy(Op::kBroadcast, spread.value)) {
        Spread narrower = {broadcast->operands[0], {}};
        for (const int64_t axis : ir::Pick(broadcast->axes(), LongAxes(narrower.value)))
          narrower.axes.push_back(spread.axes[std::ranges::find(own, axis) - own.begin()]);
        spread = narrower;
      } else {
        return spread;
      }
    }
  }
  Spread Source(Value x) const { return Source({x, LongAxes(x)}); }

  // Null unless each element of `whole` meets the reduction of its own row.
  const Instruction* Reduction(Op op, const Spread& spread, Value whole) const {
    const Spread source = Source(spread);
    const Instruction* reduction = MadeBy(op, source.value);
    if (reduction == nullptr || reduction->operands[0].type() != whole.type()) return nullptr;
    Dims kept = LongAxes(whole);
    std::erase_if(kept, [&](int64_t axis) { return ir::Contains(reduction->axes(), axis); });
    return kept == source.axes ? reduction : nullptr;
  }

  // The sum inside such a mean.
  const Instruction* Mean(const Spread& mean, Value whole) const {
    const Instruction* quotient = MadeBy(Op::kDiv, mean.value);
    if (quotient == nullptr) return nullptr;
    const Instruction* sum = Reduction(Op::kReduceSum, {quotient->operands[0], mean.axes}, whole);
    if (sum == nullptr) return nullptr;
    const int64_t count = ElementCount(ir::Pick(whole.shape(), sum->axes()));
    return count != kNone && ConstantValue(quotient->operands[1]) == static_cast<double>(count)
               ? sum
               : nullptr;
  }

  struct Centered {
    Value x, mean;
    Dims axes;
  };

  std::optional<Centered> Centering(Value centered) const {
    const Instruction* difference = MadeBy(Op::kSub, centered);
    if (difference == nullptr) return std::nullopt;
    const Value x = difference->operands[0];
    const Spread mean = Source(difference->operands[1]);
    const Instruction* sum = Mean(mean, centered);
    if (sum == nullptr || sum->operands[0] != x) return std::nullopt;
    return Centered{x, mean.value, sum->axes()};
  }

  // The x of op(x, number), if the op has that number.
  Value With(Op op, double number, Value y) const {
    const Instruction* made = MadeBy(op, y);
    return made != nullptr && ConstantValue(made->operands[1]) == number ? made->operands[0]
                                                                         : Value();
  }

  Value Squared(Value y) const {
    const Instruction* product = MadeBy(Op::kMul, y);
    return product != nullptr && product->operands[0] == product->operands[1]
               ? product->operands[0]
               : With(Op::kPow, 2, y);
  }

  // What `y` is the square root of, or with `is_inverse` one over that of.
  Value Radicand(Value y, bool is_inverse) const {
    if (const Instruction* root = MadeBy(is_inverse ? Op::kRsqrt : Op::kSqrt, y))
      return root->operands[0];
    const Instruction* quotient = MadeBy(Op::kDiv, y);
    if (is_inverse && quotient != nullptr && ConstantValue(quotient->operands[0]) == 1)
      return Radicand(quotient->operands[1], /*is_inverse=*/false);
    return With(Op::kPow, is_inverse ? -0.5 : 0.5, y);
  }

  // For an addition that has a constant: the other operand, and the constant.
  std::pair<Value, double> Shifted(Value y) const {
    const Instruction* sum = y ? MadeBy(Op::kAdd, y) : nullptr;
    for (size_t i = 0; sum != nullptr && i < 2; ++i) {
      if (const auto number = ConstantValue(sum->operands[i]))
        return {sum->operands[1 - i], *number};
    }
    return {};
  }

  std::optional<Composite> Normalization(Value centered, Value scale, bool divides) const {
    const std::optional<Centered> outer = Centering(centered);
    if (!outer) return std::nullopt;
    const Spread root = Source(scale);
    const auto [unshifted, epsilon] = Shifted(Radicand(root.value, !divides));
    if (!unshifted || unshifted.sizes() != root.value.sizes()) return std::nullopt;
    const Spread variance = Source({unshifted, root.axes});
    const Instruction* sum = Mean(variance, centered);
    if (sum == nullptr || sum->axes() != outer->axes) return std::nullopt;
    const Value deviation = Squared(sum->operands[0]);
    const std::optional<Centered> inner = deviation ? Centering(deviation) : std::nullopt;
    if (!inner || inner->x != outer->x || inner->axes != outer->axes) return std::nullopt;
    return Composite{Op::kNormalize,
                     outer->x,
                     ir::Normalization{outer->axes, epsilon},
                     {{{}, {outer->mean, inner->mean}, {variance.value}}}};
  }

  std::optional<Composite> Softmax(Value weights, Value total) const {
    const Instruction* exp = MadeBy(Op::kExp, weights);
    const Instruction* sum = Reduction(Op::kReduceSum, Source(total), weights);
    if (exp == nullptr || sum == nullptr || sum->operands[0] != weights) return std::nullopt;
    Value x = exp->operands[0];
    if (const Instruction* difference = MadeBy(Op::kSub, x)) {
      Spread shift = Source(difference->operands[1]);
      if (const Instruction* stop = MadeBy(Op::kStopGradient, shift.value))
        shift.value = stop->operands[0];
      const Instruction* largest = Reduction(Op::kReduceMax, shift, x);
      if (largest != nullptr && largest->axes() == sum->axes() &&
          largest->operands[0] == difference->operands[0]) {
        x = difference->operands[0];
      }
    }
    return Composite{Op::kSoftmax, x, ir::Along{sum->axes()}};
  }

  std::optional<Polynomial> InPowersOf(Value x, Value y, int depth = 0) const {
    if (y == x) return Polynomial{0, 1};
    if (const auto number = ConstantValue(y)) return Polynomial{*number};
    const Instruction* op = is_varied_[y.id()] ? nullptr : y.producer();
    if (op == nullptr || op->operands.size() != 2 || depth == kDeepest) return std::nullopt;
    const auto p = InPowersOf(x, op->operands[0], depth + 1);
    const auto q = p ? InPowersOf(x, op->operands[1], depth + 1) : std::nullopt;
    if (!p || !q) return std::nullopt;
    if (op->op == Op::kMul) return Times(*p, *q);
    if (op->op == Op::kAdd) {
      Polynomial sum = {};
      std::ranges::transform(*p, *q, sum.begin(), std::plus());
      return sum;
    }
    const std::optional<double> number = ConstantValue(op->operands[1]);
    if (op->op == Op::kDiv && number) return Times(*p, {1 / *number});
    if (op->op != Op::kPow || op->operands[0] != x) return std::nullopt;
    if (number == 2) return Polynomial{0, 0, 1};
    return number == 3 ? std::optional(Polynomial{0, 0, 0, 1}) : std::nullopt;
  }

  // Calls visit(coefficient, factors) for each way to read `factors` as two and a constant.
  bool AnyFactoring(double coefficient, Values factors, int depth, const auto& visit) const {
    std::erase_if(factors, [&](Value factor) {
      const std::optional<double> number = ConstantValue(factor);
      coefficient *= number.value_or(1);
      return number.has_value();
    });
    if (factors.size() > 2 || depth == kDeepest) return false;
    if (factors.size() == 2 && visit(coefficient, factors)) return true;
    for (size_t i = 0; i < factors.size(); ++i) {
      Values split = factors;
      double scale = coefficient;
      if (const Instruction* product = MadeBy(Op::kMul, factors[i])) {
        split[i] = product->operands[0];
        split.push_back(product->operands[1]);
      } else if (const Instruction* quotient = MadeBy(Op::kDiv, factors[i])) {
        split[i] = quotient->operands[0];
        scale /= ConstantValue(quotient->operands[1]).value_or(NAN);
      }
      if (split != factors && AnyFactoring(scale, split, depth + 1, visit)) return true;
    }
    return false;
  }

  // Whether `gate` is 1 + function(p(x)).
  bool IsGate(Value gate, Op function, const Polynomial& p, Value x) const {
    const auto [curve, shift] = Shifted(gate);
    const Instruction* call = curve && shift == 1 ? MadeBy(function, curve) : nullptr;
    const auto found = call != nullptr ? InPowersOf(x, call->operands[0]) : std::nullopt;
    return found && std::ranges::equal(*found, p, IsNear);
  }

  std::optional<Composite> Gelu(Value y) const {
    constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    std::optional<Composite> found;
    AnyFactoring(1, {y}, 0, [&](double coefficient, const Values& pair) {
      for (size_t i = 0; i < 2 && coefficient == 0.5; ++i) {
        const Value x = pair[i], gate = pair[1 - i];
        if (IsGate(gate, Op::kErf, {0, 1 / std::numbers::sqrt2}, x)) found = {Op::kGelu, x};
        if (IsGate(gate, Op::kTanh, {0, kSlope, 0, kSlope * 0.044715}, x))
          found = {Op::kGeluTanh, x};
      }
      return found.has_value();
    });
    return found;
  }

  std::vector<bool> is_varied_;
};

}  // namespace

std::unique_ptr<ir::Function> RecognizeComposites(const ir::Function& function) {
  struct Found {
    Composite composite;
    std::string scope;
    Values results;  // Empty until the first value that it stands for is reached.
  };
  std::deque<Found> all;
  std::unordered_map<int, std::pair<Found*, size_t>> replacements;
  const Recognizer recognizer(function);
  for (const Instruction& root : function.instructions()) {
    const std::optional<Composite> composite = recognizer.At(root);
    if (!composite) continue;
    Found& found = all.emplace_back(*composite, root.scope);
    for (size_t i = 0; i < composite->replaces.size(); ++i) {
      for (const Value value : composite->replaces[i])
        replacements.try_emplace(value.id(), &found, i);
    }
  }

  ir::Rewriter rewriter(function);
  for (const Instruction& op : function.instructions()) {
    const auto replacement = replacements.find(op.result().id());
    if (replacement == replacements.end()) {
      rewriter.Keep(op);
      continue;
    }
    const auto [found, index] = replacement->second;
    const auto& [kind, x, attributes, replaces] = found->composite;
    rewriter.function().set_scope(found->scope);
    if (found->results.empty())
      found->results = rewriter.function().Append(kind, {rewriter[x]}, attributes).results;
    rewriter.Replace(op.result(), ir::Reshape(found->results[index], op.result().sizes()));
  }
  return rewriter.Finish();
}

}  // namespace kerf::passes
