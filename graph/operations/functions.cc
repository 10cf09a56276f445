// Elementary functions that the IR has no op for. Each formula holds to the ends of its type's
// range.
#include <numbers>

#include "graph/operations/row.h"
#include "graph/trace.h"
#include "ir/builder.h"

namespace kerf::graph {
namespace {

using std::numbers::ln10;
using std::numbers::ln2;
using std::numbers::pi;

// From here on, x² + 1 and x² - 1 are x² even in float64.
constexpr double kLarge = 1e9;

// Makes a row of a formula in floats of one type.
template <Tensor (*kFormula)(const Tensor&)>
Tensors OfFloat(Given& x) {
  return kFormula(Float(x[0]));
}

template <Tensor (*kFormula)(const Tensor&, const Tensor&)>
Tensors OfFloats(Given& x) {
  const DType dtype = FloatResultType({x[0], x[1]});
  return kFormula(Cast(x[0], dtype), Cast(x[1], dtype));
}

// The same, for a formula that needs spare digits to be exact where a user expects it: log2(8).
template <Tensor (*kFormula)(const Tensor&)>
Tensors InFloat64(Given& x) {
  return Cast(kFormula(Cast(x[0], DType::kFloat64)), FloatResultType({x[0]}));
}

// Unlike Sign, it is 1 at zero, so that an odd function of |x| keeps its slope there.
Tensor Side(const Tensor& x) { return Where(x < 0, -OnesLike(x), 1); }

// One formula below a bound and another from there on. Each sees only its own range, so that
// neither puts a NaN into the other's gradient.
template <typename Small, typename Large>
Tensor Piecewise(const Tensor& x, double bound, Small small, Large large) {
  const Tensor is_large = x >= bound;
  return Where(is_large, large(Where(is_large, x, bound)), small(Where(is_large, bound, x)));
}

Tensor Erfc(const Tensor& x) { return Wrap(ir::Apply(ir::Op::kErfc, {ValueOf(x)})); }

Tensor Arctan2(const Tensor& y, const Tensor& x) {
  return Wrap(ir::Apply(ir::Op::kAtan2, {ValueOf(y), ValueOf(x)}));
}

Tensor OtherLeg(const Tensor& x) { return Sqrt((1 - x) * (1 + x)); }
Tensor Arcsin(const Tensor& x) { return Arctan2(x, OtherLeg(x)); }
Tensor Arccos(const Tensor& x) { return Arctan2(OtherLeg(x), x); }
Tensor Arctan(const Tensor& x) { return Arctan2(x, Ones({}, x.dtype())); }
Tensor Tan(const Tensor& x) { return Sin(x) / Cos(x); }

Tensor Sinc(const Tensor& x) {
  const Tensor angle = pi * Where(Equal(x, 0), 1, x);
  return Where(Equal(x, 0), 1, Sin(angle) / angle);
}

// exp(x) / 2, which is finite a little further than exp(x) is.
Tensor HalfExp(const Tensor& x) { return Exp(x / 2) / 2 * Exp(x / 2); }

Tensor Sinh(const Tensor& x) {
  constexpr double kExpDominates = 20;
  const auto small = [](const Tensor& y) { return (Expm1(y) - Expm1(-y)) / 2; };
  return Side(x) * Piecewise(Side(x) * x, kExpDominates, small, HalfExp);
}

Tensor Cosh(const Tensor& x) { return HalfExp(x) + HalfExp(-x); }

Tensor LogOfTwice(const Tensor& x) { return Log(x) + ln2; }

Tensor Arcsinh(const Tensor& x) {
  const auto small = [](const Tensor& y) { return Log1p(y + y * (y / (1 + Sqrt(1 + y * y)))); };
  return Side(x) * Piecewise(Side(x) * x, kLarge, small, LogOfTwice);
}

Tensor Arccosh(const Tensor& x) {
  const auto small = [](const Tensor& y) { return Log1p(y - 1 + Sqrt(y - 1) * Sqrt(y + 1)); };
  return Piecewise(x, kLarge, small, LogOfTwice);
}

Tensor Arctanh(const Tensor& x) { return (Log1p(x) - Log1p(-x)) / 2; }
Tensor Cbrt(const Tensor& x) { return Side(x) * Power(Abs(x), 1.0 / 3); }
Tensor Exp2(const Tensor& x) { return Power(2, x); }
Tensor Log2(const Tensor& x) { return Log(x) / ln2; }
Tensor Log10(const Tensor& x) { return Log(x) / ln10; }

// The squares are those of ratios, which neither overflow nor vanish.
Tensor Hypot(const Tensor& x, const Tensor& y) {
  const Tensor longer = StopGradient(Maximum(Abs(x), Abs(y)));
  const Tensor unit = Where(Equal(longer, 0), 1, longer);
  const Tensor is_infinite = LogicalOr(IsInfinite(x), IsInfinite(y));
  return Where(is_infinite, kInfinity, unit * Sqrt(Square(x / unit) + Square(y / unit)));
}

// log(bˣ + bʸ) to the base b, given ln b.
Tensor LogOfSum(const Tensor& x, const Tensor& y, double ln_base) {
  const Tensor gap = Where(Equal(x, y), 0, x - y);  // Both may be infinite.
  return Maximum(x, y) + Log1p(Exp(-Abs(gap) * ln_base)) / ln_base;
}

Tensor LogAddExp(const Tensor& x, const Tensor& y) { return LogOfSum(x, y, 1); }
Tensor LogAddExp2(const Tensor& x, const Tensor& y) { return LogOfSum(x, y, ln2); }

// clang-format off
constexpr OperationRow kRows[] = {
  {"numpy", "Cbrt",          1, InFloat64<Cbrt>},
  {"numpy", "Exp2",          1, OfFloat<Exp2>},
  {"numpy", "Log2",          1, InFloat64<Log2>},
  {"numpy", "Log10",         1, InFloat64<Log10>},
  {"numpy", "Tan",           1, OfFloat<Tan>},
  {"numpy", "Sinc",          1, OfFloat<Sinc>},
  {"numpy", "Sinh",          1, OfFloat<Sinh>},
  {"numpy", "Cosh",          1, OfFloat<Cosh>},
  {"numpy", "Arcsin",        1, OfFloat<Arcsin>},
  {"numpy", "Arccos",        1, OfFloat<Arccos>},
  {"numpy", "Arctan",        1, OfFloat<Arctan>},
  {"numpy", "Arcsinh",       1, OfFloat<Arcsinh>},
  {"numpy", "Arccosh",       1, OfFloat<Arccosh>},
  {"numpy", "Arctanh",       1, OfFloat<Arctanh>},
  {"numpy", "Deg2rad",       1, KERF_CALL(x[0] * (pi / 180))},
  {"numpy", "Rad2deg",       1, KERF_CALL(x[0] * (180 / pi))},
  {"math",  "Erfc",          1, OfFloat<Erfc>},
  {"numpy", "Arctan2",       2, OfFloats<Arctan2>},
  {"numpy", "Hypot",         2, OfFloats<Hypot>},
  {"numpy", "Logaddexp",     2, OfFloats<LogAddExp>},
  {"numpy", "Logaddexp2",    2, OfFloats<LogAddExp2>},
};
// clang-format on

}  // namespace

std::span<const OperationRow> FunctionRows() { return kRows; }

}  // namespace kerf::graph
