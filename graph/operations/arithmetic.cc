// Elementwise ops, reductions, sorting and products.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "graph/keras_values.h"
#include "graph/operations/row.h"
#include "tensor/checks.h"
#include "tensor/promotion.h"

namespace kerf::graph {
namespace {

// Elementwise.

Tensor Trunc(const Tensor& x) { return IsFloat(x.dtype()) ? Where(x < 0, Ceil(x), Floor(x)) : x; }

Tensor Heaviside(const Tensor& x, const Tensor& at_zero) {
  return Where(Equal(x, 0), at_zero, Relu(Sign(Float(x))));
}

Tensors CallRound(Given& x) {
  const double scale = std::pow(10.0, x.number("decimals", 0));
  if (IsFloat(x[0].dtype())) {
    if (scale == 1) return Round(x[0]);
    const Tensor scaled = Wide(x[0]) * scale;  // What overflows has no decimals.
    return Where(IsFinite(scaled), AsFloatOf(x[0], Round(scaled) / scale), x[0]);
  }
  if (scale >= 1) return x[0];
  const Tensor rounded = Round(Round(Cast(x[0], DType::kFloat64) * scale) / scale);
  return Cast(Cast(rounded, DType::kInt64), x[0].dtype());
}

Tensors CallClip(Given& x) {
  const Tensor low = x.tensor("x_min");
  const Tensor high = x.tensor("x_max");
  const Tensor raised = low ? Maximum(x[0], low) : x[0];
  return high ? Minimum(raised, high) : raised;
}

Tensors CallNanToNum(Given& x) {
  const DTypeInfo& type = InfoOf(tensor::FloatResultType({x[0]}));
  const double most =
      std::ldexp(1 - std::ldexp(1, -type.digits), 1 << (type.bits - type.digits - 1));
  Tensor y = Where(IsNan(x[0]), x.number("nan", 0), x[0]);
  y = Where(Equal(y, kInfinity), x.number("posinf", most), y);
  y = Where(Equal(y, -kInfinity), x.number("neginf", -most), y);
  return IsFloat(x[0].dtype()) ? y : x[0];
}

Tensors CallIsclose(Given& x) {
  const Tensor target = IsFloat(x[1].dtype()) ? x[1] : Cast(x[1], DType::kFloat64);
  const Tensor limit = x.number("atol", 1e-8) + x.number("rtol", 1e-5) * Abs(target);
  const Tensor near = LogicalAnd(Abs(x[0] - target) <= limit, IsFinite(target));
  const Tensor close = LogicalOr(near, Equal(x[0], x[1]));
  return x.flag("equal_nan") ? LogicalOr(close, LogicalAnd(IsNan(x[0]), IsNan(x[1]))) : close;
}

// NaN lies above every bin, and the bins may rise or fall.
Tensor Digitize(const Tensor& x, const Tensor& bins) {
  Tensor above = Sum(ExpandDims(x, -1) < bins, -1);
  if (bins.shape(0) == 0) return above;
  return Where(bins[0] <= bins[-1], bins.shape(0) - above, above);
}

// Reductions.

template <Tensor (*kOp)(const Tensor&, const Ints&, bool)>
Tensors Reduction(Given& x) {
  const bool keepdims = x.flag("keepdims");
  if (x.lists_no_axes()) return kOp(ExpandDims(x.typed(), 0), 0, /*keepdims=*/false);
  return kOp(x.typed(), x.ints("axis"), keepdims);
}

template <Tensor (*kOp)(const Tensor&, const Ints&, bool),
          Tensor (*kPair)(const Tensor&, const Tensor&)>
Tensors Extreme(Given& x) {
  const Tensor extreme = Reduction<kOp>(x).leaf();
  const Tensor initial = x.tensor("initial");
  return initial ? kPair(extreme, initial) : extreme;
}

Tensor Spread(const Tensor& x, const Ints& axes, bool keepdims) {
  return Max(x, axes, keepdims) - Min(x, axes, keepdims);
}

Tensor NanSum(const Tensor& x, const Ints& axes, bool keepdims) {
  return Sum(Where(IsNan(x), 0, x), axes, keepdims);
}

Tensor NanMean(const Tensor& x, const Ints& axes, bool keepdims) {
  return AsFloatOf(x, NanSum(Wide(x), axes, keepdims) / Sum(LogicalNot(IsNan(x)), axes, keepdims));
}

Tensors CallAverage(Given& x) {
  const Ints axes = x.ints("axis");
  Tensor weights = x.tensor("weights");
  if (!weights) return Mean(x[0], axes);
  if (weights.rank() == 1 && axes.size() == 1) {
    Shape along(x[0].rank(), 1);
    along[tensor::ResolveAxis(axes[0], x[0].rank())] = weights.shape(0);
    weights = Reshape(weights, along);
  }
  return Cast(Sum(Wide(x[0]) * weights, axes) / Sum(Wide(weights), axes),
              tensor::FloatResultType({Float(x[0]), Float(weights)}));
}

Tensors CallNorm(Given& x) {
  const Ints axes = x.ints("axis");
  const bool keepdims = x.flag("keepdims");
  const auto order = x.Get<Config>("ord");
  if (order.is_null() || order == "fro")
    return AsFloatOf(x[0], Sqrt(Sum(Square(Wide(x[0])), axes, keepdims)));
  x.options().Require(order.is_number() && tensor::ResolveAxes(axes, x[0].rank()).size() == 1,
                      "Of the norms of a matrix, Kerf has only \"fro\"");
  const auto power = order.As<double>();
  const Tensor sizes = Abs(Float(x[0]));
  if (std::isinf(power)) return (power > 0 ? Max : Min)(sizes, axes, keepdims);
  if (power == 0) return Float(Sum(sizes > 0, axes, keepdims));
  return AsFloatOf(x[0], Power(Sum(Power(Wide(sizes), power), axes, keepdims), 1 / power));
}

// Sorting.

template <Tensor (*kOp)(const Tensor&, int64_t)>
Tensors Sorting(Given& x) {
  return kOp(x.flat_unless_axis(), x.axis().value_or(0));
}

Tensors CallTopK(Given& x) {
  x.options().Ignore("sorted").Ignore("is_stable");
  const auto [values, positions] = TopK(x[0], x.integer("k"));
  return {values, positions};
}

Tensors CallMedian(Given& x) {
  Ints axes = tensor::ResolveAxes(x.ints("axis"), x[0].rank());
  std::ranges::sort(axes);
  Tensor rows = x[0];
  for (int64_t moved = 0; const int64_t axis : axes) rows = MoveAxis(rows, axis - moved++, -1);
  Sizes shape = rows.sizes();
  const int64_t size = Sizes(shape.end() - std::ssize(axes), shape.end()).product().number();
  shape.erase(shape.end() - std::ssize(axes), shape.end());
  shape.emplace_back(size);
  const Tensor sorted = Float(Sort(Reshape(rows, shape)));
  const Tensor last = sorted[{kEllipsis, -1}];  // Any NaN is sorted to there.
  const Tensor low = sorted[{kEllipsis, (size - 1) / 2}], high = sorted[{kEllipsis, size / 2}];
  Tensor median = Where(IsNan(last), last, low / 2 + high / 2);
  if (x.flag("keepdims")) {
    for (const int64_t axis : axes) median = ExpandDims(median, axis);
  }
  return median;
}

// Products.

Tensor Contract(const Tensor& x, const Tensor& y, const Ints& x_axes, const Ints& y_axes) {
  if (x_axes.size() != y_axes.size()) throw Error("The two lists of axes differ in length.");
  std::string left, right;
  for (int axis = 0; axis < x.rank(); ++axis) left += static_cast<char>('a' + axis);
  for (int axis = 0; axis < y.rank(); ++axis) right += static_cast<char>('A' + axis);
  std::string result = left + right;
  for (size_t i = 0; i < x_axes.size(); ++i) {
    const char shared = left[tensor::ResolveAxis(x_axes[i], x.rank())];
    std::erase(result, std::exchange(right[tensor::ResolveAxis(y_axes[i], y.rank())], shared));
    std::erase(result, shared);
  }
  return Einsum(fmt::format("{},{}->{}", left, right, result), {x, y});
}

Tensors CallTensordot(Given& x) {
  const Config axes = Untupled(x.Get<Config>("axes", 2));
  if (axes.is_list()) {
    return Contract(x[0], x[1], AxesFromConfig(axes[size_t{0}]), AxesFromConfig(axes[1]));
  }
  Ints last, first;
  for (int64_t i = 0; i < std::min(axes.As<int>(), x[0].rank() + 1); ++i) {
    last.push_back(i - axes.As<int>());
    first.push_back(i);
  }
  return Contract(x[0], x[1], last, first);
}

Tensor Dot(const Tensor& x, const Tensor& y) {
  return x.rank() == 0 || y.rank() == 0 ? x * y : Contract(x, y, -1, y.rank() == 1 ? 0 : -2);
}

Tensor Flat(const Tensor& x) { return Reshape(x, {-1}); }

// clang-format off
constexpr OperationRow kRows[] = {
  {"core",  "Cast",          1, KERF_CALL(x.typed())},
  {"core",  "StopGradient",  1, Unary<StopGradient>},
  {"numpy", "ZerosLike",     1, KERF_CALL(ZerosLike(x[0], x.dtype()))},
  {"numpy", "OnesLike",      1, KERF_CALL(OnesLike(x[0], x.dtype()))},
  {"numpy", "FullLike",      2, KERF_CALL(Cast(ZerosLike(x[0], x[1].dtype()) + x[1], x.dtype().value_or(x[0].dtype())))},
  {"core",  "ConvertToTensor", 1, KERF_CALL(x.options().Only("sparse", false).Only("ragged", false), x.typed())},
  {"numpy", "Array",         1, KERF_CALL(x.typed())},
  {"numpy", "Copy",          1, KERF_CALL(x[0])},
  {"numpy", "Real",          1, KERF_CALL(x[0])},

  {"numpy", "Abs",           1, Unary<Abs>},
  {"numpy", "Absolute",      1, Unary<Abs>},
  {"numpy", "Negative",      1, Unary<(operator-)>},
  {"numpy", "Sign",          1, Unary<Sign>},
  {"numpy", "Floor",         1, Unary<Floor>},
  {"numpy", "Ceil",          1, Unary<Ceil>},
  {"numpy", "Round",         1, CallRound},
  {"numpy", "Square",        1, Unary<Square>},
  {"numpy", "Sqrt",          1, Unary<Sqrt>},
  {"math",  "Rsqrt",         1, Unary<Rsqrt>},
  {"numpy", "Reciprocal",    1, KERF_CALL(1 / x[0])},
  {"numpy", "Exp",           1, Unary<Exp>},
  {"numpy", "Expm1",         1, Unary<Expm1>},
  {"numpy", "Log",           1, Unary<Log>},
  {"numpy", "Log1p",         1, Unary<Log1p>},
  {"numpy", "Sin",           1, Unary<Sin>},
  {"numpy", "Cos",           1, Unary<Cos>},
  {"numpy", "Tanh",          1, Unary<Tanh>},
  {"math",  "Erf",           1, Unary<Erf>},
  {"numpy", "Isnan",         1, Unary<IsNan>},
  {"numpy", "Isfinite",      1, Unary<IsFinite>},
  {"numpy", "LogicalNot",    1, Unary<LogicalNot>},
  {"numpy", "Clip",          1, CallClip},
  {"numpy", "Fabs",          1, KERF_CALL(Abs(Float(x[0])))},
  {"numpy", "Trunc",         1, Unary<Trunc>},
  {"numpy", "Isinf",         1, Unary<IsInfinite>},
  {"numpy", "Isposinf",      1, KERF_CALL(Equal(x[0], kInfinity))},
  {"numpy", "Isneginf",      1, KERF_CALL(Equal(x[0], -kInfinity))},
  {"numpy", "NanToNum",      1, CallNanToNum},

  {"numpy", "Add",           2, Binary<(operator+)>},
  {"numpy", "Subtract",      2, Binary<(operator-)>},
  {"numpy", "Multiply",      2, Binary<(operator*)>},
  {"numpy", "Divide",        2, Binary<(operator/)>},
  {"numpy", "TrueDivide",    2, Binary<(operator/)>},
  {"numpy", "FloorDivide",   2, Binary<FloorDivide>},
  {"numpy", "DivideNoNan",   2, Binary<DivideNoNan>},
  {"numpy", "Mod",           2, Binary<Mod>},
  {"numpy", "Power",         2, Binary<Power>},
  {"numpy", "Maximum",       2, Binary<Maximum>},
  {"numpy", "Minimum",       2, Binary<Minimum>},
  {"numpy", "Equal",         2, Binary<Equal>},
  {"numpy", "NotEqual",      2, Binary<NotEqual>},
  {"numpy", "Less",          2, Binary<(operator<)>},
  {"numpy", "LessEqual",     2, Binary<(operator<=)>},
  {"numpy", "Greater",       2, Binary<(operator>)>},
  {"numpy", "GreaterEqual",  2, Binary<(operator>=)>},
  {"numpy", "LogicalAnd",    2, Binary<LogicalAnd>},
  {"numpy", "LogicalOr",     2, Binary<LogicalOr>},
  {"numpy", "LogicalXor",    2, Binary<LogicalXor>},
  {"numpy", "Where",         3, KERF_CALL(Where(x[0], x[1], x[2]))},
  {"numpy", "Fmod",          2, Binary<tensor::Fmod>},
  {"numpy", "Fmax",          2, KERF_CALL(Where(LogicalOr(x[0] >= x[1], IsNan(x[1])), x[0], x[1]))},
  {"numpy", "Fmin",          2, KERF_CALL(Where(LogicalOr(x[0] <= x[1], IsNan(x[1])), x[0], x[1]))},
  {"numpy", "Heaviside",     2, Binary<Heaviside>},
  {"numpy", "Isclose",       2, CallIsclose, "rtol atol"},
  {"numpy", "Digitize",      2, Binary<Digitize>},

  {"numpy", "Sum",           1, Reduction<Sum>},
  {"numpy", "Prod",          1, Reduction<Prod>},
  {"numpy", "Mean",          1, Reduction<Mean>},
  {"numpy", "Var",           1, Reduction<Var>},
  {"numpy", "Std",           1, Reduction<Std>},
  {"numpy", "Max",           1, Extreme<Max, Maximum>},
  {"numpy", "Amax",          1, Reduction<Max>},
  {"numpy", "Min",           1, Extreme<Min, Minimum>},
  {"numpy", "Amin",          1, Reduction<Min>},
  {"numpy", "Any",           1, Reduction<Any>},
  {"numpy", "All",           1, Reduction<All>},
  {"math",  "Logsumexp",     1, Reduction<LogSumExp>},
  {"numpy", "Argmax",        1, KERF_CALL(ArgMax(x[0], x.axis(), x.flag("keepdims")))},
  {"numpy", "Argmin",        1, KERF_CALL(ArgMin(x[0], x.axis(), x.flag("keepdims")))},
  {"numpy", "Cumsum",        1, KERF_CALL(Cumsum(x.typed(), x.axis()))},
  {"numpy", "Cumprod",       1, KERF_CALL(Cumprod(x.typed(), x.axis()))},
  {"numpy", "Ptp",           1, Reduction<Spread>},
  {"numpy", "Nansum",        1, Reduction<NanSum>},
  {"numpy", "Nanmean",       1, Reduction<NanMean>},
  {"numpy", "Average",       1, CallAverage, "weights"},
  {"numpy", "CountNonzero",  1, KERF_CALL(Sum(NotEqual(x[0], 0), x.ints("axis")))},
  {"linalg", "Norm",          1, CallNorm},

  {"numpy", "Sort",          1, Sorting<Sort>},
  {"numpy", "Argsort",       1, Sorting<ArgSort>},
  {"math",  "TopK",          1, CallTopK},
  {"numpy", "Median",        1, CallMedian},

  {"numpy", "Matmul",        2, Binary<Matmul>},
  {"numpy", "Einsum", kAnyCount, KERF_CALL(Einsum(x.text("subscripts"), x.all()))},
  {"numpy", "Tensordot",     2, CallTensordot},
  {"numpy", "Dot",           2, Binary<Dot>},
  {"numpy", "Inner",         2, KERF_CALL(Contract(x[0], x[1], -1, -1))},
  {"numpy", "Outer",         2, KERF_CALL(Contract(Flat(x[0]), Flat(x[1]), {}, {}))},
  {"numpy", "Vdot",          2, KERF_CALL(Dot(Flat(x[0]), Flat(x[1])))},
};
// clang-format on

}  // namespace

std::span<const OperationRow> ArithmeticRows() { return kRows; }

}  // namespace kerf::graph
