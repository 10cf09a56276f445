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
// The size as an int64 scalar.
Value ValueOfSize(Function& function, const Dim& size);
Value SizeLike(Value like, const Dim& size);
// 0, 1, ..., count - 1 as i32, for an i64 scalar. The new symbol is that many, or zero if it is
// negative. A count beyond its bound fails the run.
Value Range(Value count, const Dim& symbol);
// Each element's row-major position along `axes`.
Value Iota(Function& function, const Type& type, Dims axes);

// Elementwise, with numpy's broadcasting.

// Any op for which IsPointwise holds, but for convert and bitcast.
Value Apply(Op op, std::vector<Value> operands);
Value Convert(Value x, DType dtype);
Value Bitcast(Value x, DType dtype);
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

Value Reshape(Value x, const Extents& sizes);
// The same elements as a value of their own, for which a gradient can be taken apart from `x`'s.
Value Alias(Value x);
Value Reorder(Value x, const Layout& layout);
// Axis i of `x` becomes axis `axes[i]` of the result; it has the size there, or size 1.
Value Broadcast(Value x, const Extents& sizes, Dims axes);
Value BroadcastTo(Value x, const Extents& sizes);  // Aligns the trailing axes, as numpy does.
Value Transpose(Value x, Dims permutation);
Value Reverse(Value x, Dims axes);
// 0 <= start <= limit <= size on each axis, and strides are positive (1 if not given). On an axis
// of unknown size, the limit kNone gives an unknown size.
Value Slice(Value x, Dims start, Dims limit, Dims strides = {});
Value SliceOfSizes(Value x, Strided from, const Sizes& sizes);
Value SliceAxis(Value x, int64_t axis, const Dim& start, const Dim& limit);
Value Pad(Value x, Extents low, Extents high, Value scalar);
// Puts `strides[i] - 1` zeros between neighbours on each axis i.
Value Dilate(Value x, const Dims& strides);
Value Concatenate(std::vector<Value> parts, int64_t axis);

// Indexing. An index outside its axis is clamped into it.

// The indices have one shape, and are for neighbouring axes of `x`. In the result, their axes but
// for the batch take the place of those.
Value Gather(Value x, const std::vector<Value>& indices, Indexing at);
// numpy's `take`.
inline Value Gather(Value x, Value indices, int64_t axis) {
  return Gather(x, {indices}, Indexing{axis});
}
// numpy's `take_along_axis` on the last axis.
Value TakeAlongLastAxis(Value x, Value indices);
// `x`, with the updates written over, or combined with, the elements that Gather would give.
Value Scatter(Op op, Value x, Value updates, const std::vector<Value>& indices, Indexing at);

// A part of `x` that begins at a scalar start along each of the axes, which ascend. A part that
// would stick out is moved back until it fits.
Value DynamicSlice(Value x, const std::vector<Value>& starts, Dims axes, const Extents& sizes);
// `x`, with such a part written over. It is done in place where nothing needs the old `x`.
Value UpdateSlice(Value x, Value part, const std::vector<Value>& starts, Dims axes);

// Along one axis.

// The positions, as i32, of the first `count` elements of the last axis in sorted order. Equal
// elements keep their order, and NaN is the largest.
Value Argsort(Value x, const Dim& count, bool descending = false);
struct Ranked {
  Value values, positions;
};
Ranked Sort(Value x, bool descending = false);
Ranked TopK(Value x, int64_t k);

// kCumsum or kCumprod. Each element's includes that element.
Value Cumulative(Op op, Value x, int64_t axis, bool backwards = false);

// The Fourier transform of the last axis, as numpy's rfft and irfft.
struct Spectrum {
  Value real, imaginary;
};
Spectrum Rfft(Value signal);
Value Irfft(const Spectrum& spectrum, int64_t length);
// For each bin of a signal of that length: 2 if it stands for its mirror image too, and
// otherwise 1.
Value BinMultiplicity(Value spectrum, int64_t length);

// Reductions. The result lacks the reduced axes; Unreduce broadcasts it back over them.

Value Reduce(Op op, Value x, Dims axes);
inline Value Sum(Value x, Dims axes) { return Reduce(Op::kReduceSum, x, std::move(axes)); }
Value Mean(Value x, const Dims& axes);
Value Unreduce(Value reduced, const Extents& sizes, const Dims& axes);
// The first position of the extreme that kReduceMax or kReduceMin finds, as i32.
Value ArgReduce(Op op, Value x, int64_t axis);

// A product's result has the type of its first operand, unless it is given another of that kind.
Value Dot(Value lhs, Value rhs, DotAxes axes, std::optional<DType> result = {});

// Convolution and pooling over [batch, spatial..., channels], with one to three spatial axes.
// A channels-first layer transposes in and out, and propagate-layouts cancels those transposes.
//
// A kernel is [spatial..., in, out] or, with groups, [spatial..., in / groups, groups, out /
// groups]. Keras's depthwise kernel [h, w, c, m] is therefore reshaped to [h, w, 1, c, m].

// What is empty in a window stands for no stride, dilation or padding.
Value Conv(Value x, Value kernel, Window window, std::optional<DType> result = {});
// The transposed convolution: the gradient of Conv(x, kernel) for an `x` of the given shape.
Value ConvInputGrad(Value dy, Value kernel, Window window, const Extents& input_sizes);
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
// during that call only. It has no gradient but through CustomGradient, and a gradient through the
// control flow round it may run it again.
std::vector<Value> HostCall(Function& function, std::string name, HostFunction host,
                            std::vector<Value> operands, const std::vector<Type>& results);

}  // namespace kerf::ir
