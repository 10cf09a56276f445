// Ops that mean what they expand to. They stay whole through differentiation, so that each has a
// short and stable gradient, and through kernel choice, so that a target may take one as it is.
#include <array>
#include <numbers>

#include "ir/builder.h"
#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

using Values = std::vector<Value>;

Types InferSameAsOperand(const Instruction& instruction, const Types& /*declared*/) {
  const Value x = instruction.operands[0];
  RequireFloat(x.type());
  RequireAscendingAxes(instruction.attributes.axes, x.rank());
  return {{x.dtype(), x.shape()}};
}

Values ExpandSilu(const Instruction& /*silu*/, Value x) { return {x * Sigmoid(x)}; }

Values ExpandGelu(const Instruction& /*gelu*/, Value x) {
  const Value half = x * 0.5;
  return {half * (Erf(x * (1 / std::numbers::sqrt2)) + 1)};
}

Values ExpandGeluTanh(const Instruction& /*gelu*/, Value x) {
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Value half = x * 0.5;
  return {half * (Tanh(x * (x * x * 0.044715 + 1) * kScale) + 1)};
}

// Keeps exp from overflowing.
Value LessLargest(Value x, const Dims& axes) {
  return x - Unreduce(Reduce(Op::kReduceMax, x, axes), x.shape(), axes);
}

Values ExpandSoftmax(const Instruction& softmax, Value x) {
  const Dims& axes = softmax.attributes.axes;
  const Value weights = Exp(LessLargest(x, axes));
  return {weights * Unreduce(1 / Sum(weights, axes), x.shape(), axes)};
}

Values ExpandLogSoftmax(const Instruction& softmax, Value x) {
  const Dims& axes = softmax.attributes.axes;
  const Value shifted = LessLargest(x, axes);
  return {shifted - Unreduce(Log(Sum(Exp(shifted), axes)), x.shape(), axes)};
}

Types InferNormalize(const Instruction& normalize, const Types& declared) {
  const Type y = InferSameAsOperand(normalize, declared)[0];
  const Type moment = {y.dtype, Pick(y.shape, AxesBesides(y.rank(), normalize.attributes.axes))};
  return {y, moment, moment};
}

// Two passes over x: E[x²] - E[x]² would cancel where the mean is large.
Values ExpandNormalize(const Instruction& normalize, Value x) {
  const Dims& axes = normalize.attributes.axes;
  const Value mean = Mean(x, axes);
  const Value centered = x - Unreduce(mean, x.shape(), axes);
  const Value variance = Mean(centered * centered, axes);
  const Value scale = Rsqrt(variance + normalize.attributes.epsilon);
  return {centered * Unreduce(scale, x.shape(), axes), mean, variance};
}

Types InferRandomUniform(const Instruction& random, const Types& declared) {
  Require(random.operands[0].type() == Type{DType::kInt64, {2}}, "the state must be i64[2]");
  const Type& type = OnlyDeclared(declared);
  RequireFloat(type);
  return {{type.dtype, type.shape}};
}

Value Xor(Value x, Value y) { return Apply(Op::kXor, {x, y}); }

Value UnsignedShift(Value x, int bits) {
  const Value shifted = Apply(Op::kShiftRight, {x, ScalarLike(x, bits)});
  return Apply(Op::kAnd, {shifted, ScalarLike(x, UINT32_MAX >> bits)});
}

// MurmurHash3's finaliser: a bijection on 32 bits in which each bit affects every other.
Value Mix(Value x) {
  x = Xor(x, UnsignedShift(x, 16)) * static_cast<int32_t>(0x85ebca6b);
  x = Xor(x, UnsignedShift(x, 13)) * static_cast<int32_t>(0xc2b2ae35);
  return Xor(x, UnsignedShift(x, 16));
}

// Hashes each element's position under two keys that the whole state went into.
Values ExpandRandomUniform(const Instruction& random, Value state) {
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
  const Value positions = Iota(function, {DType::kInt32, type.shape}, AxesBesides(type.rank()));
  const Value bits = Mix(Xor(Mix(positions + keys[0]), keys[1]));
  return {Convert(UnsignedShift(bits, 8), type.dtype) * 0x1p-24};
}

constexpr auto kOps = std::to_array<OpDefinition>({
    {Op::kSilu, "silu", 1, "", InferSameAsOperand, nullptr, ExpandSilu},
    {Op::kGelu, "gelu", 1, "", InferSameAsOperand, nullptr, ExpandGelu},
    {Op::kGeluTanh, "gelu_tanh", 1, "", InferSameAsOperand, nullptr, ExpandGeluTanh},
    {Op::kSoftmax, "softmax", 1, "axes", InferSameAsOperand, nullptr, ExpandSoftmax},
    {Op::kLogSoftmax, "log_softmax", 1, "axes", InferSameAsOperand, nullptr, ExpandLogSoftmax},
    {Op::kNormalize, "normalize", 1, "axes epsilon", InferNormalize, nullptr, ExpandNormalize},
    {Op::kRandomUniform, "random_uniform", 1, "", InferRandomUniform, nullptr, ExpandRandomUniform},
});

}  // namespace

std::span<const OpDefinition> CompositeOps() { return kOps; }

}  // namespace kerf::ir
