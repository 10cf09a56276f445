// The rarer elementary functions. Each formula holds to the ends of its type's range.
#include <numbers>

#include "graph/operations/row.h"
#include "ir/builder.h"
#include "kerf/tensor/front_end.h"
#include "tensor/promotion.h"
#include "tensor/trace.h"

namespace kerf::graph {
namespace {

using std::numbers::ln10;
using std::numbers::ln2;
using std::numbers::pi;

template <ir::Op kOp>
Tensors Primitive(Given& x) {
  return tensor::Wrap(ir::Apply(kOp, {tensor::ValueOf(Float(x[0]))}));
}

// Makes a row of a formula in floats of one type.
template <Tensor (*kFormula)(const Tensor&)>
Tensors OfFloat(Given& x) {
  return kFormula(Float(x[0]));
}

template <Tensor (*kFormula)(const Tensor&, const Tensor&)>
Tensors OfFloats(Given& x) {
  const DType dtype = tensor::FloatResultType({x[0], x[1]});
  return kFormula(Cast(x[0], dtype), Cast(x[1], dtype));
}

// The same, for a formula that needs spare digits to be exact where a user expects it: log2(8).
template <Tensor (*kFormula)(const Tensor&)>
Tensors InFloat64(Given& x) {
  return Cast(kFormula(Cast(x[0], DType::kFloat64)), tensor::FloatResultType({x[0]}));
}

// Unlike Sign, it is 1 at zero, so that an odd function of |x| keeps its slope there.
Tensor Side(const Tensor& x) { return Where(x < 0, -OnesLike(x), 1); }

Tensor Arctan2(const Tensor& y, const Tensor& x) {
  return tensor::Wrap(ir::Apply(ir::Op::kAtan2, {tensor::ValueOf(y), tensor::ValueOf(x)}));
}

Tensor Sinc(const Tensor& x) {
  const Tensor angle = pi * Where(Equal(x, 0), 1, x);
  return Where(Equal(x, 0), 1, Sin(angle) / angle);
}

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
  // The function is smooth at a tie, so each operand must get half of the gradient there.
  const Tensor larger = front_end::MaximumSharingTies(x, y);
  return larger + Log1p(Exp(-Abs(gap) * ln_base)) / ln_base;
}

Tensor LogAddExp(const Tensor& x, const Tensor& y) { return LogOfSum(x, y, 1); }
Tensor LogAddExp2(const Tensor& x, const Tensor& y) { return LogOfSum(x, y, ln2); }

// clang-format off
constexpr OperationRow kRows[] = {
  {"numpy", "Cbrt",          1, InFloat64<Cbrt>},
  {"numpy", "Exp2",          1, OfFloat<Exp2>},
  {"numpy", "Log2",          1, InFloat64<Log2>},
  {"numpy", "Log10",         1, InFloat64<Log10>},
  {"numpy", "Tan",           1, Primitive<ir::Op::kTan>},
  {"numpy", "Sinc",          1, OfFloat<Sinc>},
  {"numpy", "Sinh",          1, Primitive<ir::Op::kSinh>},
  {"numpy", "Cosh",          1, Primitive<ir::Op::kCosh>},
  {"numpy", "Arcsin",        1, Primitive<ir::Op::kAsin>},
  {"numpy", "Arccos",        1, Primitive<ir::Op::kAcos>},
  {"numpy", "Arctan",        1, Primitive<ir::Op::kAtan>},
  {"numpy", "Arcsinh",       1, Primitive<ir::Op::kAsinh>},
  {"numpy", "Arccosh",       1, Primitive<ir::Op::kAcosh>},
  {"numpy", "Arctanh",       1, Primitive<ir::Op::kAtanh>},
  {"numpy", "Deg2rad",       1, KERF_CALL(x[0] * (pi / 180))},
  {"numpy", "Rad2deg",       1, KERF_CALL(x[0] * (180 / pi))},
  {"math",  "Erfc",          1, Primitive<ir::Op::kErfc>},
  {"numpy", "Arctan2",       2, OfFloats<Arctan2>},
  {"numpy", "Hypot",         2, OfFloats<Hypot>},
  {"numpy", "Logaddexp",     2, OfFloats<LogAddExp>},
  {"numpy", "Logaddexp2",    2, OfFloats<LogAddExp2>},
};
// clang-format on

}  // namespace

std::span<const OperationRow> FunctionRows() { return kRows; }

}  // namespace kerf::graph
