// Ops that mean what they expand to. They stay whole through differentiation, so that each has a
// short and stable gradient, and through kernel choice, so that a target may take one as it is.
#include <array>
#include <numbers>

#include "base/element.h"
#include "ir/builder.h"
#include "ir/ops/definition.h"
#include "ir/ops/hashing.h"

namespace kerf::ir {
namespace {

using Values = std::vector<Value>;

Types InferSameAsOperand(const Instruction& instruction, const Types& /*declared*/) {
  const Value x = instruction.operands[0];
  RequireFloat(x.type());
  if (!IsPointwise(instruction.op)) RequireAscendingAxes(instruction.axes(), x.rank());
  return {Type::Of(x.dtype(), x.sizes())};
}

Values ExpandSilu(const Instruction& /*silu*/, const Values& in) {
  return {in[0] * Sigmoid(in[0])};
}

Values ExpandGelu(const Instruction& /*gelu*/, const Values& in) {
  const Value x = in[0];
  const Value half = x * 0.5;
  return {half * (Erf(x * (1 / std::numbers::sqrt2)) + 1)};
}

Values ExpandGeluTanh(const Instruction& /*gelu*/, const Values& in) {
  const Value x = in[0];
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Value half = x * 0.5;
  return {half * (Tanh(x * (x * x * 0.044715 + 1) * kScale) + 1)};
}

// Keeps exp from overflowing.
Value LessLargest(Value x, const Dims& axes) {
  return x - Unreduce(Reduce(Op::kReduceMax, x, axes), x.sizes(), axes);
}

Values ExpandSoftmax(const Instruction& softmax, const Values& in) {
  const Value x = in[0];
  const Dims& axes = softmax.axes();
  const Value weights = Exp(LessLargest(x, axes));
  return {weights * Unreduce(1 / Sum(weights, axes), x.sizes(), axes)};
}

Values ExpandLogSoftmax(const Instruction& softmax, const Values& in) {
  const Value x = in[0];
  const Dims& axes = softmax.axes();
  const Value shifted = LessLargest(x, axes);
  return {shifted - Unreduce(Log(Sum(Exp(shifted), axes)), x.sizes(), axes)};
}

Types InferNormalize(const Instruction& normalize, const Types& declared) {
  const Type y = InferSameAsOperand(normalize, declared)[0];
  const Type moment = Type::Of(y.dtype, Pick(y.sizes(), AxesBesides(y.rank(), normalize.axes())));
  return {y, moment, moment};
}

IndexMap MapNormalize(const Instruction& normalize, size_t result) {
  return (result == 0 ? MapBesideAxes : MapReduced)(normalize, result);
}

// Two passes over x: E[x²] - E[x]² would cancel where the mean is large.
Values ExpandNormalize(const Instruction& normalize, const Values& in) {
  const Value x = in[0];
  const Dims& axes = normalize.axes();
  const Value mean = Mean(x, axes);
  const Value centered = x - Unreduce(mean, x.sizes(), axes);
  const Value variance = Mean(centered * centered, axes);
  const Value scale = Rsqrt(variance + normalize.as<Normalization>().epsilon);
  return {centered * Unreduce(scale, x.sizes(), axes), mean, variance};
}

Types InferRandomUniform(const Instruction& random, const Types& declared) {
  Require(random.operands[0].type() == Type{DType::kInt64, {2}}, "the state must be i64[2]");
  const Type& type = OnlyDeclared(declared);
  RequireFloat(type);
  return {Type::Of(type.dtype, type.sizes())};
}

// Hashes each element's position under two keys that the whole state went into.
Values ExpandRandomUniform(const Instruction& random, const Values& in) {
  const Value state = in[0];
  Function& function = state.function();
  std::array keys = {Scalar(function, 1, DType::kInt32), Scalar(function, 2, DType::kInt32)};
  for (const int64_t word : {0, 1}) {
    const Value bits = Sum(SliceAxis(state, 0, word, word + 1), {0});
    const Value low = Convert(bits, DType::kInt32);
    const Value high = Convert(Apply(Op::kShiftRight, {bits, ScalarLike(bits, 32)}), DType::kInt32);
    keys[0] = Mix(Xor(keys[0], low) + keys[1]);
    keys[1] = Mix(Xor(keys[1], high) + keys[0]);
  }
  const Type& type = random.result().type();
  const Value positions =
      Iota(function, Type::Of(DType::kInt32, type.sizes()), AxesBesides(type.rank()));
  const Value bits = Mix(Xor(Mix(positions + keys[0]), keys[1]));
  // With more digits than the type has, the largest numbers would round to 1.
  const int digits = std::min(InfoOf(type.dtype).digits, 24);
  const Value whole = Convert(UnsignedShift(bits, 32 - digits), ComputedAs(type.dtype));
  return {Convert(whole * std::ldexp(1, -digits), type.dtype)};
}

OpDefinition Activation(Op op, std::string_view name, decltype(OpDefinition::expand) expand) {
  return {.op = op,
          .name = name,
          .operands = {1},
          .traits = kArithmetic | kComposite | kPointwise | kCommutesWithTranspose,
          .infer = InferSameAsOperand,
          .expand = expand,
          .index_map = MapPointwise};
}

OpDefinition AlongAxes(Op op, std::string_view name, decltype(OpDefinition::expand) expand) {
  return {.op = op,
          .name = name,
          .operands = {1},
          .traits = kArithmetic | kComposite | kCommutesWithTranspose,
          .attributes = Along(),
          .infer = InferSameAsOperand,
          .expand = expand,
          .index_map = MapBesideAxes};
}

}  // namespace

Definitions CompositeOps() {
  return {
      Activation(Op::kSilu, "silu", ExpandSilu),
      Activation(Op::kGelu, "gelu", ExpandGelu),
      Activation(Op::kGeluTanh, "gelu_tanh", ExpandGeluTanh),
      AlongAxes(Op::kSoftmax, "softmax", ExpandSoftmax),
      AlongAxes(Op::kLogSoftmax, "log_softmax", ExpandLogSoftmax),
      {.op = Op::kNormalize,
       .name = "normalize",
       .operands = {1},
       .traits = kArithmetic | kComposite | kCommutesWithTranspose,
       .attributes = Normalization(),
       .infer = InferNormalize,
       .expand = ExpandNormalize,
       .index_map = MapNormalize},
      {.op = Op::kRandomUniform,
       .name = "random_uniform",
       .operands = {1},
       .traits = kArithmetic | kComposite,
       .infer = InferRandomUniform,
       .expand = ExpandRandomUniform},
  };
}

}  // namespace kerf::ir
