#include "ir/builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/element.h"
#include "kerf/base/error.h"

namespace kerf::ir {
namespace {

Value Append(Op op, std::vector<Value> operands, Attributes attributes = {},
             const std::vector<Type>& declared = {}) {
  Function& function = operands.at(0).function();
  return function.Append(op, std::move(operands), std::move(attributes), declared).result();
}

Sizes BroadcastSizes(const Sizes& a, const Sizes& b) {
  if (a.size() < b.size()) return BroadcastSizes(b, a);
  Sizes sizes = a;
  for (size_t i = 0; i < b.size(); ++i) {
    Dim& size = sizes[a.size() - b.size() + i];
    if (size == 1 || (size.is_unknown() && b[i] != 1)) {
      size = b[i];
    } else if (b[i] != 1 && !MayBeEqual(size, b[i])) {
      throw Error(fmt::format("the shapes {} and {} cannot be broadcast together", ToString(a),
                              ToString(b)));
    } else if (b[i] != 1 && b[i].constant()) {
      size = b[i];  // A symbol may turn out to be 1.
    }
  }
  return sizes;
}

int64_t SizeOf(Value x, int64_t axis) {
  if (axis < 0 || axis >= x.rank()) {
    throw Error(fmt::format("the shape {} has no axis {}", ShapeToString(x.shape()), axis));
  }
  return x.shape()[axis];
}

// The type of `x`, with another type of element and another size of its last axis.
Type WithLastSize(Value x, DType dtype, const Dim& size) {
  SizeOf(x, x.rank() - 1);
  Sizes sizes = x.sizes();
  sizes.back() = size == kNone ? Dim::Unknown() : size;
  return Type::Of(dtype, sizes);
}

Window WindowAttributes(Value x, Window window, Dims size = {}) {
  const auto fill = [&]<typename List>(List given, int64_t neutral) {
    return given.empty() ? List(Dims(std::max<int64_t>(x.rank() - 2, 0), neutral))
                         : std::move(given);
  };
  const bool pooling = !size.empty();
  return {.strides = fill(std::move(window.strides), 1),
          .dilations = pooling ? std::move(window.dilations) : fill(std::move(window.dilations), 1),
          .low = fill(std::move(window.low), 0),
          .high = fill(std::move(window.high), 0),
          .size = std::move(size)};
}

}  // namespace

Value Constant(Function& function, Array value) {
  return function.Append(Op::kConstant, {}, Literal{std::move(value)}).result();
}

Value Scalar(Function& function, double value, DType dtype) {
  if (dtype == DType::kString && value == 0) {  // The empty string, which no constant can hold.
    const Value start = Scalar(function, 0, DType::kInt64),
                bytes = Constant(function, Array::Zeros({1}, DType::kUInt8));
    return function.Append(Op::kSubstring, {bytes, start, start}).result();
  }
  return Constant(function, Array::Full({}, value, dtype));
}

Value ScalarLike(Value like, double value) { return Scalar(like.function(), value, like.dtype()); }

Value Full(Function& function, const Type& type, double value) {
  return BroadcastTo(Scalar(function, value, type.dtype), type.sizes());
}

Value ValueOfSize(Function& function, const Dim& size) {
  return function.Append(Op::kSize, {}, Measure{size}).result();
}

Value SizeLike(Value like, const Dim& size) {
  if (const auto number = size.constant()) return ScalarLike(like, static_cast<double>(*number));
  return Convert(ValueOfSize(like.function(), size), like.dtype());
}

Value Range(Value count, const Dim& symbol) {
  return Append(Op::kRange, {count}, Counting(), {Type::Of(DType::kInt32, {symbol})});
}

Value ZerosLike(Value like) { return Full(like.function(), like.type(), 0); }

Value Iota(Function& function, const Type& type, Dims axes) {
  return function.Append(Op::kIota, {}, Along{std::move(axes)}, {type}).result();
}

Value Apply(Op op, std::vector<Value> operands) {
  Extents sizes;
  for (const Value operand : operands) sizes = BroadcastSizes(sizes, operand.sizes());
  for (Value& operand : operands) {
    if (operand.rank() > 0) operand = BroadcastTo(operand, sizes);
  }
  return Append(op, std::move(operands));
}

Value Convert(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return Append(Op::kConvert, {x}, {}, {{dtype, x.shape()}});
}

Value Bitcast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return Append(Op::kBitcast, {x}, {}, {{dtype, x.shape()}});
}

Value Select(Value condition, Value if_true, Value if_false) {
  return Apply(Op::kSelect, {condition, if_true, if_false});
}

Value Reshape(Value x, const Extents& sizes) {
  if (x.sizes() == sizes) return x;
  return Append(Op::kReshape, {x}, {}, {Type::Of(x.dtype(), sizes)});
}

Value Alias(Value x) { return Append(Op::kReshape, {x}, {}, {x.type()}); }

Value Reorder(Value x, const Layout& layout) {
  if (x.type().layout == layout) return x;
  return x.function().Append(Op::kReorder, {x}, {}, {x.type().WithLayout(layout)}).result();
}

Value Broadcast(Value x, const Extents& sizes, Dims axes) {
  if (x.sizes() == sizes && axes == AxesBesides(x.rank())) return x;
  return Append(Op::kBroadcast, {x}, Along{std::move(axes)}, {Type::Of(x.dtype(), sizes)});
}

Value BroadcastTo(Value x, const Extents& sizes) {
  Dims axes = AxesBesides(x.rank());
  for (int64_t& axis : axes) axis += std::ssize(sizes) - x.rank();
  return Broadcast(x, sizes, std::move(axes));
}

Value Transpose(Value x, Dims permutation) {
  if (permutation == AxesBesides(x.rank())) return x;
  return Append(Op::kTranspose, {x}, Along{std::move(permutation)});
}

Value Reverse(Value x, Dims axes) {
  return Append(Op::kReverse, {x}, Along{Sorted(std::move(axes))});
}

Value Slice(Value x, Dims start, Dims limit, Dims strides) {
  if (strides.empty()) strides.assign(x.rank(), 1);
  Shape shape = x.shape();
  if (start.size() != shape.size() || limit.size() != shape.size() ||
      strides.size() != shape.size()) {
    throw Error("a slice needs a start, a limit and a stride for each axis");
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (limit[axis] == kNone && shape[axis] == kNone) continue;
    if (strides[axis] <= 0 || start[axis] < 0 || start[axis] > limit[axis] ||
        (limit[axis] > shape[axis] && shape[axis] != kNone)) {
      throw Error(fmt::format("{}:{}:{} does not lie within axis {} of the shape {}", start[axis],
                              limit[axis], strides[axis], axis, ShapeToString(x.shape())));
    }
    const int64_t length = limit[axis] - start[axis];
    shape[axis] = length == 0 ? 0 : (length - 1) / strides[axis] + 1;
  }
  return SliceOfSizes(x, {std::move(start), std::move(strides)}, ToSizes(shape));
}

Value SliceOfSizes(Value x, Strided from, const Sizes& sizes) {
  return Append(Op::kSlice, {x}, std::move(from), {Type::Of(x.dtype(), sizes)});
}

Value SliceAxis(Value x, int64_t axis, const Dim& start, const Dim& limit) {
  SizeOf(x, axis);
  if (start == 0 && limit == x.size(axis)) return x;
  Strided from = {Dims(x.rank(), 0), Dims(x.rank(), 1)};
  from.start[axis] = start;
  return SliceOfSizes(x, std::move(from), x.type().WithSize(axis, limit - start).sizes());
}

Value Pad(Value x, Extents low, Extents high, Value scalar) {
  return Append(Op::kPad, {x, scalar}, Padding{std::move(low), std::move(high)});
}

Value Dilate(Value x, const Dims& strides) {
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim size = x.size(axis);
    const int64_t stride = strides.at(axis);
    if (stride == 1 || size == 0) continue;
    // Give each element an axis of its own to pad, then merge that axis away.
    Sizes sizes = x.sizes();
    sizes.insert(sizes.begin() + axis + 1, 1);
    Dims high(sizes.size(), 0);
    high[axis + 1] = stride - 1;
    const Value padded = Pad(Reshape(x, sizes), Dims(sizes.size(), 0), high, ScalarLike(x, 0));
    x = Reshape(padded, x.type().WithSize(axis, size * stride).sizes());
    // On an axis that may be empty, the zeros after the last element stay.
    if (size.is_unknown() || size.least() > 0) x = SliceAxis(x, axis, 0, (size - 1) * stride + 1);
  }
  return x;
}

Value Concatenate(std::vector<Value> parts, int64_t axis) {
  if (parts.empty()) throw Error("there is nothing to concatenate");
  return Append(Op::kConcatenate, std::move(parts), Along{{axis}});
}

Value Gather(Value x, const std::vector<Value>& indices, Indexing at) {
  return Append(Op::kGather, Join({x}, indices), at);
}

Value TakeAlongLastAxis(Value x, Value indices) {
  return Gather(x, {indices}, {.axis = x.rank() - 1, .batch = x.rank() - 1});
}

Value Scatter(Op op, Value x, Value updates, const std::vector<Value>& indices, Indexing at) {
  return Append(op, Join({x, updates}, indices), at);
}

Value DynamicSlice(Value x, const std::vector<Value>& starts, Dims axes, const Extents& sizes) {
  return Append(Op::kDynamicSlice, Join({x}, starts), Along{std::move(axes)},
                {Type::Of(x.dtype(), sizes)});
}

Value UpdateSlice(Value x, Value part, const std::vector<Value>& starts, Dims axes) {
  return Append(Op::kUpdateSlice, Join({x, part}, starts), Along{std::move(axes)});
}

Value Argsort(Value x, const Dim& count, bool descending) {
  return Append(Op::kArgsort, {x}, Ordering{descending}, {WithLastSize(x, DType::kInt32, count)});
}

Ranked Sort(Value x, bool descending) {
  SizeOf(x, x.rank() - 1);
  const Value positions = Argsort(x, x.sizes().back(), descending);
  return {TakeAlongLastAxis(x, positions), positions};
}

Ranked TopK(Value x, int64_t k) {
  const Value positions = Argsort(x, k, /*descending=*/true);
  return {TakeAlongLastAxis(x, positions), positions};
}

Value Cumulative(Op op, Value x, int64_t axis, bool backwards) {
  return Append(op, {x}, Running{axis, backwards});
}

Spectrum Rfft(Value signal) {
  const std::vector<Value>& parts = signal.function().Append(Op::kRfft, {signal}).results;
  return {parts[0], parts[1]};
}

Value Irfft(const Spectrum& spectrum, int64_t length) {
  const auto [real, imaginary] = spectrum;
  return Append(Op::kIrfft, {real, imaginary}, {}, {WithLastSize(real, real.dtype(), length)});
}

Value BinMultiplicity(Value spectrum, int64_t length) {
  const Value twice =
      Iota(spectrum.function(), {DType::kInt64, {spectrum.shape().back()}}, {0}) * 2;
  const Value rest = Apply(Op::kRem, {twice, ScalarLike(twice, static_cast<double>(length))});
  return Convert(Convert(rest, DType::kBool), spectrum.dtype()) + 1;
}

Value Reduce(Op op, Value x, Dims axes) {
  if (axes.empty()) return x;
  return Append(op, {x}, Along{Sorted(std::move(axes))});
}

Value Mean(Value x, const Dims& axes) {
  // Neither the sum nor the count need fit a narrow float.
  const Value sum = Sum(Convert(x, ComputedAs(x.dtype())), axes);
  return Convert(sum / SizeLike(sum, ProductOf(Pick(x.sizes(), axes))), x.dtype());
}

Value Unreduce(Value reduced, const Extents& sizes, const Dims& axes) {
  return Broadcast(reduced, sizes, AxesBesides(std::ssize(sizes), axes));
}

Value ArgReduce(Op op, Value x, int64_t axis) {
  x = StopGradient(x);
  const Value extreme = Unreduce(Reduce(op, x, {axis}), x.sizes(), {axis});
  // A NaN is the extreme of its row, but equals nothing.
  const Value found = Apply(Op::kOr, {Equal(x, extreme), Apply(Op::kNotEqual, {x, x})});
  const Value positions = Iota(x.function(), Type::Of(DType::kInt32, x.sizes()), {axis});
  const Value past_end = SizeLike(positions, x.sizes()[axis]);
  return Reduce(Op::kReduceMin, Select(found, positions, past_end), {axis});
}

Value Dot(Value lhs, Value rhs, DotAxes axes, std::optional<DType> result) {
  return Append(Op::kDot, {lhs, rhs}, std::move(axes), {{result.value_or(lhs.dtype())}});
}

Value Conv(Value x, Value kernel, Window window, std::optional<DType> result) {
  return Append(Op::kConv, {x, kernel}, WindowAttributes(x, std::move(window)),
                {{result.value_or(x.dtype())}});
}

Value ConvInputGrad(Value dy, Value kernel, Window window, const Extents& input_sizes) {
  return Append(Op::kConvInputGrad, {dy, kernel}, WindowAttributes(dy, std::move(window)),
                {Type::Of(dy.dtype(), input_sizes)});
}

Value ConvKernelGrad(Value x, Value dy, Window window, Shape kernel_shape) {
  return Append(Op::kConvKernelGrad, {x, dy}, WindowAttributes(x, std::move(window)),
                {{x.dtype(), std::move(kernel_shape)}});
}

Value MaxPool(Value x, Dims size, Window window) {
  return Append(Op::kMaxPool, {x}, WindowAttributes(x, std::move(window), std::move(size)));
}

Value AvgPool(Value x, Dims size, Window window) {
  return Append(Op::kAvgPool, {x}, WindowAttributes(x, std::move(window), std::move(size)));
}

Value Softmax(Value x, Dims axes) {
  return Append(Op::kSoftmax, {x}, Along{Sorted(std::move(axes))});
}

Value LogSoftmax(Value x, Dims axes) {
  return Append(Op::kLogSoftmax, {x}, Along{Sorted(std::move(axes))});
}

Normalized Normalize(Value x, Dims axes, double epsilon) {
  const Normalization attributes = {Sorted(std::move(axes)), epsilon};
  const std::vector<Value>& results = x.function().Append(Op::kNormalize, {x}, attributes).results;
  return {results[0], results[1], results[2]};
}

Value RandomUniform(Value state, const Type& type) {
  return Append(Op::kRandomUniform, {state}, {}, {type});
}

std::vector<Value> Gradient(Value y, const std::vector<Value>& xs) {
  if (xs.empty()) return {};
  std::vector<Value> operands = {y};
  operands.insert(operands.end(), xs.begin(), xs.end());
  return y.function().Append(Op::kGradient, std::move(operands)).results;
}

Value StopGradient(Value x) { return Append(Op::kStopGradient, {x}); }

std::vector<Value> CustomGradient(const std::vector<Value>& outputs,
                                  const std::vector<Value>& inputs,
                                  std::shared_ptr<const Function> backward) {
  std::vector<Value> operands = outputs;
  operands.insert(operands.end(), inputs.begin(), inputs.end());
  Function& function = outputs.at(0).function();
  return function.Append(Op::kCustomGradient, std::move(operands), {}, {}, {std::move(backward)})
      .results;
}

Value Check(Value x, Value holds, std::string message) {
  return Append(Op::kCheck, {x, holds}, Message{std::move(message)});
}

std::vector<Value> HostCall(Function& function, std::string name, HostFunction host,
                            std::vector<Value> operands, const std::vector<Type>& results) {
  const Host attributes = {std::move(name), std::make_shared<const HostFunction>(std::move(host))};
  return function.Append(Op::kHostCall, std::move(operands), attributes, results).results;
}

}  // namespace kerf::ir
