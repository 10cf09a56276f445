// Ops that map elements one by one. The operands have one shape, but any of them may be a scalar.
#include <algorithm>
#include <array>
#include <cmath>

#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

using F = double;
using I = WideInteger;

// Unsigned arithmetic wraps, where signed overflow is undefined.
uint64_t Bits(I x) { return static_cast<uint64_t>(x); }
// A shift by a negative count, or by the type's width or more, leaves none of the bits.
int ShiftCount(I y) { return y < 0 || y > 64 ? 64 : static_cast<int>(y); }

// The types that an op takes. A comparison takes any, and gives bool.
enum Domain : uint8_t { kFloats, kNumbers, kIntegers, kIntegersAndBool, kAll, kCompares };

constexpr uint32_t kPlain = 0, kSlow = kTranscendental, kLibm = kTranscendental | kCallsLibm;

struct Row {
  Op op;
  std::string_view name;
  int arity;
  Domain domain;
  uint32_t cost;  // As a trait.
  F (*on_floats)(F, F);
  I (*on_integers)(I, I) = nullptr;
};

// clang-format off
constexpr auto kRows = std::to_array<Row>({
  {Op::kNeg,     "neg",     1, kNumbers, kPlain, [](F x, F) { return -x; }, [](I x, I) { return -x; }},
  {Op::kAbs,     "abs",     1, kNumbers, kPlain, [](F x, F) { return std::abs(x); },
                                                 [](I x, I) { return x < 0 ? -x : x; }},
  {Op::kSign,    "sign",    1, kNumbers, kPlain, [](F x, F) { return x > 0 ? 1 : (x < 0 ? -1 : x); },
                                                 [](I x, I) { return std::clamp<I>(x, -1, 1); }},
  {Op::kFloor,   "floor",   1, kFloats,  kPlain, [](F x, F) { return std::floor(x); }},
  {Op::kCeil,    "ceil",    1, kFloats,  kPlain, [](F x, F) { return std::ceil(x); }},
  {Op::kRound,   "round",   1, kFloats,  kPlain, [](F x, F) { return std::nearbyint(x); }},
  {Op::kSqrt,    "sqrt",    1, kFloats,  kSlow,  [](F x, F) { return std::sqrt(x); }},
  {Op::kRsqrt,   "rsqrt",   1, kFloats,  kSlow,  [](F x, F) { return 1 / std::sqrt(x); }},
  {Op::kExp,     "exp",     1, kFloats,  kSlow,  [](F x, F) { return std::exp(x); }},
  {Op::kExpm1,   "expm1",   1, kFloats,  kSlow,  [](F x, F) { return std::expm1(x); }},
  {Op::kLog,     "log",     1, kFloats,  kSlow,  [](F x, F) { return std::log(x); }},
  {Op::kLog1p,   "log1p",   1, kFloats,  kSlow,  [](F x, F) { return std::log1p(x); }},
  {Op::kTanh,    "tanh",    1, kFloats,  kSlow,  [](F x, F) { return std::tanh(x); }},
  {Op::kSigmoid, "sigmoid", 1, kFloats,  kSlow,  [](F x, F) { return 1 / (1 + std::exp(-x)); }},
  {Op::kErf,     "erf",     1, kFloats,  kSlow,  [](F x, F) { return std::erf(x); }},
  {Op::kErfc,    "erfc",    1, kFloats,  kLibm,  [](F x, F) { return std::erfc(x); }},
  {Op::kSin,     "sin",     1, kFloats,  kSlow,  [](F x, F) { return std::sin(x); }},
  {Op::kCos,     "cos",     1, kFloats,  kSlow,  [](F x, F) { return std::cos(x); }},
  {Op::kTan,     "tan",     1, kFloats,  kLibm,  [](F x, F) { return std::tan(x); }},
  {Op::kSinh,    "sinh",    1, kFloats,  kSlow,  [](F x, F) { return std::sinh(x); }},
  {Op::kCosh,    "cosh",    1, kFloats,  kSlow,  [](F x, F) { return std::cosh(x); }},
  {Op::kAsin,    "asin",    1, kFloats,  kLibm,  [](F x, F) { return std::asin(x); }},
  {Op::kAcos,    "acos",    1, kFloats,  kLibm,  [](F x, F) { return std::acos(x); }},
  {Op::kAtan,    "atan",    1, kFloats,  kLibm,  [](F x, F) { return std::atan(x); }},
  {Op::kAsinh,   "asinh",   1, kFloats,  kSlow,  [](F x, F) { return std::asinh(x); }},
  {Op::kAcosh,   "acosh",   1, kFloats,  kSlow,  [](F x, F) { return std::acosh(x); }},
  {Op::kAtanh,   "atanh",   1, kFloats,  kSlow,  [](F x, F) { return std::atanh(x); }},
  {Op::kRelu,    "relu",    1, kFloats,  kCheap, [](F x, F) { return x < 0 ? 0 : x; }},
  {Op::kRelu6,   "relu6",   1, kFloats,  kCheap, [](F x, F) { return std::clamp<F>(x, 0, 6); }},
  {Op::kAdd,     "add",     2, kNumbers, kCheap, [](F x, F y) { return x + y; },
                                                 [](I x, I y) { return static_cast<I>(Bits(x) + Bits(y)); }},
  {Op::kSub,     "sub",     2, kNumbers, kCheap, [](F x, F y) { return x - y; },
                                                 [](I x, I y) { return static_cast<I>(Bits(x) - Bits(y)); }},
  {Op::kMul,     "mul",     2, kNumbers, kCheap, [](F x, F y) { return x * y; },
                                                 [](I x, I y) { return static_cast<I>(Bits(x) * Bits(y)); }},
  {Op::kDiv,     "div",     2, kNumbers, kPlain, [](F x, F y) { return x / y; },
                                                 [](I x, I y) { return y == 0 ? 0 : x / y; }},
  {Op::kRem,     "rem",     2, kNumbers, kPlain, [](F x, F y) { return std::fmod(x, y); },
                                                 [](I x, I y) { return y == 0 ? 0 : x % y; }},
  {Op::kPow,     "pow",     2, kFloats,  kSlow,  [](F x, F y) { return std::pow(x, y); }},
  {Op::kAtan2,   "atan2",   2, kFloats,  kLibm,  [](F y, F x) { return std::atan2(y, x); }},
  {Op::kMax,     "max",     2, kAll,     kCheap, [](F x, F y) { return x > y || std::isnan(x) ? x : y; },
                                                 [](I x, I y) { return std::max(x, y); }},
  {Op::kMin,     "min",     2, kAll,     kCheap, [](F x, F y) { return x < y || std::isnan(x) ? x : y; },
                                                 [](I x, I y) { return std::min(x, y); }},
  {Op::kAnd,        "and",         2, kIntegersAndBool, kPlain, nullptr, [](I x, I y) { return x & y; }},
  {Op::kOr,         "or",          2, kIntegersAndBool, kPlain, nullptr, [](I x, I y) { return x | y; }},
  {Op::kXor,        "xor",         2, kIntegersAndBool, kPlain, nullptr, [](I x, I y) { return x ^ y; }},
  {Op::kShiftLeft,  "shift_left",  2, kIntegers,        kPlain, nullptr, [](I x, I y) { return x << ShiftCount(y); }},
  {Op::kShiftRight, "shift_right", 2, kIntegers,        kPlain, nullptr, [](I x, I y) { return x >> ShiftCount(y); }},
  {Op::kEqual,     "equal",      2, kCompares, kCheap, [](F x, F y) -> F { return x == y; }, [](I x, I y) -> I { return x == y; }},
  {Op::kNotEqual,  "not_equal",  2, kCompares, kCheap, [](F x, F y) -> F { return x != y; }, [](I x, I y) -> I { return x != y; }},
  {Op::kLess,      "less",       2, kCompares, kCheap, [](F x, F y) -> F { return x < y; },  [](I x, I y) -> I { return x < y; }},
  {Op::kLessEqual, "less_equal", 2, kCompares, kCheap, [](F x, F y) -> F { return x <= y; }, [](I x, I y) -> I { return x <= y; }},
});
// clang-format on
const Row& RowOf(Op op) {
  static constexpr auto kByOp = [] {
    std::array<const Row*, std::numeric_limits<std::underlying_type_t<Op>>::max()> by_op = {};
    for (const Row& row : kRows) by_op[static_cast<size_t>(row.op)] = &row;
    return by_op;
  }();
  return *kByOp[static_cast<size_t>(op)];
}

bool Includes(Domain domain, DType dtype) {
  switch (domain) {
    case kFloats:
      return IsFloat(dtype);
    case kNumbers:
      return dtype != DType::kBool;
    case kIntegers:
      return IsInteger(dtype);
    case kIntegersAndBool:
      return !IsFloat(dtype);
    case kAll:
    case kCompares:
      break;
  }
  return true;
}

Sizes CommonSizes(const std::vector<Value>& operands) {
  Sizes sizes;
  for (const Value operand : operands) {
    if (operand.rank() > 0) sizes = sizes.empty() ? operand.sizes() : Unify(sizes, operand.sizes());
  }
  return sizes;
}

int64_t PositionIn(const Array& operand, int64_t position) {
  return operand.rank() == 0 ? 0 : position;
}

Types InferRow(const Instruction& instruction, const Types& /*declared*/) {
  const Type& first = instruction.operands.front().type();
  RequireSameDType(first, instruction.operands.back().type());
  const Domain domain = RowOf(instruction.op).domain;
  Require(Includes(domain, first.dtype), "is not defined on {}", DTypeName(first.dtype));
  return {Type::Of(domain == kCompares ? DType::kBool : first.dtype,
                   CommonSizes(instruction.operands))};
}

Arrays EvaluateRow(const Instruction& instruction, const Arrays& operands) {
  const Type& type = instruction.result().type();
  return {InWideArithmetic(operands[0].dtype(), type, [&]<typename T>(T) {
    const std::vector<T> x = Widened<T>(operands.front());
    const std::vector<T> y = Widened<T>(operands.back());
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
  return {Type::Of(select.operands[1].dtype(), CommonSizes(select.operands))};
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
  return {Type::Of(OnlyDeclared(declared).dtype, convert.operands[0].sizes())};
}

Arrays EvaluateConvert(const Instruction& convert, const Arrays& operands) {
  return {operands[0].AsType(convert.result().dtype())};
}

Types InferBitcast(const Instruction& bitcast, const Types& declared) {
  const DType from = bitcast.operands[0].dtype(), to = OnlyDeclared(declared).dtype;
  Require(InfoOf(from).bits == InfoOf(to).bits && from != DType::kBool && to != DType::kBool,
          "needs two types of one width, neither of them bool");
  return InferConvert(bitcast, declared);
}

Arrays EvaluateBitcast(const Instruction& bitcast, const Arrays& operands) {
  Array result = Array::Uninitialized(operands[0].shape(), bitcast.result().dtype());
  std::copy_n(operands[0].bytes(), result.byte_size(), result.bytes());
  return {result};
}

}  // namespace

double Combine(Op op, double x, double y) { return RowOf(op).on_floats(x, y); }
WideInteger Combine(Op op, WideInteger x, WideInteger y) { return RowOf(op).on_integers(x, y); }

Definitions ElementwiseOps() {
  Definitions ops;
  const auto add = [&](Op op, std::string_view name, int arity, uint32_t traits, auto infer,
                       auto evaluate) {
    ops.push_back(
        {.op = op,
         .name = name,
         .operands = {arity},
         .traits = kPointwise | kElementwise | kRunsInLoop | kCommutesWithTranspose | traits,
         .infer = infer,
         .evaluate = evaluate,
         .index_map = MapPointwise});
  };
  for (const Row& row : kRows)
    add(row.op, row.name, row.arity, kArithmetic | row.cost, InferRow, EvaluateRow);
  add(Op::kSelect, "select", 3, kCheap, InferSelect, EvaluateSelect);
  add(Op::kConvert, "convert", 1, kPlain, InferConvert, EvaluateConvert);
  add(Op::kBitcast, "bitcast", 1, kPlain, InferBitcast, EvaluateBitcast);
  return ops;
}

}  // namespace kerf::ir
