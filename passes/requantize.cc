#include "passes/requantize.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "ir/builder.h"
#include "ir/rewriter.h"
#include "ir/widening.h"
#include "passes/invariance.h"
#include "passes/quantized.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

// Longer ways are left as they are.
constexpr int kFurthest = 12;

// convert(round(x / scale) + zero)
struct Rounding {
  Value x;
  double scale, zero;
  DType dtype;

  static std::optional<Rounding> Of(const Instruction& op) {
    if (op.op != Op::kConvert || !ir::IsByte(op.result().dtype()) ||
        op.operands[0].dtype() != DType::kFloat32)
      return std::nullopt;
    Value x = op.operands[0];
    const auto take = [&](Op step, double otherwise) {
      const std::optional<double> number =
          x.ProducedBy(step) ? ConstantValue(x.producer()->operands[1]) : std::nullopt;
      if (number) x = x.producer()->operands[0];
      return number.value_or(otherwise);
    };
    const double zero = take(Op::kAdd, 0);
    if (!x.ProducedBy(Op::kRound)) return std::nullopt;
    x = x.producer()->operands[0];
    const double scale = take(Op::kDiv, 0);
    return scale > 0 && x.rank() > 0 ? std::optional(Rounding{x, scale, zero, op.result().dtype()})
                                     : std::nullopt;
  }

  bool SaturatesAbove(double limit) const {
    return std::nearbyint(limit / scale) + zero >= Interval::Of(dtype).most;
  }
  bool SaturatesBelowZero() const { return zero <= Interval::Of(dtype).least; }
};

class Requantizer {
 public:
  explicit Requantizer(const ir::Function& source)
      : source_(source), uses_(source), invariant_(InvariantValues(source)), rewriter_(source) {}

  std::unique_ptr<ir::Function> Run() && {
    for (const Instruction& op : source_.instructions()) {
      rewriter_.function().set_scope(op.scope);
      const std::optional<Rounding> rounding = Rounding::Of(op);
      rounding ? rewriter_.Replace(op.result(), Codes(rounding->x, *rounding, 0))
               : rewriter_.Keep(op);
    }
    return rewriter_.Finish();
  }

 private:
  // x * factor + shift, with each a scalar or a vector of channels.
  struct Affine {
    Value factor, shift{};
    std::optional<double> positive{};  // The factor, if it is known to be so.
  };

  // Null if something else needs the value. A dequantization is made again for each reader.
  const Instruction* Owned(Value x) const {
    const Instruction* op = x.producer();
    if (op == nullptr || (op->results.size() > 1 && uses_.any(op->results[1]))) return nullptr;
    return uses_.only(x) || ir::IsWidened(x) ? op : nullptr;
  }

  // The second operand of arithmetic, if it is the same in every call, and for a channel.
  Value PerChannel(const Instruction& op) const {
    if ((op.op != Op::kAdd && op.op != Op::kSub && op.op != Op::kMul && op.op != Op::kDiv) ||
        op.operands[0].rank() == 0)
      return {};
    const Value y = op.operands[1];
    const Instruction* broadcast = y.ProducedBy(Op::kBroadcast);
    const Value small =
        broadcast && broadcast->axes() == ir::Dims{y.rank() - 1} ? broadcast->operands[0] : y;
    return small.rank() <= 1 && invariant_[small.id()] ? rewriter_[small] : Value();
  }

  static bool KeepsOrder(const Instruction& op) {
    const bool is_bound = (op.op == Op::kMin || op.op == Op::kMax) && ConstantValue(op.operands[1]);
    return is_bound || op.op == Op::kRelu || op.op == Op::kRelu6 || op.op == Op::kMaxPool;
  }

  // Whether a positive factor would join a multiplication that is there already.
  bool Absorbs(Value x, int depth) const {
    const Instruction* op = depth < kFurthest ? Owned(x) : nullptr;
    if (op == nullptr) return false;
    if (PerChannel(*op))
      return op->op == Op::kMul || op->op == Op::kDiv || Absorbs(op->operands[0], depth + 1);
    if (KeepsOrder(*op)) return Absorbs(op->operands[0], depth + 1);
    return op->op == Op::kAdd && Absorbs(op->operands[0], depth + 2) &&
           Absorbs(op->operands[1], depth + 2);
  }

  // A pooling op whose windows overlap may be left undone, for the caller to do in `later`.
  Value Applied(Value x, Affine by, int depth, const Instruction** later) {
    const Instruction* op = depth < kFurthest ? Owned(x) : nullptr;
    if (const Value y = op != nullptr ? PerChannel(*op) : Value()) {
      if (op->op == Op::kMul || op->op == Op::kDiv) {
        by = {ir::Apply(op->op, {by.factor, y}), by.shift};
      } else {
        by.shift = ir::Apply(op->op, {by.shift ? by.shift : ScalarLike(y, 0), y * by.factor});
      }
      return Applied(op->operands[0], by, depth + 1, later);
    }
    if (op != nullptr && op->op == Op::kMaxPool && by.positive) {
      const auto& window = op->as<ir::Window>();
      const bool waits = later != nullptr && window.size != window.strides;
      const Value y = Applied(op->operands[0], by, depth + 1, nullptr);
      return waits ? (*later = op, y) : Clone(*op, y.function(), {y})[0];
    }
    if (op != nullptr && by.positive && !by.shift && Absorbs(x, depth)) {
      if (op->op == Op::kAdd) {
        const Value first = Applied(op->operands[0], by, depth + 2, nullptr);
        return first + Applied(op->operands[1], by, depth + 2, nullptr);
      }
      const Value y = Applied(op->operands[0], by, depth + 1, later);
      if (op->op == Op::kRelu) return ir::Apply(Op::kRelu, {y});
      if (op->op == Op::kRelu6)
        return ir::Apply(Op::kMin, {ir::Apply(Op::kRelu, {y}), by.factor * 6});
      return ir::Apply(op->op, {y, rewriter_[op->operands[1]] * by.factor});
    }
    const Value scaled = rewriter_[x] * by.factor;
    return by.shift ? scaled + by.shift : scaled;
  }

  // The codes that `x` was made of, if rounding it would give them back.
  Value SameCodes(Value x, const Rounding& to) const {
    const std::optional<Quantized> from = Quantized::Of(rewriter_[x]);
    const bool is_same = from && from->codes.dtype() == to.dtype && from->scales.size() == 1 &&
                         ConstantValue(from->scales[0].values) == to.scale &&
                         (from->zero ? ConstantValue(from->zero->values) : 0) == to.zero;
    return is_same ? from->codes : Value();
  }

  Value Codes(Value x, const Rounding& to, int depth) {
    if (const Value codes = SameCodes(x, to)) return codes;
    if (const Instruction* op = depth < kFurthest ? Owned(x) : nullptr) {
      const bool is_needless =
          (op->op == Op::kRelu && to.SaturatesBelowZero()) ||
          (op->op == Op::kRelu6 && to.SaturatesBelowZero() && to.SaturatesAbove(6)) ||
          (op->op == Op::kMin &&
           to.SaturatesAbove(ConstantValue(op->operands[1]).value_or(-INFINITY)));
      if (is_needless && op->operands[0].rank() > 0) return Codes(op->operands[0], to, depth + 1);
      if (op->op == Op::kReshape || op->op == Op::kTranspose || op->op == Op::kConcatenate) {
        std::vector<Value> parts;
        for (const Value part : op->operands) parts.push_back(Codes(part, to, depth + 1));
        return Clone(*op, rewriter_.function(), parts,
                     {.types = {{ir::Type::Of(to.dtype, x.sizes())}}})[0];
      }
    }
    const Instruction* pool = nullptr;
    const Value y = rewriter_[x];
    const Value steps = Absorbs(x, 0)
                            ? Applied(x, {ScalarLike(y, 1 / to.scale), {}, 1 / to.scale}, 0, &pool)
                            : y / to.scale;
    const Value codes = ir::Convert(ir::Apply(Op::kRound, {steps}) + to.zero, to.dtype);
    return pool != nullptr ? Clone(*pool, codes.function(), {codes})[0] : codes;
  }

  const ir::Function& source_;
  const ir::Uses uses_;
  const std::vector<bool> invariant_;
  ir::Rewriter rewriter_;
};

}  // namespace

std::unique_ptr<ir::Function> Requantize(const ir::Function& function) {
  return Requantizer(function).Run();
}

}  // namespace kerf::passes
