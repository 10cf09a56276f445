#include "ir/builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "kerf/ir/error.h"

namespace kerf::ir {
namespace {

Value Append(Op op, std::vector<Value> operands, Attributes attributes = {},
             const std::vector<Type>& declared = {}) {
  Function& function = operands.at(0).function();
  return function.Append(op, std::move(operands), std::move(attributes), declared).result();
}

Shape BroadcastShapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return BroadcastShapes(b, a);
  Shape shape = a;
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& size = shape[a.size() - b.size() + i];
    if (size == 1 || (size == kNone && b[i] != 1)) {
      size = b[i];
    } else if (b[i] != size && b[i] != 1 && b[i] != kNone) {
      throw Error(fmt::format("the shapes {} and {} cannot be broadcast together", ShapeToString(a),
                              ShapeToString(b)));
    }
  }
  return shape;
}

int64_t SizeOf(Value x, int64_t axis) {
  if (axis < 0 || axis >= x.rank()) {
    throw Error(fmt::format("the shape {} has no axis {}", ShapeToString(x.shape()), axis));
  }
  return x.shape()[axis];
}

Attributes WindowAttributes(Value x, Window window, Dims size = {}) {
  const auto fill = [&](Dims given, int64_t neutral) {
    return given.empty() ? Dims(std::max<int64_t>(x.rank() - 2, 0), neutral) : std::move(given);
  };
  const bool pooling = !size.empty();
  return {.window = std::move(size),
          .strides = fill(std::move(window.strides), 1),
          .dilations = pooling ? std::move(window.dilations) : fill(std::move(window.dilations), 1),
          .low = fill(std::move(window.low), 0),
          .high = fill(std::move(window.high), 0)};
}

}  // namespace

Value Constant(Function& function, Array value) {
  const Attributes attributes = {.value = std::move(value)};
  return function.Append(Op::kConstant, {}, attributes).result();
}

Value Scalar(Function& function, double value, DType dtype) {
  return Constant(function, Array::Full({}, value, dtype));
}

Value ScalarLike(Value like, double value) { return Scalar(like.function(), value, like.dtype()); }

Value Full(Function& function, const Type& type, double value) {
  return BroadcastTo(Scalar(function, value, type.dtype), type.shape);
}

Value ZerosLike(Value like) { return Full(like.function(), like.type(), 0); }

Value Iota(Function& function, const Type& type, Dims axes) {
  const Attributes attributes = {.axes = std::move(axes)};
  return function.Append(Op::kIota, {}, attributes, {type}).result();
}

Value Apply(Op op, std::vector<Value> operands) {
  Shape shape;
  for (const Value operand : operands) shape = BroadcastShapes(shape, operand.shape());
  for (Value& operand : operands) {
    if (operand.rank() > 0) operand = BroadcastTo(operand, shape);
  }
  return Append(op, std::move(operands));
}

Value Convert(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return Append(Op::kConvert, {x}, {}, {{dtype, x.shape()}});
}

Value Select(Value condition, Value if_true, Value if_false) {
  return Apply(Op::kSelect, {condition, if_true, if_false});
}

Value Reshape(Value x, Shape shape) {
  if (x.shape() == shape) return x;
  return Append(Op::kReshape, {x}, {}, {{x.dtype(), std::move(shape)}});
}

Value Alias(Value x) { return Append(Op::kReshape, {x}, {}, {x.type()}); }

Value Reorder(Value x, const Layout& layout) {
  if (x.type().layout == layout) return x;
  return x.function().Append(Op::kReorder, {x}, {}, {{x.dtype(), x.shape(), layout}}).result();
}

Value Broadcast(Value x, Shape shape, Dims axes) {
  if (x.shape() == shape && axes == AxesBesides(x.rank())) return x;
  return Append(Op::kBroadcast, {x}, {.axes = std::move(axes)}, {{x.dtype(), std::move(shape)}});
}

Value BroadcastTo(Value x, Shape shape) {
  Dims axes = AxesBesides(x.rank());
  for (int64_t& axis : axes) axis += std::ssize(shape) - x.rank();
  return Broadcast(x, std::move(shape), std::move(axes));
}

Value Transpose(Value x, Dims permutation) {
  if (permutation == AxesBesides(x.rank())) return x;
  return Append(Op::kTranspose, {x}, {.axes = std::move(permutation)});
}

Value Reverse(Value x, Dims axes) {
  return Append(Op::kReverse, {x}, {.axes = Sorted(std::move(axes))});
}

Value Slice(Value x, Dims start, Dims limit, Dims strides) {
  if (strides.empty()) strides.assign(x.rank(), 1);
  return Append(
      Op::kSlice, {x},
      {.start = std::move(start), .limit = std::move(limit), .strides = std::move(strides)});
}

Value SliceAxis(Value x, int64_t axis, int64_t start, int64_t limit) {
  if (start == 0 && limit == SizeOf(x, axis)) return x;
  Dims starts(x.rank(), 0);
  Dims limits = x.shape();
  starts.at(axis) = start;
  limits.at(axis) = limit;
  return Slice(x, std::move(starts), std::move(limits));
}

Value Pad(Value x, Dims low, Dims high, Value scalar) {
  return Append(Op::kPad, {x, scalar}, {.low = std::move(low), .high = std::move(high)});
}

Value Dilate(Value x, const Dims& strides) {
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t size = x.shape()[axis];
    const int64_t stride = strides.at(axis);
    if (stride == 1 || size == 0) continue;
    // Give each element an axis of its own to pad, then merge that axis away.
    Shape shape = x.shape();
    shape.insert(shape.begin() + axis + 1, 1);
    Dims high(shape.size(), 0);
    high[axis + 1] = stride - 1;
    const Value padded = Pad(Reshape(x, shape), Dims(shape.size(), 0), high, ScalarLike(x, 0));
    shape = x.shape();
    shape[axis] = size == kNone ? kNone : size * stride;
    x = SliceAxis(Reshape(padded, shape), axis, 0, size == kNone ? kNone : (size - 1) * stride + 1);
  }
  return x;
}

Value Concatenate(std::vector<Value> parts, int64_t axis) {
  if (parts.empty()) throw Error("there is nothing to concatenate");
  return Append(Op::kConcatenate, std::move(parts), {.axes = {axis}});
}

Value Gather(Value x, Value indices, int64_t axis) {
  return Append(Op::kGather, {x, indices}, {.axes = {axis}});
}

Value ScatterAdd(Value updates, Value indices, int64_t axis, Shape shape) {
  return Append(Op::kScatterAdd, {updates, indices}, {.axes = {axis}},
                {{updates.dtype(), std::move(shape)}});
}

Value Reduce(Op op, Value x, Dims axes) {
  if (axes.empty()) return x;
  return Append(op, {x}, {.axes = Sorted(std::move(axes))});
}

Value Mean(Value x, const Dims& axes) {
  const Value sum = Sum(x, axes);
  return sum / static_cast<double>(ElementCount(Pick(x.shape(), axes)));
}

Value Unreduce(Value reduced, const Shape& shape, const Dims& axes) {
  return Broadcast(reduced, shape, AxesBesides(std::ssize(shape), axes));
}

Value ArgReduce(Op op, Value x, int64_t axis) {
  x = StopGradient(x);
  const Value extreme = Unreduce(Reduce(op, x, {axis}), x.shape(), {axis});
  // A NaN is the extreme of its row, but equals nothing.
  const Value found = Apply(Op::kOr, {Equal(x, extreme), Apply(Op::kNotEqual, {x, x})});
  const Value positions = Iota(x.function(), {DType::kInt32, x.shape()}, {axis});
  const Value past_end = ScalarLike(positions, static_cast<double>(x.shape()[axis]));
  return Reduce(Op::kReduceMin, Select(found, positions, past_end), {axis});
}

Value Dot(Value lhs, Value rhs, DotAxes axes) {
  return Append(Op::kDot, {lhs, rhs},
                {.lhs_batch = std::move(axes.lhs_batch),
                 .rhs_batch = std::move(axes.rhs_batch),
                 .lhs_contract = std::move(axes.lhs_contract),
                 .rhs_contract = std::move(axes.rhs_contract)});
}

Value Conv(Value x, Value kernel, Window window) {
  return Append(Op::kConv, {x, kernel}, WindowAttributes(x, std::move(window)));
}

Value ConvInputGrad(Value dy, Value kernel, Window window, Shape input_shape) {
  return Append(Op::kConvInputGrad, {dy, kernel}, WindowAttributes(dy, std::move(window)),
                {{dy.dtype(), std::move(input_shape)}});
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
  return Append(Op::kSoftmax, {x}, {.axes = Sorted(std::move(axes))});
}

Value LogSoftmax(Value x, Dims axes) {
  return Append(Op::kLogSoftmax, {x}, {.axes = Sorted(std::move(axes))});
}

Normalized Normalize(Value x, Dims axes, double epsilon) {
  const Attributes attributes = {.axes = Sorted(std::move(axes)), .epsilon = epsilon};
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
  return function.Append(Op::kCustomGradient, std::move(operands), {}, {}, std::move(backward))
      .results;
}

Value Check(Value x, Value holds, std::string message) {
  return Append(Op::kCheck, {x, holds}, {.name = std::move(message)});
}

std::vector<Value> HostCall(Function& function, std::string name, HostFunction host,
                            std::vector<Value> operands, const std::vector<Type>& results) {
  const Attributes attributes = {.name = std::move(name),
                                 .host = std::make_shared<const HostFunction>(std::move(host))};
  return function.Append(Op::kHostCall, std::move(operands), attributes, results).results;
}

}  // namespace kerf::ir
