#include "passes/gradients.h"

#include <fmt/format.h>

#include <algorithm>
#include <numbers>

#include "base/limits.h"
#include "ir/builder.h"
#include "ir/symbols.h"
#include "kerf/base/error.h"

namespace kerf::passes {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): the rules are formulas in its words.

Value Where(Value condition, Value dy) { return Select(condition, dy, ScalarLike(dy, 0)); }
Value Unless(Value condition, Value dy) { return Select(condition, ScalarLike(dy, 0), dy); }
Value IsZero(Value x) { return Equal(x, ScalarLike(x, 0)); }

Value OneIfZero(Value x) { return Select(IsZero(x), ScalarLike(x, 1), x); }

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
    case Op::kTan:      return dy * (y * y + 1);
    case Op::kSinh:     return dy * Apply(Op::kCosh, {x});
    case Op::kCosh:     return dy * Apply(Op::kSinh, {x});
    case Op::kAsin:     return dy * Rsqrt((1 - x) * (x + 1));
    case Op::kAcos:     return -(dy * Rsqrt((1 - x) * (x + 1)));
    case Op::kAtan:     return dy / (x * x + 1);
    case Op::kAsinh:    return dy / Apply(Op::kCosh, {y});
    case Op::kAcosh:    return dy * Rsqrt(x - 1) * Rsqrt(x + 1);
    case Op::kAtanh:    return dy / ((1 - x) * (x + 1));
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
    case Op::kBitcast:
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
    const int64_t to = broadcast.axes()[axis];
    if (x.size(axis) != 1 || dy.size(to) == 1) carried.push_back(to);
  }
  return Reshape(Sum(dy, AxesBesides(dy.rank(), carried)), x.sizes());
}

// Puts `values` where a strided slice of `shape` took them from, among zeros.
Value Unslice(Value values, const Sizes& shape, const Strided& slice) {
  const auto& [start, strides] = slice;
  const Value dilated = Dilate(values, strides);
  Sizes high;
  for (int64_t axis = 0; axis < values.rank(); ++axis) {
    const bool has_surplus =
        !values.size(axis).constant() && dilated.size(axis) == values.size(axis) * strides[axis];
    high.push_back(shape[axis] - start[axis] - dilated.size(axis) +
                   (has_surplus ? strides[axis] - 1 : 0));
  }
  const Value padded = Pad(dilated, start, high, ScalarLike(values, 0));
  return padded.sizes() == shape
             ? padded
             : SliceOfSizes(padded, {Dims(shape.size()), Dims(shape.size(), 1)}, shape);
}

Value PadGradient(const Instruction& pad, Value dy, size_t operand) {
  const Value x = pad.operands[0];
  const auto& at = pad.as<Padding>();
  if (operand == 1) {
    return Sum(dy * Pad(ZerosLike(x), at.low, at.high, ScalarLike(x, 1)), AxesBesides(x.rank()));
  }
  return SliceOfSizes(dy, {at.low, Dims(x.rank(), 1)}, x.sizes());
}

Value ConcatenateGradient(const Instruction& concatenate, Value dy, size_t operand) {
  const int64_t axis = concatenate.axes()[0];
  Dim start = 0;
  for (size_t i = 0; i < operand; ++i) start = start + concatenate.operands[i].size(axis);
  return SliceAxis(dy, axis, start, start + concatenate.operands[operand].size(axis));
}

// Element i is x's at i + distance, or `fill` where that is outside the axis.
Value Advanced(Value x, int64_t axis, int64_t distance, double fill) {
  Dims low(x.rank()), high(x.rank());
  (distance > 0 ? high : low)[axis] = std::abs(distance);
  return SliceAxis(Pad(x, low, high, ScalarLike(x, fill)), axis, high[axis],
                   high[axis] + x.size(axis));
}

// For each element, the product of the others along `axis`. It neither divides nor tests for zero,
// so its own gradient is right there too.
Value ProductOfOthers(Value x, int64_t axis) {
  const int64_t size = x.shape()[axis], half = CeilDivide(size, 2);
  if (size <= 1) return Full(x.function(), x.type(), 1);
  const Value first = SliceAxis(x, axis, 0, half),
              second = SliceAxis(Advanced(x, axis, half, 1), axis, 0, half);
  const Value rest = ProductOfOthers(first * second, axis);
  return SliceAxis(Concatenate({rest * second, rest * first}, axis), axis, 0, size);
}

Value ReductionGradient(const Instruction& reduce, Value dy) {
  const Value x = reduce.operands[0];
  const Dims& axes = reduce.axes();
  const auto spread = [&](Value reduced) { return Unreduce(reduced, x.sizes(), axes); };
  if (reduce.op == Op::kReduceSum) return spread(dy);
  if (reduce.op == Op::kReduceProd) {
    const Dims kept = AxesBesides(x.rank(), axes), order = Join(kept, axes);
    const Value rows =
        Reshape(Transpose(x, order),
                Join<Dim>(dy.sizes(), {NumberFor(reduce, ProductOf(Pick(x.sizes(), axes)))}));
    const Value others = Reshape(ProductOfOthers(rows, dy.rank()), Pick(x.sizes(), order));
    return spread(dy) * Transpose(others, InversePermutation(order));
  }
  const Value ties = Convert(Equal(x, spread(reduce.result())), x.dtype());
  return ties * spread(dy / Sum(ties, axes));
}

std::vector<Value> OperandsFrom(const Instruction& op, int64_t first) {
  return {op.operands.begin() + first, op.operands.end()};
}

Value GatherGradient(const Instruction& gather, Value dy) {
  return Scatter(Op::kScatterAdd, ZerosLike(gather.operands[0]), dy, OperandsFrom(gather, 1),
                 gather.as<Indexing>());
}

// An element of the result is a reduction of the table's and of its updates, and the rules are
// those of the reductions.
Value ScatterGradient(const Instruction& scatter, Value dy, bool for_table) {
  const Value table = scatter.operands[0], updates = scatter.operands[1], y = scatter.result();
  const std::vector<Value> indices = OperandsFrom(scatter, 2);
  const auto combine = [&](Op op, Value into, Value values) {
    return Scatter(op, into, values, indices, scatter.as<Indexing>());
  };
  const auto pick = [&](Value from) { return Gather(from, indices, scatter.as<Indexing>()); };
  // From the result to the operand that is asked for.
  const auto spread = [&](Value from) { return for_table ? from : pick(from); };
  const auto count = [&](Value in_table, Value in_updates) {
    return combine(Op::kScatterAdd, Convert(in_table, y.dtype()), Convert(in_updates, y.dtype()));
  };
  const Value x = for_table ? table : updates;

  if (scatter.op == Op::kScatterAdd) return spread(dy);
  if (scatter.op == Op::kScatterSet) {
    if (for_table) return combine(Op::kScatterSet, dy, ZerosLike(updates));
    const Value number =
        Iota(y.function(), Type::Of(DType::kInt64, x.sizes()), AxesBesides(x.rank()));
    const Value last =
        combine(Op::kScatterSet, Full(y.function(), Type::Of(DType::kInt64, y.sizes()), 0), number);
    return Where(Equal(pick(last), number), pick(dy));
  }
  if (scatter.op == Op::kScatterMul) {
    const Value zeros = count(IsZero(table), IsZero(updates));
    const Value product = combine(Op::kScatterMul, OneIfZero(table), OneIfZero(updates));
    return Where(Equal(spread(zeros), Convert(IsZero(x), x.dtype())),
                 spread(dy * product) / OneIfZero(x));
  }
  return Where(Equal(x, spread(y)), spread(dy / count(Equal(table, y), Equal(updates, pick(y)))));
}

Value UpdateSliceGradient(const Instruction& update, Value dy, bool for_whole) {
  const Value part = update.operands[1];
  const std::vector<Value> starts = OperandsFrom(update, 2);
  return for_whole ? UpdateSlice(dy, ZerosLike(part), starts, update.axes())
                   : DynamicSlice(dy, starts, update.axes(), part.sizes());
}

Value CumulativeGradient(const Instruction& op, Value dy) {
  const auto [axis, backwards] = op.as<Running>();
  if (op.op == Op::kCumsum) return Cumulative(Op::kCumsum, dy, axis, !backwards);
  // It is the product before an element times s[i] = dy[i] + x[i + 1] s[i + 1], which is solved
  // over distances that double. Nothing is divided by x, which may be zero.
  const int64_t later = backwards ? -1 : 1;
  Value sums = dy, factors = Advanced(op.operands[0], axis, later, 0);
  for (int64_t distance = 1; distance < dy.bounds()[axis]; distance *= 2) {
    sums = sums + factors * Advanced(sums, axis, later * distance, 0);
    factors = factors * Advanced(factors, axis, later * distance, 0);
  }
  return Advanced(op.result(), axis, -later, 1) * sums;
}

// Each transform is the other's transpose, but for a weight on each bin.
Value FourierGradient(const Instruction& fft, const std::vector<Value>& dys, size_t operand) {
  const bool is_inverse = fft.op == Op::kIrfft;
  const Value signal = is_inverse ? fft.result() : fft.operands[0];
  const Value bins = is_inverse ? fft.operands[0] : fft.result();
  const int64_t length = NumberFor(fft, signal.sizes().back());
  const Value shares = BinMultiplicity(bins, length) / static_cast<double>(length);
  if (is_inverse) {
    const auto [real, imaginary] = Rfft(dys[0]);
    return (operand == 0 ? real : imaginary) * shares;
  }
  const auto weighted = [&](Value dy) { return dy ? dy / shares : ZerosLike(bins); };
  return Irfft({weighted(dys[0]), weighted(dys[1])}, length);
}

Value DotGradient(const Instruction& dot, Value dy, size_t operand) {
  const auto& at = dot.as<DotAxes>();
  const std::array batch = {at.lhs_batch, at.rhs_batch};
  const std::array contract = {at.lhs_contract, at.rhs_contract};
  const auto free = [&](size_t side) {
    return AxesBesides(dot.operands[side].rank(), Join(batch[side], contract[side]));
  };
  const size_t other = 1 - operand;
  const Value factor = Convert(dot.operands[other], dy.dtype());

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
    const Value dx = Dot(dy, factor, {dy_contract, free(1), dy_batch, batch[1]});
    return Transpose(dx, InversePermutation(Join(Join(batch[0], free(0)), paired)));
  }
  const Value dw = Dot(factor, dy, {free(0), dy_contract, batch[0], dy_batch});
  return Transpose(dw, InversePermutation(Join(Join(batch[1], paired), free(1))));
}

// The three convolutions are one trilinear form, so each one's gradients are the other two.
Value ConvGradient(const Instruction& conv, Value dy, size_t operand) {
  const auto& window = conv.as<Window>();
  const Value other = Convert(conv.operands[1 - operand], dy.dtype());
  const Sizes sizes = conv.operands[operand].sizes();
  const Shape& shape = conv.operands[operand].shape();
  const bool first = operand == 0;
  if (conv.op == Op::kConv) {
    return first ? ConvInputGrad(dy, other, window, sizes)
                 : ConvKernelGrad(other, dy, window, shape);
  }
  if (conv.op == Op::kConvInputGrad) {
    return first ? Conv(dy, other, window) : ConvKernelGrad(dy, other, window, shape);
  }
  return first ? ConvInputGrad(other, dy, window, sizes) : Conv(other, dy, window);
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
  const auto& at = grad.as<Window>();
  const Value taps = grad.operands[1];
  const auto over_image = []<typename T>(const std::vector<T>& spatial, int64_t elsewhere) {
    return Join<T>(Join<T>({elsewhere}, spatial), {elsewhere});
  };
  const Value padded = Pad(dy, over_image(at.low, 0), over_image(at.high, 0), ScalarLike(dy, 0));
  const Dims window = over_image(at.size, 1);
  const Dims strides = over_image(at.strides, 1);
  const Dims window_strides = RowMajorStrides(window);
  limits::CheckCount("taps in a pooling that is differentiated twice", ElementCount(window));
  Value picked = ScalarLike(dy, 0);
  for (int64_t tap = 0; tap < ElementCount(window); ++tap) {
    Dims start;
    for (int64_t axis = 0; axis < dy.rank(); ++axis) {
      start.push_back(tap / window_strides[axis] % window[axis]);
    }
    const Value won = Equal(taps, ScalarLike(taps, static_cast<double>(tap)));
    picked = Select(won, SliceOfSizes(padded, {start, strides}, taps.sizes()), picked);
  }
  return picked;
}

Value NormalizeGradient(const Instruction& normalize, const std::vector<Value>& dys) {
  const Value x = normalize.operands[0];
  const Value y = normalize.results[0];
  const Dims& axes = normalize.axes();
  const auto spread = [&](Value reduced) { return Unreduce(reduced, x.sizes(), axes); };
  const auto count = [&] { return SizeLike(x, ProductOf(Pick(x.sizes(), axes))); };
  Value dx = ZerosLike(x);
  if (const Value dy = dys[0]) {
    const Value scale = Rsqrt(normalize.results[2] + normalize.as<Normalization>().epsilon);
    const Value mean = Mean(dy, axes);
    const Value correlation = Mean(dy * y, axes);
    dx = (dy - spread(mean) - y * spread(correlation)) * spread(scale);
  }
  if (dys[1]) dx = dx + spread(dys[1] / count());
  if (dys[2]) dx = dx + (x - spread(normalize.results[1])) * spread(dys[2] * (2 / count()));
  return dx;
}

}  // namespace

Value OperandGradient(const Instruction& instruction, const std::vector<Value>& dys,
                      size_t operand) {
  const Value x = instruction.operands[operand];
  const Value y = instruction.result();
  const Value dy = dys[0];
  if (IsPointwise(instruction.op)) {
    const Value dx = Pointwise(instruction, dy, operand);
    return dx && x.rank() == 0 ? Sum(dx, AxesBesides(dx.rank())) : dx;
  }
  if (IsReduction(instruction.op)) return ReductionGradient(instruction, dy);
  if (Has(instruction.op, kScatter)) return ScatterGradient(instruction, dy, operand == 0);
  const auto axes = [&]() -> const Dims& { return instruction.axes(); };
  // clang-format off
  switch (instruction.op) {
    case Op::kStopGradient:   return {};
    case Op::kReshape:
    case Op::kReorder:
    case Op::kCheck:
    case Op::kCopy:           return Reshape(dy, x.sizes());
    case Op::kBroadcast:      return BroadcastGradient(instruction, dy);
    case Op::kTranspose:      return Transpose(dy, InversePermutation(axes()));
    case Op::kReverse:        return Reverse(dy, axes());
    case Op::kSlice:          return Unslice(dy, x.sizes(), instruction.as<Strided>());
    case Op::kPad:            return PadGradient(instruction, dy, operand);
    case Op::kConcatenate:    return ConcatenateGradient(instruction, dy, operand);
    case Op::kGather:         return GatherGradient(instruction, dy);
    case Op::kDynamicSlice:   return UpdateSlice(ZerosLike(x), dy, OperandsFrom(instruction, 1), axes());
    case Op::kUpdateSlice:    return UpdateSliceGradient(instruction, dy, operand == 0);
    case Op::kCumsum:
    case Op::kCumprod:        return CumulativeGradient(instruction, dy);
    case Op::kRfft:
    case Op::kIrfft:          return FourierGradient(instruction, dys, operand);
    case Op::kDot:            return Convert(DotGradient(instruction, dy, operand), x.dtype());
    case Op::kConv:
    case Op::kConvInputGrad:
    case Op::kConvKernelGrad: return Convert(ConvGradient(instruction, dy, operand), x.dtype());
    case Op::kMaxPool:        return Pool(Op::kMaxPoolGrad, instruction, {dy, instruction.results[1]});
    case Op::kMaxPoolGrad:    return MaxPoolGradGradient(instruction, dy);
    case Op::kAvgPool:        return Pool(Op::kAvgPoolGrad, instruction, {dy});
    case Op::kAvgPoolGrad:    return Pool(Op::kAvgPool, instruction, {dy});
    case Op::kSoftmax:        return y * (dy - Unreduce(Sum(dy * y, axes()), y.sizes(), axes()));
    case Op::kLogSoftmax:     return dy - Exp(y) * Unreduce(Sum(dy, axes()), y.sizes(), axes());
    case Op::kNormalize:      return NormalizeGradient(instruction, dys);
    default:                  break;
  }
  // clang-format on
  const auto* host = std::get_if<Host>(&instruction.attributes);
  throw Error(fmt::format("{} in \"{}\" has no gradient. Give it one, or stop the gradient there.",
                          host != nullptr ? host->name : Name(instruction.op), instruction.scope));
}

}  // namespace kerf::passes
