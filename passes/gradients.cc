#include "passes/gradients.h"

#include <fmt/format.h>

#include <algorithm>
#include <numbers>

#include "ir/builder.h"
#include "ir/limits.h"
#include "kerf/ir/error.h"

namespace kerf::passes {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): the rules are formulas in its words.

Value Where(Value condition, Value dy) { return Select(condition, dy, ScalarLike(dy, 0)); }
Value Unless(Value condition, Value dy) { return Select(condition, ScalarLike(dy, 0), dy); }
Value IsZero(Value x) { return Equal(x, ScalarLike(x, 0)); }

Value GeluSlope(Value x) {
  constexpr double kDensityAtZero = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return (Erf(x * (1 / std::numbers::sqrt2)) + 1) * 0.5 + x * Exp(x * x * -0.5) * kDensityAtZero;
}

Value GeluTanhSlope(Value x) {
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715;
  const Value t = Tanh(x * (x * x * kCubic + 1) * kScale);
  return (t + 1 + x * (1 - t * t) * (x * x * (3 * kCubic) + 1) * kScale) * 0.5;
}

// Where it can, a rule reads the result y rather than x: then x need not be kept, and the op can
// be the epilogue of whatever made x.
Value Pointwise(const Instruction& op, Value dy, size_t operand) {
  const bool first = operand == 0;
  const Value x = op.operands.front();
  const Value z = op.operands.back();
  const Value y = op.result();
  // clang-format off
  switch (op.op) {
    case Op::kNeg:      return -dy;
    case Op::kAbs:      return dy * Apply(Op::kSign, {x});
    case Op::kSqrt:     return dy * 0.5 / y;
    case Op::kRsqrt:    return dy * -0.5 * y / x;
    case Op::kExp:      return dy * y;
    case Op::kExpm1:    return dy * (y + 1);
    case Op::kLog:      return dy / x;
    case Op::kLog1p:    return dy / (x + 1);
    case Op::kTanh:     return dy * (1 - y * y);
    case Op::kSigmoid:  return dy * (y * (1 - y));
    case Op::kErf:      return dy * Exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi);
    case Op::kErfc:     return dy * Exp(-(x * x)) * (-2 * std::numbers::inv_sqrtpi);
    case Op::kSin:      return dy * Apply(Op::kCos, {x});
    case Op::kCos:      return -(dy * Apply(Op::kSin, {x}));
    case Op::kRelu:     return Where(Less(ScalarLike(y, 0), y), dy);
    case Op::kRelu6:    return Where(Less(ScalarLike(y, 0), y), Where(Less(y, ScalarLike(y, 6)), dy));
    case Op::kSilu:     return dy * Sigmoid(x) * (x * (1 - Sigmoid(x)) + 1);
    case Op::kGelu:     return dy * GeluSlope(x);
    case Op::kGeluTanh: return dy * GeluTanhSlope(x);
    case Op::kAdd:      return dy;
    case Op::kSub:      return first ? dy : -dy;
    case Op::kMul:      return dy * (first ? z : x);
    case Op::kDiv:      return first ? dy / z : -(dy * y / z);
    case Op::kRem:      return first ? dy : dy * Apply(Op::kRound, {(y - x) / z});
    case Op::kPow:      return first ? Unless(IsZero(z), dy * z * Apply(Op::kPow, {x, z - 1}))
                                     : Unless(IsZero(x), dy * y * Log(x));
    case Op::kAtan2:    return dy * (first ? z : -x) / (x * x + z * z);
    // A tie is shared equally.
    case Op::kMax:
    case Op::kMin:      return Select(Equal(x, z), dy * 0.5, Where(Equal(first ? x : z, y), dy));
    case Op::kSelect:   return operand == 1 ? Where(x, dy) : Unless(x, dy);
    case Op::kConvert:  return Convert(dy, x.dtype());
    case Op::kSign:
    case Op::kFloor:
    case Op::kCeil:
    case Op::kRound:    return {};
    default:            throw Error(fmt::format("{} has no gradient", Name(op.op)));
  }
  // clang-format on
}

Value BroadcastGradient(const Instruction& broadcast, Value dy) {
  const Value x = broadcast.operands[0];
  Dims carried;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t to = broadcast.attributes.axes[axis];
    if (x.shape()[axis] == dy.shape()[to]) carried.push_back(to);
  }
  return Reshape(Sum(dy, AxesBesides(dy.rank(), carried)), x.shape());
}

// Puts `values` where a strided slice of `shape` took them from, among zeros.
Value Unslice(Value values, const Shape& shape, const Dims& start, const Dims& strides) {
  const Value dilated = Dilate(values, strides);
  Dims high = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    high[axis] -= start[axis] + dilated.shape()[axis];
  return Pad(dilated, start, high, ScalarLike(values, 0));
}

Value PadGradient(const Instruction& pad, Value dy, size_t operand) {
  const Value x = pad.operands[0];
  const Attributes& at = pad.attributes;
  if (operand == 1) {
    return Sum(dy * Pad(ZerosLike(x), at.low, at.high, ScalarLike(x, 1)), AxesBesides(x.rank()));
  }
  Dims limit = x.shape();
  std::ranges::transform(limit, at.low, limit.begin(), std::plus());
  return Slice(dy, at.low, limit);
}

Value ConcatenateGradient(const Instruction& concatenate, Value dy, size_t operand) {
  const int64_t axis = concatenate.attributes.axes[0];
  int64_t start = 0;
  for (size_t i = 0; i < operand; ++i) start += concatenate.operands[i].shape()[axis];
  return SliceAxis(dy, axis, start, start + concatenate.operands[operand].shape()[axis]);
}

Value ReductionGradient(const Instruction& reduce, Value dy) {
  const Value x = reduce.operands[0];
  const Dims& axes = reduce.attributes.axes;
  const auto spread = [&](Value reduced) { return Unreduce(reduced, x.shape(), axes); };
  if (reduce.op == Op::kReduceSum) return spread(dy);
  if (reduce.op == Op::kReduceProd) {
    // The product of the others, with no division by zero.
    const Value nonzero = Select(IsZero(x), ScalarLike(x, 1), x);
    const Value zeros = Convert(IsZero(x), x.dtype());
    return Where(Equal(spread(Sum(zeros, axes)), zeros),
                 spread(dy * Reduce(Op::kReduceProd, nonzero, axes)) / nonzero);
  }
  const Value ties = Convert(Equal(x, spread(reduce.result())), x.dtype());
  return ties * spread(dy / Sum(ties, axes));
}

Value DotGradient(const Instruction& dot, Value dy, size_t operand) {
  const Attributes& at = dot.attributes;
  const std::array batch = {at.lhs_batch, at.rhs_batch};
  const std::array contract = {at.lhs_contract, at.rhs_contract};
  const auto free = [&](size_t side) {
    return AxesBesides(dot.operands[side].rank(), Join(batch[side], contract[side]));
  };
  const size_t other = 1 - operand;

  // Contract dy with the other operand over the latter's free axes.
  const Dims dy_batch = AxesBesides(std::ssize(batch[0]));
  Dims dy_contract = AxesBesides(std::ssize(free(other)));
  for (int64_t& axis : dy_contract)
    axis += std::ssize(dy_batch) + (other == 1 ? std::ssize(free(0)) : 0);
  // The axes that were contracted come out in the other operand's order.
  Dims paired;
  for (const int64_t axis :
       AxesBesides(dot.operands[other].rank(), Join(batch[other], free(other)))) {
    paired.push_back(
        contract[operand][std::ranges::find(contract[other], axis) - contract[other].begin()]);
  }
  // Each order of operands is the one that needs no transpose for a plain matrix product.
  if (operand == 0) {
    const Value dx = Dot(dy, dot.operands[1], {dy_contract, free(1), dy_batch, batch[1]});
    return Transpose(dx, InversePermutation(Join(Join(batch[0], free(0)), paired)));
  }
  const Value dw = Dot(dot.operands[0], dy, {free(0), dy_contract, batch[0], dy_batch});
  return Transpose(dw, InversePermutation(Join(Join(batch[1], paired), free(1))));
}

// The three convolutions are one trilinear form, so each one's gradients are the other two.
Value ConvGradient(const Instruction& conv, Value dy, size_t operand) {
  const Attributes& at = conv.attributes;
  const Window window = {at.strides, at.dilations, at.low, at.high};
  const Value other = conv.operands[1 - operand];
  const Shape& shape = conv.operands[operand].shape();
  const bool first = operand == 0;
  if (conv.op == Op::kConv) {
    return first ? ConvInputGrad(dy, other, window, shape)
                 : ConvKernelGrad(other, dy, window, shape);
  }
  if (conv.op == Op::kConvInputGrad) {
    return first ? Conv(dy, other, window) : ConvKernelGrad(dy, other, window, shape);
  }
  return first ? ConvInputGrad(other, dy, window, shape) : Conv(other, dy, window);
}

// Applies a related pooling op with the same window.
Value Pool(Op op, const Instruction& pool, std::vector<Value> operands) {
  return pool.result()
      .function()
      .Append(op, std::move(operands), pool.attributes, {pool.operands[0].type()})
      .result();
}

// Picks out of each window of dy the element at the tap that won.
Value MaxPoolGradGradient(const Instruction& grad, Value dy) {
  const Attributes& at = grad.attributes;
  const Value taps = grad.operands[1];
  const auto over_image = [](const Dims& spatial, int64_t elsewhere) {
    return Join(Join({elsewhere}, spatial), {elsewhere});
  };
  const Value padded = Pad(dy, over_image(at.low, 0), over_image(at.high, 0), ScalarLike(dy, 0));
  const Dims window = over_image(at.window, 1);
  const Dims strides = over_image(at.strides, 1);
  const Dims window_strides = RowMajorStrides(window);
  limits::CheckCount("taps in a pooling that is differentiated twice", ElementCount(window));
  Value picked = ScalarLike(dy, 0);
  for (int64_t tap = 0; tap < ElementCount(window); ++tap) {
    Dims start, limit;
    for (int64_t axis = 0; axis < dy.rank(); ++axis) {
      start.push_back(tap / window_strides[axis] % window[axis]);
      limit.push_back(start.back() + (taps.shape()[axis] - 1) * strides[axis] + 1);
    }
    const Value won = Equal(taps, ScalarLike(taps, static_cast<double>(tap)));
    picked = Select(won, Slice(padded, start, limit, strides), picked);
  }
  return picked;
}

Value NormalizeGradient(const Instruction& normalize, const std::vector<Value>& dys) {
  const Value x = normalize.operands[0];
  const Value y = normalize.results[0];
  const Dims& axes = normalize.attributes.axes;
  const auto spread = [&](Value reduced) { return Unreduce(reduced, x.shape(), axes); };
  const auto count = static_cast<double>(ElementCount(Pick(x.shape(), axes)));
  Value dx = ZerosLike(x);
  if (const Value dy = dys[0]) {
    const Value scale = Rsqrt(normalize.results[2] + normalize.attributes.epsilon);
    const Value mean = Mean(dy, axes);
    const Value correlation = Mean(dy * y, axes);
    dx = (dy - spread(mean) - y * spread(correlation)) * spread(scale);
  }
  if (dys[1]) dx = dx + spread(dys[1] / count);
  if (dys[2]) dx = dx + (x - spread(normalize.results[1])) * spread(dys[2] * (2 / count));
  return dx;
}

}  // namespace

Value OperandGradient(const Instruction& instruction, const std::vector<Value>& dys,
                      size_t operand) {
  const Attributes& at = instruction.attributes;
  const Value x = instruction.operands[operand];
  const Value y = instruction.result();
  const Value dy = dys[0];
  if (IsPointwise(instruction.op)) {
    const Value dx = Pointwise(instruction, dy, operand);
    return dx && x.rank() == 0 ? Sum(dx, AxesBesides(dx.rank())) : dx;
  }
  if (IsReduction(instruction.op)) return ReductionGradient(instruction, dy);
  // clang-format off
  switch (instruction.op) {
    case Op::kStopGradient:   return {};
    case Op::kReshape:
    case Op::kReorder:
    case Op::kCheck:
    case Op::kCopy:           return Reshape(dy, x.shape());
    case Op::kBroadcast:      return BroadcastGradient(instruction, dy);
    case Op::kTranspose:      return Transpose(dy, InversePermutation(at.axes));
    case Op::kReverse:        return Reverse(dy, at.axes);
    case Op::kSlice:          return Unslice(dy, x.shape(), at.start, at.strides);
    case Op::kPad:            return PadGradient(instruction, dy, operand);
    case Op::kConcatenate:    return ConcatenateGradient(instruction, dy, operand);
    case Op::kGather:         return ScatterAdd(dy, instruction.operands[1], at.axes[0], x.shape());
    case Op::kScatterAdd:     return Gather(dy, instruction.operands[1], at.axes[0]);
    case Op::kDot:            return DotGradient(instruction, dy, operand);
    case Op::kConv:
    case Op::kConvInputGrad:
    case Op::kConvKernelGrad: return ConvGradient(instruction, dy, operand);
    case Op::kMaxPool:        return Pool(Op::kMaxPoolGrad, instruction, {dy, instruction.results[1]});
    case Op::kMaxPoolGrad:    return MaxPoolGradGradient(instruction, dy);
    case Op::kAvgPool:        return Pool(Op::kAvgPoolGrad, instruction, {dy});
    case Op::kAvgPoolGrad:    return Pool(Op::kAvgPool, instruction, {dy});
    case Op::kSoftmax:        return y * (dy - Unreduce(Sum(dy * y, at.axes), y.shape(), at.axes));
    case Op::kLogSoftmax:     return dy - Exp(y) * Unreduce(Sum(dy, at.axes), y.shape(), at.axes);
    case Op::kNormalize:      return NormalizeGradient(instruction, dys);
    default:                  break;
  }
  // clang-format on
  throw Error(fmt::format("{} in \"{}\" has no gradient. Give it one, or stop the gradient there.",
                          at.name.empty() ? Name(instruction.op) : at.name, instruction.scope));
}

}  // namespace kerf::passes
