// Constants, and the ops of ops.h that work element by element.
#include <algorithm>
#include <limits>
#include <numeric>

#include "graph/operation.h"
#include "graph/trace.h"
#include "ir/builder.h"
#include "kerf/graph/ops.h"

namespace kerf {
namespace {

using graph::Record;
using graph::Tracing;
using graph::ValueOf;
using graph::Wrap;
using ir::Op;

// How an op finds the type that it works in.
using TypeRule = DType (*)(const std::vector<Tensor>&);
constexpr TypeRule kPromoted = graph::ResultType;
constexpr TypeRule kFloat = graph::FloatResultType;
constexpr TypeRule kBool = [](const std::vector<Tensor>&) { return DType::kBool; };
constexpr TypeRule kNumber = [](const std::vector<Tensor>& operands) {
  const DType dtype = graph::ResultType(operands);
  return dtype == DType::kBool ? DType::kInt32 : dtype;
};

Tensor Elementwise(std::string_view class_name, Op op, TypeRule rule,
                   const std::vector<Tensor>& operands) {
  if (!Tracing()) return Record(class_name, operands);
  const DType dtype = rule(operands);
  std::vector<ir::Value> values;
  values.reserve(operands.size());
  for (const Tensor& operand : operands) values.push_back(ValueOf(operand, dtype));
  return Wrap(ir::Apply(op, std::move(values)));
}

// The IR shares a tie's gradient, and TensorFlow gives it all to the first operand. The select that
// says so is gone from the forward pass once the program is simplified.
Tensor Extreme(std::string_view class_name, Op op, const Tensor& x, const Tensor& y) {
  const Tensor extreme = Elementwise(class_name, op, kPromoted, {x, y});
  if (!Tracing() || !IsFloat(extreme.dtype())) return extreme;
  const std::vector<ir::Value> pair = ValueOf(extreme).producer()->operands;
  return Wrap(ir::Select(ir::Equal(pair[0], pair[1]), pair[0], ValueOf(extreme)));
}

bool AreBool(const Tensor& x, const Tensor& y) { return kPromoted({x, y}) == DType::kBool; }

Tensor FullLike(std::string_view class_name, const Tensor& x, double value,
                std::optional<DType> dtype) {
  if (Tracing()) return Full(x.shape(), value, dtype.value_or(x.dtype()));
  return Record(class_name, {x}, {{"dtype", dtype ? Config(DTypeName(*dtype)) : Config()}});
}

}  // namespace

Tensor Full(const Shape& shape, double value, DType dtype) {
  if (!Tracing()) return Array::Full(shape, value, dtype);
  Shape sizes = shape;
  for (int64_t& size : sizes) size = std::max(size, kNone);  // Such as twice an unknown size.
  return Wrap(ir::Full(graph::Trace::Current()->function(), {dtype, sizes}, value));
}

Tensor Zeros(const Shape& shape, DType dtype) { return Full(shape, 0, dtype); }
Tensor Ones(const Shape& shape, DType dtype) { return Full(shape, 1, dtype); }

Tensor ZerosLike(const Tensor& x, std::optional<DType> dtype) {
  return FullLike("ZerosLike", x, 0, dtype);
}

Tensor OnesLike(const Tensor& x, std::optional<DType> dtype) {
  return FullLike("OnesLike", x, 1, dtype);
}

Tensor Arange(int64_t stop, DType dtype) {
  if (Tracing()) {
    return Wrap(
        ir::Iota(graph::Trace::Current()->function(), {dtype, {std::max(stop, kNone)}}, {0}));
  }
  Array positions = Array::Uninitialized({stop}, DType::kInt64);
  std::iota(positions.data<int64_t>(), positions.data<int64_t>() + stop, 0);
  return positions.AsType(dtype);
}

Tensor Cast(const Tensor& x, DType dtype) {
  if (!Tracing()) return Record("Cast", {x}, {{"dtype", DTypeName(dtype)}});
  return Wrap(ValueOf(x, dtype));
}

Tensor StopGradient(const Tensor& x) {
  return Tracing() ? Wrap(ir::StopGradient(ValueOf(x))) : Record("StopGradient", {x});
}

Tensor Abs(const Tensor& x) { return Elementwise("Absolute", Op::kAbs, kNumber, {x}); }
Tensor Sign(const Tensor& x) { return Elementwise("Sign", Op::kSign, kNumber, {x}); }
Tensor Floor(const Tensor& x) { return Elementwise("Floor", Op::kFloor, kFloat, {x}); }
Tensor Ceil(const Tensor& x) { return Elementwise("Ceil", Op::kCeil, kFloat, {x}); }
Tensor Sqrt(const Tensor& x) { return Elementwise("Sqrt", Op::kSqrt, kFloat, {x}); }
Tensor Rsqrt(const Tensor& x) { return Elementwise("Rsqrt", Op::kRsqrt, kFloat, {x}); }
Tensor Exp(const Tensor& x) { return Elementwise("Exp", Op::kExp, kFloat, {x}); }
Tensor Expm1(const Tensor& x) { return Elementwise("Expm1", Op::kExpm1, kFloat, {x}); }
Tensor Log(const Tensor& x) { return Elementwise("Log", Op::kLog, kFloat, {x}); }
Tensor Log1p(const Tensor& x) { return Elementwise("Log1p", Op::kLog1p, kFloat, {x}); }
Tensor Sin(const Tensor& x) { return Elementwise("Sin", Op::kSin, kFloat, {x}); }
Tensor Cos(const Tensor& x) { return Elementwise("Cos", Op::kCos, kFloat, {x}); }
Tensor Tanh(const Tensor& x) { return Elementwise("Tanh", Op::kTanh, kFloat, {x}); }
Tensor Erf(const Tensor& x) { return Elementwise("Erf", Op::kErf, kFloat, {x}); }
Tensor operator-(const Tensor& x) { return Elementwise("Negative", Op::kNeg, kNumber, {x}); }

Tensor Round(const Tensor& x) {
  return IsFloat(x.dtype()) ? Elementwise("Round", Op::kRound, kFloat, {x}) : x;
}

Tensor Square(const Tensor& x) { return Tracing() ? x * x : Record("Square", {x}); }
Tensor IsNan(const Tensor& x) { return Tracing() ? NotEqual(x, x) : Record("Isnan", {x}); }

Tensor IsFinite(const Tensor& x) {
  return Tracing() ? Abs(x) < std::numeric_limits<double>::infinity() : Record("Isfinite", {x});
}

Tensor operator+(const Tensor& x, const Tensor& y) {
  return Elementwise("Add", AreBool(x, y) ? Op::kOr : Op::kAdd, kPromoted, {x, y});
}

Tensor operator-(const Tensor& x, const Tensor& y) {
  return Elementwise("Subtract", Op::kSub, kNumber, {x, y});
}

Tensor operator*(const Tensor& x, const Tensor& y) {
  return Elementwise("Multiply", AreBool(x, y) ? Op::kAnd : Op::kMul, kPromoted, {x, y});
}

Tensor operator/(const Tensor& x, const Tensor& y) {
  return Elementwise("TrueDivide", Op::kDiv, kFloat, {x, y});
}

Tensor Mod(const Tensor& x, const Tensor& y) {
  if (!Tracing()) return Record("Mod", {x, y});
  const Tensor rest = Elementwise("Mod", Op::kRem, kNumber, {x, y});  // Has the sign of x.
  return Where(LogicalAnd(NotEqual(rest, 0), NotEqual(rest < 0, y < 0)), rest + y, rest);
}

Tensor FloorDivide(const Tensor& x, const Tensor& y) {
  if (!Tracing()) return Record("FloorDivide", {x, y});
  return Round(Elementwise("FloorDivide", Op::kDiv, kNumber, {x - Mod(x, y), y}));
}

Tensor DivideNoNan(const Tensor& x, const Tensor& y) {
  if (!Tracing()) return Record("DivideNoNan", {x, y});
  // The inner choice keeps the gradient finite.
  const Tensor by_zero = Equal(y, 0);
  return Where(by_zero, 0, x / Where(by_zero, 1, y));
}

Tensor Power(const Tensor& x, const Tensor& y) {
  if (!Tracing()) return Record("Power", {x, y});
  const DType dtype = kNumber({x, y});
  if (graph::IsWeak(y) && y.ToArray().At(0) == 2) return Square(Cast(x, dtype));
  if (IsFloat(dtype)) return Elementwise("Power", Op::kPow, kFloat, {x, y});
  return Cast(Round(Power(Cast(x, DType::kFloat64), y)), dtype);
}

Tensor Maximum(const Tensor& x, const Tensor& y) { return Extreme("Maximum", Op::kMax, x, y); }

Tensor Minimum(const Tensor& x, const Tensor& y) { return Extreme("Minimum", Op::kMin, x, y); }

Tensor Clip(const Tensor& x, const Tensor& low, const Tensor& high) {
  return Minimum(Maximum(x, low), high);
}

Tensor Equal(const Tensor& x, const Tensor& y) {
  return Elementwise("Equal", Op::kEqual, kPromoted, {x, y});
}

Tensor NotEqual(const Tensor& x, const Tensor& y) {
  return Elementwise("NotEqual", Op::kNotEqual, kPromoted, {x, y});
}

Tensor operator<(const Tensor& x, const Tensor& y) {
  return Elementwise("Less", Op::kLess, kPromoted, {x, y});
}

Tensor operator<=(const Tensor& x, const Tensor& y) {
  return Elementwise("LessEqual", Op::kLessEqual, kPromoted, {x, y});
}

Tensor operator>(const Tensor& x, const Tensor& y) {
  return Tracing() ? y < x : Record("Greater", {x, y});
}

Tensor operator>=(const Tensor& x, const Tensor& y) {
  return Tracing() ? y <= x : Record("GreaterEqual", {x, y});
}

Tensor LogicalNot(const Tensor& x) {
  return Tracing() ? Equal(x, false) : Record("LogicalNot", {x});
}

Tensor LogicalAnd(const Tensor& x, const Tensor& y) {
  return Elementwise("LogicalAnd", Op::kAnd, kBool, {x, y});
}

Tensor LogicalOr(const Tensor& x, const Tensor& y) {
  return Elementwise("LogicalOr", Op::kOr, kBool, {x, y});
}

Tensor LogicalXor(const Tensor& x, const Tensor& y) {
  return Elementwise("LogicalXor", Op::kXor, kBool, {x, y});
}

Tensor Where(const Tensor& condition, const Tensor& if_true, const Tensor& if_false) {
  if (!Tracing()) return Record("Where", {condition, if_true, if_false});
  const DType dtype = kPromoted({if_true, if_false});
  return Wrap(ir::Apply(Op::kSelect, {ValueOf(condition, DType::kBool), ValueOf(if_true, dtype),
                                      ValueOf(if_false, dtype)}));
}

}  // namespace kerf
