// Ops that map elements one by one. The operands have one shape, but any of them may be a scalar.
#include <algorithm>
#include <array>
#include <cmath>

#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

using F = double;
using I = int64_t;

// Unsigned arithmetic wraps, where signed overflow is undefined.
uint64_t Bits(I x) { return static_cast<uint64_t>(x); }
I Negate(I x) { return static_cast<I>(-Bits(x)); }

enum Domain : uint8_t { kFloats, kNumbers, kSignedIntegers, kIntegersAndBool, kAll };

struct Row {
  Op op;
  std::string_view name;
  int arity;
  Domain domain;
  F (*on_floats)(F, F);
  I (*on_integers)(I, I) = nullptr;
};

// clang-format off
constexpr auto kRows = std::to_array<Row>({
  {Op::kNeg,     "neg",     1, kNumbers, [](F x, F) { return -x; }, [](I x, I) { return Negate(x); }},
  {Op::kAbs,     "abs",     1, kNumbers, [](F x, F) { return std::abs(x); },
                                         [](I x, I) { return x < 0 ? Negate(x) : x; }},
  {Op::kSign,    "sign",    1, kNumbers, [](F x, F) { return x > 0 ? 1 : (x < 0 ? -1 : x); },
                                         [](I x, I) { return std::clamp<I>(x, -1, 1); }},
  {Op::kFloor,   "floor",   1, kFloats,  [](F x, F) { return std::floor(x); }},
  {Op::kCeil,    "ceil",    1, kFloats,  [](F x, F) { return std::ceil(x); }},
  {Op::kRound,   "round",   1, kFloats,  [](F x, F) { return std::nearbyint(x); }},
  {Op::kSqrt,    "sqrt",    1, kFloats,  [](F x, F) { return std::sqrt(x); }},
  {Op::kRsqrt,   "rsqrt",   1, kFloats,  [](F x, F) { return 1 / std::sqrt(x); }},
  {Op::kExp,     "exp",     1, kFloats,  [](F x, F) { return std::exp(x); }},
  {Op::kExpm1,   "expm1",   1, kFloats,  [](F x, F) { return std::expm1(x); }},
  {Op::kLog,     "log",     1, kFloats,  [](F x, F) { return std::log(x); }},
  {Op::kLog1p,   "log1p",   1, kFloats,  [](F x, F) { return std::log1p(x); }},
  {Op::kTanh,    "tanh",    1, kFloats,  [](F x, F) { return std::tanh(x); }},
  {Op::kSigmoid, "sigmoid", 1, kFloats,  [](F x, F) { return 1 / (1 + std::exp(-x)); }},
  {Op::kErf,     "erf",     1, kFloats,  [](F x, F) { return std::erf(x); }},
  {Op::kErfc,    "erfc",    1, kFloats,  [](F x, F) { return std::erfc(x); }},
  {Op::kSin,     "sin",     1, kFloats,  [](F x, F) { return std::sin(x); }},
  {Op::kCos,     "cos",     1, kFloats,  [](F x, F) { return std::cos(x); }},
  {Op::kRelu,    "relu",    1, kFloats,  [](F x, F) { return x < 0 ? 0 : x; }},
  {Op::kRelu6,   "relu6",   1, kFloats,  [](F x, F) { return std::clamp<F>(x, 0, 6); }},
  {Op::kAdd,     "add",     2, kNumbers, [](F x, F y) { return x + y; },
                                         [](I x, I y) { return static_cast<I>(Bits(x) + Bits(y)); }},
  {Op::kSub,     "sub",     2, kNumbers, [](F x, F y) { return x - y; },
                                         [](I x, I y) { return static_cast<I>(Bits(x) - Bits(y)); }},
  {Op::kMul,     "mul",     2, kNumbers, [](F x, F y) { return x * y; },
                                         [](I x, I y) { return static_cast<I>(Bits(x) * Bits(y)); }},
  {Op::kDiv,     "div",     2, kNumbers, [](F x, F y) { return x / y; },
                                         [](I x, I y) { return y == -1 ? Negate(x) : (y == 0 ? 0 : x / y); }},
  {Op::kRem,     "rem",     2, kNumbers, [](F x, F y) { return std::fmod(x, y); },
                                         [](I x, I y) { return y == -1 || y == 0 ? 0 : x % y; }},
  {Op::kPow,     "pow",     2, kFloats,  [](F x, F y) { return std::pow(x, y); }},
  {Op::kAtan2,   "atan2",   2, kFloats,  [](F y, F x) { return std::atan2(y, x); }},
  {Op::kMax,     "max",     2, kAll,     [](F x, F y) { return x > y || std::isnan(x) ? x : y; },
                                         [](I x, I y) { return std::max(x, y); }},
  {Op::kMin,     "min",     2, kAll,     [](F x, F y) { return x < y || std::isnan(x) ? x : y; },
                                         [](I x, I y) { return std::min(x, y); }},
  {Op::kAnd,        "and",         2, kIntegersAndBool, nullptr, [](I x, I y) { return x & y; }},
  {Op::kOr,         "or",          2, kIntegersAndBool, nullptr, [](I x, I y) { return x | y; }},
  {Op::kXor,        "xor",         2, kIntegersAndBool, nullptr, [](I x, I y) { return x ^ y; }},
  {Op::kShiftRight, "shift_right", 2, kSignedIntegers,  nullptr, [](I x, I y) { return x >> (y & 63); }},
  {Op::kEqual,     "equal",      2, kAll, [](F x, F y) -> F { return x == y; }, [](I x, I y) -> I { return x == y; }},
  {Op::kNotEqual,  "not_equal",  2, kAll, [](F x, F y) -> F { return x != y; }, [](I x, I y) -> I { return x != y; }},
  {Op::kLess,      "less",       2, kAll, [](F x, F y) -> F { return x < y; },  [](I x, I y) -> I { return x < y; }},
  {Op::kLessEqual, "less_equal", 2, kAll, [](F x, F y) -> F { return x <= y; }, [](I x, I y) -> I { return x <= y; }},
});
// clang-format on
static_assert(std::ranges::is_sorted(kRows, {}, &Row::op) &&
              kRows.size() == static_cast<size_t>(Op::kSelect));

const Row& RowOf(Op op) { return kRows[static_cast<size_t>(op)]; }

bool Includes(Domain domain, DType dtype) {
  switch (domain) {
    case kFloats:
      return IsFloat(dtype);
    case kNumbers:
      return dtype != DType::kBool;
    case kSignedIntegers:
      return dtype == DType::kInt32 || dtype == DType::kInt64;
    case kIntegersAndBool:
      return !IsFloat(dtype);
    case kAll:
      break;
  }
  return true;
}

Shape CommonShape(const std::vector<Value>& operands) {
  Shape shape;
  for (const Value operand : operands) {
    if (operand.rank() > 0) shape = shape.empty() ? operand.shape() : Unify(shape, operand.shape());
  }
  return shape;
}

int64_t PositionIn(const Array& operand, int64_t position) {
  return operand.rank() == 0 ? 0 : position;
}

Types InferRow(const Instruction& instruction, const Types& /*declared*/) {
  const Type& first = instruction.operands.front().type();
  RequireSameDType(first, instruction.operands.back().type());
  Require(Includes(RowOf(instruction.op).domain, first.dtype), "is not defined on {}",
          DTypeName(first.dtype));
  const bool compares = instruction.op >= Op::kEqual;
  return {{compares ? DType::kBool : first.dtype, CommonShape(instruction.operands)}};
}

Arrays EvaluateRow(const Instruction& instruction, const Arrays& operands) {
  const Type& type = instruction.result().type();
  return {InWideArithmetic(operands[0].dtype(), type, [&]<typename T>(T) {
    const std::vector<T> x = operands.front().ToVector<T>();
    const std::vector<T> y = operands.back().ToVector<T>();
    std::vector<T> result(type.size());
    for (int64_t i = 0; i < std::ssize(result); ++i) {
      result[i] = Combine(instruction.op, x[PositionIn(operands.front(), i)],
                          y[PositionIn(operands.back(), i)]);
    }
    return result;
  })};
}

Types InferSelect(const Instruction& select, const Types& /*declared*/) {
  Require(select.operands[0].dtype() == DType::kBool, "the condition must be bool");
  RequireSameDType(select.operands[1].type(), select.operands[2].type());
  return {{select.operands[1].dtype(), CommonShape(select.operands)}};
}

Arrays EvaluateSelect(const Instruction& select, const Arrays& operands) {
  Array result = Array::Uninitialized(select.result().shape(), select.result().dtype());
  const size_t width = ByteSize(result.dtype());
  for (int64_t i = 0; i < result.size(); ++i) {
    const Array& chosen = operands[operands[0].At(PositionIn(operands[0], i)) != 0 ? 1 : 2];
    std::copy_n(chosen.bytes() + PositionIn(chosen, i) * width, width, result.bytes() + i * width);
  }
  return {result};
}

Types InferConvert(const Instruction& convert, const Types& declared) {
  return {{OnlyDeclared(declared).dtype, convert.operands[0].shape()}};
}

Arrays EvaluateConvert(const Instruction& convert, const Arrays& operands) {
  return {operands[0].AsType(convert.result().dtype())};
}

}  // namespace

double Combine(Op op, double x, double y) { return RowOf(op).on_floats(x, y); }
int64_t Combine(Op op, int64_t x, int64_t y) { return RowOf(op).on_integers(x, y); }

std::span<const OpDefinition> ElementwiseOps() {
  static constexpr auto kOps = [] {
    std::array<OpDefinition, kRows.size() + 2> ops = {{
        {Op::kSelect, "select", 3, "", InferSelect, EvaluateSelect},
        {Op::kConvert, "convert", 1, "", InferConvert, EvaluateConvert},
    }};
    std::ranges::transform(kRows, ops.begin() + 2, [](const Row& row) {
      return OpDefinition{row.op, row.name, row.arity, "", InferRow, EvaluateRow};
    });
    return ops;
  }();
  return kOps;
}

}  // namespace kerf::ir
