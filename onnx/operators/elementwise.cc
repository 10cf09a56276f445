// Arithmetic, comparisons, activations and changes of type.
#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/builder.h"
#include "kerf/tensor/bits.h"
#include "kerf/tensor/random.h"
#include "onnx/node.h"
#include "tensor/checks.h"
#include "tensor/trace.h"

namespace kerf::onnx {
namespace {

using ir::Op;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <Tensor (*kOp)(const Tensor&)>
Tensors Unary(Node& x) {
  return kOp(x[0]);
}

template <Tensor (*kOp)(const Tensor&, const Tensor&)>
Tensors Binary(Node& x) {
  return kOp(x[0], x[1]);
}

// A constant of one element becomes a scalar, which the passes' patterns know, unless it gives the
// result its rank.
Tensor Operand(Node& x, size_t input) {
  const Tensor& own = x[input];
  const auto gives_rank = [&](const Tensor& other) {
    return !tensor::IsConstant(other) && other.rank() >= own.rank();
  };
  const bool is_scalar = tensor::IsConstant(own) && own.sizes().product().Is(1) &&
                         std::ranges::any_of(x.from(0), gives_rank);
  return is_scalar ? own.ToArray().Reshape({}) : own;
}

// On any number of inputs. A maximum or a minimum shares its gradient at a tie, as in PyTorch.
template <Op kOp>
Tensors Primitive(Node& x) {
  ir::Value y = tensor::ValueOf(x[0]);
  if (kOp != Op::kAdd && kOp != Op::kMax && kOp != Op::kMin)
    return tensor::Wrap(ir::Apply(kOp, {y}));
  for (const Tensor& next : x.from(1)) y = ir::Apply(kOp, {y, tensor::ValueOf(next)});
  return tensor::Wrap(y);
}

// A formula of several ops rounds to a narrow float only once.
template <Tensor (*kFormula)(const Tensor&, Node&)>
Tensors Activation(Node& x) {
  return Cast(kFormula(Wide(x[0]), x), x[0].dtype());
}
#define KERF_ACTIVATION(...) \
  Activation<+[](const Tensor& y, [[maybe_unused]] Node& x) -> Tensor { return __VA_ARGS__; }>

Tensors Divide(Node& x) {
  if (IsFloat(x[0].dtype())) return Operand(x, 0) / Operand(x, 1);
  const Tensor divisor = tensor::Checked(x[1], NotEqual(x[1], 0), "An integer is divided by {}.");
  return tensor::Wrap(ir::Apply(Op::kDiv, {tensor::ValueOf(x[0]), tensor::ValueOf(divisor)}));
}

Tensors Raise(Node& x) {
  const bool is_integral = !IsFloat(x[0].dtype()) && !IsFloat(x[1].dtype());
  const DType dtype = is_integral || IsFloat(x[0].dtype()) ? x[0].dtype() : DType::kFloat64;
  return Cast(Power(Cast(x[0], dtype), Cast(Operand(x, 1), dtype)), x[0].dtype());
}

Tensors Limit(Node& x) {
  Tensor y = x[0];
  if (const Tensor low = x.has("min") ? x.number("min") : x.optional(1)) y = Maximum(y, low);
  if (const Tensor high = x.has("max") ? x.number("max") : x.optional(2)) y = Minimum(y, high);
  return y;
}

Tensors IsInfinite(Node& x) {
  const Tensor above = LogicalAnd(Equal(x[0], kInfinity), x.flag("detect_positive", true));
  return LogicalOr(above, LogicalAnd(Equal(x[0], -kInfinity), x.flag("detect_negative", true)));
}

// The attributes are for float8.
Tensor Converted(Node& x, DType dtype) {
  x.Ignore("saturate");
  x.Ignore("round_mode");
  return Cast(x[0], dtype);
}

Tensors Reinterpret(Node& x) {
  const auto stored = [](DType dtype) { return dtype == DType::kBool ? DType::kUInt8 : dtype; };
  return Cast(Bitcast(Cast(x[0], stored(x[0].dtype())), stored(x.dtype("to"))), x.dtype("to"));
}

// The logarithm of a sum of exponentials is one formula, which keeps the digits of small terms.
Tensors Logarithm(Node& x) {
  ir::Value sum = tensor::ValueOf(x[0]);
  while (sum.ProducedBy(Op::kReshape) ||
         (sum.ProducedBy(Op::kConvert) &&
          sum.producer()->operands[0].dtype() == ComputedAs(sum.dtype())))
    sum = sum.producer()->operands[0];
  if (!sum.ProducedBy(Op::kReduceSum) || IsEmpty(sum.producer()->operands[0]) ||
      sum.producer()->axes().empty())
    return Log(x[0]);
  ir::Value terms = sum.producer()->operands[0];
  if (terms.ProducedBy(Op::kConvert)) terms = terms.producer()->operands[0];
  if (!terms.ProducedBy(Op::kExp)) return Log(x[0]);
  const auto [largest, rest] =
      LogSumExpInParts(Wide(tensor::Wrap(terms.producer()->operands[0])), sum.producer()->axes());
  return Cast(Reshape(largest + rest, x[0].sizes()), x[0].dtype());
}

Tensor GeluOf(const Tensor& y, Node& x) {
  return Gelu(y, x.choice("approximate", {"none", "tanh"}) == "tanh");
}
Tensor Swish(const Tensor& y, double alpha) {
  return alpha == 1 ? Silu(y) : y * Sigmoid(alpha * y);
}
Tensor WithBias(const Tensor& y, Node& x) { return x.optional(1) ? y + x[1] : y; }

Tensor Shrink(const Tensor& y, Node& x) {
  const double bias = x.number("bias", 0), lambda = x.number("lambd", 0.5);
  return Where(y < -lambda, y + bias, Where(y > lambda, y - bias, 0));
}

Tensors Dropout(Node& x) {
  x.Ignore("seed");
  const Tensor ratio = x.optional(1) ? x[1] : x.number("ratio", 0.5);
  if (!x.optional(2) || x.constant(2).ToVector<int>() == std::vector{0})
    return {x[0], OnesLike(x[0], x.opset() < 10 ? x[0].dtype() : DType::kBool)};
  const Tensor kept = RandomUniform(x[0].sizes()) >= ratio;
  return {Where(kept, Cast(x[0] / (1 - ratio), x[0].dtype()), 0), kept};
}

// clang-format off
constexpr OperatorRow kRows[] = {
  {"Abs",            Unary<Abs>},
  {"Neg",            KERF_FORMULA(-x[0])},
  {"Sign",           Unary<Sign>},
  {"Floor",          Unary<Floor>},
  {"Ceil",           Unary<Ceil>},
  {"Round",          Unary<Round>},
  {"Reciprocal",     KERF_FORMULA(1 / x[0])},
  {"Sqrt",           Unary<Sqrt>},
  {"Exp",            Unary<Exp>},
  {"Expm1",          Unary<Expm1>},
  {"Log",            Logarithm},
  {"Log1p",          Unary<Log1p>},
  {"Erf",            Unary<Erf>},
  {"Sin",            Unary<Sin>},
  {"Cos",            Unary<Cos>},
  {"Tan",            Primitive<Op::kTan>},
  {"Asin",           Primitive<Op::kAsin>},
  {"Acos",           Primitive<Op::kAcos>},
  {"Atan",           Primitive<Op::kAtan>},
  {"Sinh",           Primitive<Op::kSinh>},
  {"Cosh",           Primitive<Op::kCosh>},
  {"Tanh",           Unary<Tanh>},
  {"Asinh",          Primitive<Op::kAsinh>},
  {"Acosh",          Primitive<Op::kAcosh>},
  {"Atanh",          Primitive<Op::kAtanh>},

  {"Add",            KERF_FORMULA(Operand(x, 0) + Operand(x, 1))},
  {"Sub",            KERF_FORMULA(Operand(x, 0) - Operand(x, 1))},
  {"Mul",            KERF_FORMULA(Operand(x, 0) * Operand(x, 1))},
  {"Div",            Divide},
  {"Mod",            KERF_FORMULA(x.flag("fmod") ? tensor::Fmod(x[0], x[1]) : Mod(x[0], x[1]))},
  {"Pow",            Raise},
  {"Sum",            Primitive<Op::kAdd>},
  {"Mean",           KERF_FORMULA(Primitive<Op::kAdd>(x).leaf() / x.from(0).size())},
  {"Max",            Primitive<Op::kMax>},
  {"Min",            Primitive<Op::kMin>},
  {"Clip",           Limit},

  {"Equal",          Binary<Equal>},
  {"Less",           KERF_FORMULA(x[0] < x[1])},
  {"LessOrEqual",    KERF_FORMULA(x[0] <= x[1])},
  {"Greater",        KERF_FORMULA(x[0] > x[1])},
  {"GreaterOrEqual", KERF_FORMULA(x[0] >= x[1])},
  {"IsNaN",          Unary<IsNan>},
  {"IsInf",          IsInfinite},
  {"Not",            Unary<LogicalNot>},
  {"And",            Binary<LogicalAnd>},
  {"Or",             Binary<LogicalOr>},
  {"Xor",            Binary<LogicalXor>},
  {"Where",          KERF_FORMULA(Where(x[0], Operand(x, 1), Operand(x, 2)))},
  {"BitwiseNot",     KERF_FORMULA(BitwiseXor(x[0], -Ones({}, x[0].dtype())))},
  {"BitwiseAnd",     Binary<BitwiseAnd>},
  {"BitwiseOr",      Binary<BitwiseOr>},
  {"BitwiseXor",     Binary<BitwiseXor>},
  {"BitShift",       KERF_FORMULA((x.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? LeftShift : RightShift)(x[0], x[1]))},

  {"Identity",       KERF_FORMULA(x[0])},
  {"Cast",           KERF_FORMULA(Converted(x, x.dtype("to")))},
  {"CastLike",       KERF_FORMULA(Converted(x, x[1].dtype()))},
  {"BitCast",        Reinterpret},

  {"Relu",            KERF_FORMULA(IsFloat(x[0].dtype()) ? Relu(x[0]) : Maximum(x[0], 0))},
  {"Sigmoid",         Unary<Sigmoid>},
  {"PRelu",           KERF_FORMULA(Where(x[0] < 0, x[0] * x[1], x[0]))},
  {"LeakyRelu",       KERF_ACTIVATION(LeakyRelu(y, x.number("alpha", 0.01F)))},
  {"ThresholdedRelu", KERF_ACTIVATION(Where(y > x.number("alpha", 1), y, 0))},
  {"Elu",             KERF_ACTIVATION(Elu(y, x.number("alpha", 1)))},
  {"Celu",            KERF_ACTIVATION(Celu(y, x.number("alpha", 1)))},
  {"Selu",            KERF_ACTIVATION(x.number("gamma", 1.05070102F) * Elu(y, x.number("alpha", 1.67326319F)))},
  {"HardSigmoid",     KERF_ACTIVATION(Clip(y * x.number("alpha", 0.2F) + x.number("beta", 0.5), 0, 1))},
  {"HardSwish",       KERF_ACTIVATION(HardSilu(y))},
  {"Softplus",        KERF_ACTIVATION(Softplus(y))},
  {"Softsign",        KERF_ACTIVATION(Softsign(y))},
  {"Mish",            KERF_ACTIVATION(y * Tanh(Softplus(y)))},
  {"Shrink",          Activation<Shrink>},
  {"Gelu",            Activation<GeluOf>},
  {"GeGLU",           KERF_FORMULA(Activation<GeluOf>(x).leaf() * x[1])},
  {"Swish",           KERF_ACTIVATION(Swish(y, x.number("alpha", 1)))},
  {"SwiGLU",          KERF_FORMULA(Swish(x[0], x.number("alpha", 1)) * x[1])},
  {"Dropout",         Dropout},

  {"com.microsoft.Gelu",      KERF_ACTIVATION(Gelu(y, /*approximate=*/false))},
  {"com.microsoft.BiasGelu",  KERF_ACTIVATION(Gelu(y + x[1], /*approximate=*/false))},
  {"com.microsoft.FastGelu",  KERF_ACTIVATION(Gelu(WithBias(y, x), /*approximate=*/true))},
  {"com.microsoft.QuickGelu", KERF_ACTIVATION(Swish(y, x.number("alpha", 1.702F)))},
};
// clang-format on

}  // namespace

std::span<const OperatorRow> ElementwiseRows() { return kRows; }

}  // namespace kerf::onnx
