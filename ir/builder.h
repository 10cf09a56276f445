// Writes IR as formulas: each function appends to the Function that its operands belong to.
//
// A misfit of shapes or types throws Error, since a formula has no place to test a status. Element
// types are never promoted, and axes count from zero. Sizes may be kNone wherever a shape is given.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/function.h"

namespace kerf::ir {

// Constants. They are part of the code, so weights are variables instead.

Value Constant(Function& function, Array value);
Value Scalar(Function& function, double value, DType dtype);
Value ScalarLike(Value like, double value);
Value Full(Function& function, const Type& type, double value);
Value ZerosLike(Value like);
// Each element's row-major position along `axes`.
Value Iota(Function& function, const Type& type, Dims axes);

// Elementwise, with numpy's broadcasting.

// Any op for which IsPointwise holds, but for convert.
Value Apply(Op op, std::vector<Value> operands);
Value Convert(Value x, DType dtype);
Value Select(Value condition, Value if_true, Value if_false);

inline Value Rsqrt(Value x) { return Apply(Op::kRsqrt, {x}); }
inline Value Exp(Value x) { return Apply(Op::kExp, {x}); }
inline Value Log(Value x) { return Apply(Op::kLog, {x}); }
inline Value Tanh(Value x) { return Apply(Op::kTanh, {x}); }
inline Value Sigmoid(Value x) { return Apply(Op::kSigmoid, {x}); }
inline Value Erf(Value x) { return Apply(Op::kErf, {x}); }
inline Value Equal(Value x, Value y) { return Apply(Op::kEqual, {x, y}); }
inline Value Less(Value x, Value y) { return Apply(Op::kLess, {x, y}); }

inline Value operator-(Value x) { return Apply(Op::kNeg, {x}); }
inline Value operator+(Value x, Value y) { return Apply(Op::kAdd, {x, y}); }
inline Value operator-(Value x, Value y) { return Apply(Op::kSub, {x, y}); }
inline Value operator*(Value x, Value y) { return Apply(Op::kMul, {x, y}); }
inline Value operator/(Value x, Value y) { return Apply(Op::kDiv, {x, y}); }
inline Value operator+(Value x, double y) { return x + ScalarLike(x, y); }
inline Value operator-(Value x, double y) { return x - ScalarLike(x, y); }
inline Value operator*(Value x, double y) { return x * ScalarLike(x, y); }
inline Value operator/(Value x, double y) { return x / ScalarLike(x, y); }
inline Value operator-(double x, Value y) { return ScalarLike(y, x) - y; }
inline Value operator/(double x, Value y) { return ScalarLike(y, x) / y; }

// Data movement.

Value Reshape(Value x, Shape shape);
// The same elements as a value of their own, for which a gradient can be taken apart from `x`'s.
Value Alias(Value x);
Value Reorder(Value x, const Layout& layout);
// Axis i of `x` becomes axis `axes[i]` of the result; it has the size there, or size 1.
Value Broadcast(Value x, Shape shape, Dims axes);
Value BroadcastTo(Value x, Shape shape);  // Aligns the trailing axes, as numpy does.
Value Transpose(Value x, Dims permutation);
Value Reverse(Value x, Dims axes);
// 0 <= start <= limit <= size on each axis, and strides are positive (1 if not given). On an axis
// of unknown size, the limit kNone gives an unknown size.
Value Slice(Value x, Dims start, Dims limit, Dims strides = {});
Value SliceAxis(Value x, int64_t axis, int64_t start, int64_t limit);
Value Pad(Value x, Dims low, Dims high, Value scalar);
// Puts `strides[i] - 1` zeros between neighbours on each axis i.
Value Dilate(Value x, const Dims& strides);
Value Concatenate(std::vector<Value> parts, int64_t axis);
// numpy's `take`. An index outside the axis is clamped into it.
Value Gather(Value x, Value indices, int64_t axis);
// The transpose of Gather: adds `updates` into zeros of the given shape.
Value ScatterAdd(Value updates, Value indices, int64_t axis, Shape shape);

// Reductions. The result lacks the reduced axes; Unreduce broadcasts it back over them.

Value Reduce(Op op, Value x, Dims axes);
inline Value Sum(Value x, Dims axes) { return Reduce(Op::kReduceSum, x, std::move(axes)); }
Value Mean(Value x, const Dims& axes);
Value Unreduce(Value reduced, const Shape& shape, const Dims& axes);
// The first position of the extreme that kReduceMax or kReduceMin finds, as i32.
Value ArgReduce(Op op, Value x, int64_t axis);

// The result's axes are the batch axes, then the others of `lhs`, then the others of `rhs`.
struct DotAxes {
  Dims lhs_contract, rhs_contract;
  Dims lhs_batch, rhs_batch;
};
Value Dot(Value lhs, Value rhs, DotAxes axes);

// Convolution and pooling over [batch, spatial..., channels], with one to three spatial axes.
// A channels-first layer transposes in and out, and propagate-layouts cancels those transposes.
//
// A kernel is [spatial..., in, out] or, with groups, [spatial..., in / groups, groups, out /
// groups]. Keras's depthwise kernel [h, w, c, m] is therefore reshaped to [h, w, 1, c, m].

// One number per spatial axis, none negative. Empty means no stride, dilation or padding.
struct Window {
  Dims strides, dilations, low, high;
};
Value Conv(Value x, Value kernel, Window window);
// The transposed convolution: the gradient of Conv(x, kernel) for an `x` of the given shape.
Value ConvInputGrad(Value dy, Value kernel, Window window, Shape input_shape);
Value ConvKernelGrad(Value x, Value dy, Window window, Shape kernel_shape);
// Padding is narrower than the window, and takes no part: an average leaves it out of the count.
Value MaxPool(Value x, Dims size, Window window);
Value AvgPool(Value x, Dims size, Window window);

// Composites.

Value Softmax(Value x, Dims axes);
Value LogSoftmax(Value x, Dims axes);

// The core of batch, layer and group normalisation. The variance is biased.
struct Normalized {
  Value value;  // (x - mean) / sqrt(variance + epsilon)
  Value mean, variance;
};
Normalized Normalize(Value x, Dims axes, double epsilon);

// Floats in [0, 1) that depend on `state` alone, an i64[2] of a seed and a counter. The caller
// keeps the state in a variable, and adds 1 to the counter after each draw.
Value RandomUniform(Value state, const Type& type);

// Differentiation, which the `differentiate` pass carries out.

// The gradient of the scalar `y` for each of `xs`, which may be any earlier float values.
std::vector<Value> Gradient(Value y, const std::vector<Value>& xs);
Value StopGradient(Value x);

// Gives `outputs` back, but gradients then go round them, straight to `inputs`. `backward` takes
// the outputs' gradients, the outputs and the inputs, and returns a gradient for each input.
std::vector<Value> CustomGradient(const std::vector<Value>& outputs,
                                  const std::vector<Value>& inputs,
                                  std::shared_ptr<const Function> backward);

// Gives `x`, but fails the run where `holds`, of the same shape, is false. In the message, {}
// stands for the first such element of `x`.
Value Check(Value x, Value holds, std::string message);

// Runs `host` on the operands' arrays, on every call where a result is used. The arrays are valid
// during that call only. It has no gradient but through CustomGradient.
std::vector<Value> HostCall(Function& function, std::string name, HostFunction host,
                            std::vector<Value> operands, const std::vector<Type>& results);

}  // namespace kerf::ir
