// Constants, and the ops of ops.h that work element by element.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "ir/builder.h"
#include "kerf/tensor/ops.h"
#include "tensor/checks.h"
#include "tensor/promotion.h"
#include "tensor/recorded.h"
#include "tensor/trace.h"

namespace kerf {
namespace {

using ir::Op;
using tensor::Recorded;
using tensor::Tracing;
using tensor::ValueOf;
using tensor::Wrap;

// How an op finds the type that it works in.
using TypeRule = DType (*)(const std::vector<Tensor>&);
constexpr TypeRule kPromoted = tensor::ResultType;
constexpr TypeRule kFloat = tensor::FloatResultType;
constexpr TypeRule kBool = [](const std::vector<Tensor>&) { return DType::kBool; };
constexpr TypeRule kNumber = [](const std::vector<Tensor>& operands) {
  const DType dtype = tensor::ResultType(operands);
  return dtype == DType::kBool ? DType::kInt32 : dtype;
};

// The type for an op whose operand is a number that `dtype` cannot hold. Sums and products wrap the
// number. Any other op is widened, so that `x < 300` is true for every uint8.
DType Holding(DType dtype, const std::vector<Tensor>& operands) {
  for (const Tensor& operand : operands) {
    if (IsFloat(dtype) || dtype == DType::kBool || !tensor::IsWeak(operand)) continue;
    const Array& number = tensor::As<tensor::Constant>(operand)->value;
    if (number.AsType(dtype).At(0) != number.At(0)) dtype = tensor::Promote(dtype, operand.dtype());
  }
  return dtype;
}
constexpr TypeRule kOrdered = [](const std::vector<Tensor>& operands) {
  return Holding(kPromoted(operands), operands);
};
constexpr TypeRule kDivided = [](const std::vector<Tensor>& operands) {
  return Holding(kNumber(operands), operands);
};

// What is computed from numbers alone, a given double among them, is still such a number.
Tensor WrapResult(const std::vector<Tensor>& operands, ir::Value result) {
  const bool is_number =
      result.dtype() == DType::kFloat64 && std::ranges::all_of(operands, tensor::IsNumber);
  return is_number ? tensor::WrapWeak(result) : Wrap(result);
}

Tensor Elementwise(std::string_view class_name, Op op, TypeRule rule,
                   const std::vector<Tensor>& operands) {
  return Recorded({class_name, operands}, [&] {
    const DType dtype = rule(operands);
    std::vector<ir::Value> values;
    values.reserve(operands.size());
    for (const Tensor& operand : operands) values.push_back(ValueOf(operand, dtype));
    return WrapResult(operands, ir::Apply(op, std::move(values)));
  });
}

// The IR shares a tie's gradient, and TensorFlow gives it all to the first operand. The select that
// says so is gone from the forward pass once the program is simplified.
Tensor Extreme(std::string_view class_name, Op op, const Tensor& x, const Tensor& y) {
  return Recorded({class_name, {x, y}}, [&] {
    Tensor extreme = Elementwise(class_name, op, kOrdered, {x, y});
    if (!IsFloat(extreme.dtype())) return extreme;
    const std::vector<ir::Value> pair = ValueOf(extreme).producer()->operands;
    return WrapResult({x, y}, ir::Select(ir::Equal(pair[0], pair[1]), pair[0], ValueOf(extreme)));
  });
}

// kDiv or kRem, which truncate.
Tensor Truncating(Op op, const Tensor& x, const Tensor& y) {
  const DType dtype = kDivided({x, y});
  if (IsFloat(dtype)) return Elementwise("", op, kDivided, {x, y});
  const Tensor divisor =
      tensor::Checked(Cast(y, dtype), NotEqual(y, 0),
                      "An integer is divided by {}. Keep the divisor from zero, or divide floats.");
  return Elementwise("", op, kDivided, {Cast(x, dtype), divisor});
}

// Whether the truncated quotient, which leaves `rest`, is above the true one.
Tensor IsRoundedUp(const Tensor& rest, const Tensor& y) {
  return LogicalAnd(NotEqual(rest, 0), NotEqual(rest < 0, y < 0));
}

// By repeated squaring, which wraps as products do.
Tensor IntegerPower(Tensor base, const Tensor& exponent) {
  const ir::Value bits =
      ValueOf(tensor::Checked(
                  exponent, exponent >= 0,
                  "An integer is raised to the power {}. For negative powers, cast it to a float."),
              DType::kInt64);
  const double most = tensor::IsWeak(exponent) ? exponent.ToArray().At(0)
                                               : std::exp2(8 * ByteSize(exponent.dtype())) - 1;
  Tensor power = Ones({}, base.dtype());
  for (int bit = 0; bit == 0 || (bit < 63 && std::exp2(bit) <= most); ++bit, base = base * base) {
    const ir::Value shifted = ir::Apply(Op::kShiftRight, {bits, ir::ScalarLike(bits, bit)});
    power =
        Where(Wrap(ir::Apply(Op::kAnd, {shifted, ir::ScalarLike(bits, 1)})), power * base, power);
  }
  return power;
}

bool AreBool(const Tensor& x, const Tensor& y) { return kPromoted({x, y}) == DType::kBool; }

Tensor FullLike(std::string_view class_name, const Tensor& x, double value,
                std::optional<DType> dtype) {
  using Setting = tensor::OpCall::Setting;
  return Recorded({class_name, {x}, {{"dtype", dtype ? Setting(*dtype) : Setting()}}},
                  [&] { return Full(x.sizes(), value, dtype.value_or(x.dtype())); });
}

}  // namespace

Tensor Full(const Sizes& shape, double value, DType dtype) {
  if (!Tracing()) return Array::Full(shape.numbers(), value, dtype);
  return Wrap(ir::Full(tensor::Trace::Current()->function(),
                       ir::Type::Of(dtype, tensor::DimsOf(shape)), value));
}

Tensor Zeros(const Sizes& shape, DType dtype) { return Full(shape, 0, dtype); }
Tensor Ones(const Sizes& shape, DType dtype) { return Full(shape, 1, dtype); }

Tensor ZerosLike(const Tensor& x, std::optional<DType> dtype) {
  return FullLike("ZerosLike", x, 0, dtype);
}

Tensor OnesLike(const Tensor& x, std::optional<DType> dtype) {
  return FullLike("OnesLike", x, 1, dtype);
}

Tensor Arange(const Size& stop, DType dtype) {
  if (Tracing()) {
    return Wrap(ir::Iota(tensor::Trace::Current()->function(),
                         ir::Type::Of(dtype, tensor::DimsOf({stop})), {0}));
  }
  Array positions = Array::Uninitialized({stop.number()}, DType::kInt64);
  std::iota(positions.data<int64_t>(), positions.data<int64_t>() + positions.size(), 0);
  return positions.AsType(dtype);
}

Tensor Cast(const Tensor& x, DType dtype) {
  return Recorded({"Cast", {x}, {{"dtype", dtype}}}, [&] { return Wrap(ValueOf(x, dtype)); });
}

Tensor StopGradient(const Tensor& x) {
  return Recorded({"StopGradient", {x}}, [&] { return Wrap(ir::StopGradient(ValueOf(x))); });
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

Tensor Square(const Tensor& x) {
  return Recorded({"Square", {x}}, [&] { return x * x; });
}
Tensor IsNan(const Tensor& x) {
  return Recorded({"Isnan", {x}}, [&] { return NotEqual(x, x); });
}

Tensor IsFinite(const Tensor& x) {
  return Recorded({"Isfinite", {x}},
                  [&] { return Abs(x) < std::numeric_limits<double>::infinity(); });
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

Tensor tensor::Fmod(const Tensor& x, const Tensor& y) { return Truncating(Op::kRem, x, y); }

Tensor Mod(const Tensor& x, const Tensor& y) {
  return Recorded({"Mod", {x, y}}, [&] {
    const Tensor rest = tensor::Fmod(x, y);
    return Where(IsRoundedUp(rest, y), rest + y, rest);
  });
}

Tensor FloorDivide(const Tensor& x, const Tensor& y) {
  return Recorded({"FloorDivide", {x, y}}, [&] {
    const Tensor quotient = Truncating(Op::kDiv, x, y);
    if (IsFloat(quotient.dtype())) return Floor(quotient);
    return Where(IsRoundedUp(tensor::Fmod(x, y), y), quotient - 1, quotient);
  });
}

Tensor DivideNoNan(const Tensor& x, const Tensor& y) {
  return Recorded({"DivideNoNan", {x, y}}, [&] {
    // The inner choice keeps the gradient finite.
    const Tensor by_zero = Equal(y, 0);
    return Where(by_zero, 0, x / Where(by_zero, 1, y));
  });
}

Tensor Power(const Tensor& x, const Tensor& y) {
  return Recorded({"Power", {x, y}}, [&] {
    const DType dtype = kNumber({x, y});
    if (tensor::IsWeak(y) && y.rank() == 0 && y.ToArray().At(0) == 2) return Square(Cast(x, dtype));
    if (IsFloat(dtype)) return Elementwise("Power", Op::kPow, kFloat, {x, y});
    return IntegerPower(Cast(x, dtype), y);
  });
}

Tensor Maximum(const Tensor& x, const Tensor& y) { return Extreme("Maximum", Op::kMax, x, y); }

Tensor Minimum(const Tensor& x, const Tensor& y) { return Extreme("Minimum", Op::kMin, x, y); }

Tensor Clip(const Tensor& x, const Tensor& low, const Tensor& high) {
  return Minimum(Maximum(x, low), high);
}

Tensor Equal(const Tensor& x, const Tensor& y) {
  return Elementwise("Equal", Op::kEqual, kOrdered, {x, y});
}

Tensor NotEqual(const Tensor& x, const Tensor& y) {
  return Elementwise("NotEqual", Op::kNotEqual, kOrdered, {x, y});
}

Tensor operator<(const Tensor& x, const Tensor& y) {
  return Elementwise("Less", Op::kLess, kOrdered, {x, y});
}

Tensor operator<=(const Tensor& x, const Tensor& y) {
  return Elementwise("LessEqual", Op::kLessEqual, kOrdered, {x, y});
}

Tensor operator>(const Tensor& x, const Tensor& y) {
  return Recorded({"Greater", {x, y}}, [&] { return y < x; });
}

Tensor operator>=(const Tensor& x, const Tensor& y) {
  return Recorded({"GreaterEqual", {x, y}}, [&] { return y <= x; });
}

Tensor LogicalNot(const Tensor& x) {
  return Recorded({"LogicalNot", {x}}, [&] { return Equal(x, false); });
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
  return Recorded({"Where", {condition, if_true, if_false}}, [&] {
    const DType dtype = kOrdered({if_true, if_false});
    return WrapResult({if_true, if_false},
                      ir::Apply(Op::kSelect, {ValueOf(condition, DType::kBool),
                                              ValueOf(if_true, dtype), ValueOf(if_false, dtype)}));
  });
}

}  // namespace kerf
