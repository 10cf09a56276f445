// Ops that make or move elements.
#include <algorithm>
#include <array>

#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

// Fills the result element by element. `locate` is given an index into the result, turns it into
// an index into one of the operands, and returns that operand's number.
template <typename Locate>
Arrays Rearrange(const Instruction& instruction, const Arrays& operands, Locate locate) {
  Array result = Array::Uninitialized(instruction.result().shape(), instruction.result().dtype());
  const size_t width = ByteSize(result.dtype());
  Dims located;
  ForEachIndex(result.shape(), [&](const Dims& index, int64_t position) {
    located = index;
    const Array& source = operands[locate(located)];
    std::copy_n(source.bytes() + PositionOf(located, source.shape()) * width, width,
                result.bytes() + position * width);
  });
  return {result};
}

int64_t OnlyAxis(const Instruction& instruction, int64_t rank) {
  Require(instruction.attributes.axes.size() == 1, "takes one axis");
  RequireAxes(instruction.attributes.axes, rank);
  return instruction.attributes.axes[0];
}

Types InferConstant(const Instruction& constant, const Types& /*declared*/) {
  const std::optional<Array>& value = constant.attributes.value;
  if (!value) throw Error("needs a value");
  return {{value->dtype(), value->shape()}};
}

Arrays EvaluateConstant(const Instruction& constant, const Arrays& /*operands*/) {
  return {constant.attributes.value.value_or(Array())};
}

Types InferIota(const Instruction& iota, const Types& declared) {
  const Type& type = OnlyDeclared(declared);
  RequireAxes(iota.attributes.axes, type.rank());
  return {{type.dtype, type.shape}};
}

Arrays EvaluateIota(const Instruction& iota, const Arrays& /*operands*/) {
  const Type& type = iota.result().type();
  const Dims& axes = iota.attributes.axes;
  const Shape counted = Pick(type.shape, axes);
  std::vector<int64_t> counts;
  ForEachIndex(type.shape, [&](const Dims& index, int64_t) {
    counts.push_back(PositionOf(Pick(index, axes), counted));
  });
  return {Array(type.shape, counts).AsType(type.dtype)};
}

Types InferReshape(const Instruction& reshape, const Types& declared) {
  const Type& x = reshape.operands[0].type();
  const Type result = {x.dtype, OnlyDeclared(declared).shape};
  Require(x.size() == kNone || result.size() == kNone || x.size() == result.size(),
          "{} elements do not fill the shape {}", x.size(), ShapeToString(result.shape));
  return {result};
}

Types InferReorder(const Instruction& reorder, const Types& declared) {
  const Value x = reorder.operands[0];
  const Type& stated = OnlyDeclared(declared);
  return {{x.dtype(), Unify(x.shape(), stated.shape), stated.layout}};
}

Types InferCopy(const Instruction& copy, const Types& /*declared*/) {
  return {copy.operands[0].type()};
}

Arrays KeepElements(const Instruction& instruction, const Arrays& operands) {
  return {operands[0].Reshape(instruction.result().shape())};
}

Types InferBroadcast(const Instruction& broadcast, const Types& declared) {
  const Value x = broadcast.operands[0];
  const Shape& shape = OnlyDeclared(declared).shape;
  const Dims& axes = broadcast.attributes.axes;
  Require(std::ssize(axes) == x.rank(), "needs a result axis for each axis of the operand");
  RequireAscendingAxes(axes, std::ssize(shape));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] != 1) Unify({x.shape()[axis]}, {shape[axes[axis]]});
  }
  return {{x.dtype(), shape}};
}

Arrays EvaluateBroadcast(const Instruction& broadcast, const Arrays& operands) {
  return Rearrange(broadcast, operands, [&](Dims& index) {
    index = Pick(index, broadcast.attributes.axes);
    for (size_t axis = 0; axis < index.size(); ++axis) index[axis] %= operands[0].shape()[axis];
    return 0;
  });
}

Types InferTranspose(const Instruction& transpose, const Types& /*declared*/) {
  const Value x = transpose.operands[0];
  const Dims& permutation = transpose.attributes.axes;
  Require(std::ssize(permutation) == x.rank(), "needs a permutation of all {} axes", x.rank());
  RequireAxes(permutation, x.rank());
  return {{x.dtype(), Pick(x.shape(), permutation)}};
}

Arrays EvaluateTranspose(const Instruction& transpose, const Arrays& operands) {
  const Dims inverse = InversePermutation(transpose.attributes.axes);
  return Rearrange(transpose, operands, [&](Dims& index) {
    index = Pick(index, inverse);
    return 0;
  });
}

Types InferReverse(const Instruction& reverse, const Types& /*declared*/) {
  const Value x = reverse.operands[0];
  RequireAscendingAxes(reverse.attributes.axes, x.rank());
  return {{x.dtype(), x.shape()}};
}

Arrays EvaluateReverse(const Instruction& reverse, const Arrays& operands) {
  return Rearrange(reverse, operands, [&](Dims& index) {
    for (const int64_t axis : reverse.attributes.axes) {
      index[axis] = operands[0].shape()[axis] - 1 - index[axis];
    }
    return 0;
  });
}

Types InferSlice(const Instruction& slice, const Types& /*declared*/) {
  const Attributes& at = slice.attributes;
  Shape shape = slice.operands[0].shape();
  const size_t rank = shape.size();
  Require(at.start.size() == rank && at.limit.size() == rank && at.strides.size() == rank,
          "needs a start, a limit and a stride for each axis");
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t start = at.start[axis];
    const int64_t limit = at.limit[axis];
    Require(at.strides[axis] > 0, "strides must be positive");
    if (limit == kNone && shape[axis] == kNone) continue;
    Require(start >= 0 && start <= limit && (limit <= shape[axis] || shape[axis] == kNone),
            "{}:{} does not lie within axis {}", start, limit, axis);
    shape[axis] = start == limit ? 0 : (limit - start - 1) / at.strides[axis] + 1;
  }
  return {{slice.operands[0].dtype(), shape}};
}

Arrays EvaluateSlice(const Instruction& slice, const Arrays& operands) {
  return Rearrange(slice, operands, [&](Dims& index) {
    for (size_t axis = 0; axis < index.size(); ++axis) {
      index[axis] = slice.attributes.start[axis] + index[axis] * slice.attributes.strides[axis];
    }
    return 0;
  });
}

Types InferPad(const Instruction& pad, const Types& /*declared*/) {
  const Attributes& at = pad.attributes;
  Shape shape = pad.operands[0].shape();
  RequireSameDType(pad.operands[0].type(), pad.operands[1].type());
  Require(pad.operands[1].rank() == 0, "pads with a scalar");
  Require(at.low.size() == shape.size() && at.high.size() == shape.size(),
          "needs low and high padding for each axis");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Require(at.low[axis] >= 0 && at.high[axis] >= 0, "padding cannot be negative");
    if (shape[axis] != kNone) shape[axis] += at.low[axis] + at.high[axis];
  }
  return {{pad.operands[0].dtype(), shape}};
}

Arrays EvaluatePad(const Instruction& pad, const Arrays& operands) {
  return Rearrange(pad, operands, [&](Dims& index) {
    for (size_t axis = 0; axis < index.size(); ++axis) {
      index[axis] -= pad.attributes.low[axis];
      if (index[axis] < 0 || index[axis] >= operands[0].shape()[axis]) return 1;
    }
    return 0;
  });
}

Types InferConcatenate(const Instruction& concatenate, const Types& /*declared*/) {
  Require(!concatenate.operands.empty(), "needs an operand");
  const Value first = concatenate.operands[0];
  const int64_t axis = OnlyAxis(concatenate, first.rank());
  Shape shape = first.shape();
  int64_t total = 0;
  for (const Value part : concatenate.operands) {
    RequireSameDType(first.type(), part.type());
    shape[axis] = kNone;
    shape = Unify(shape, part.shape());
    total = total == kNone || shape[axis] == kNone ? kNone : total + shape[axis];
  }
  shape[axis] = total;
  return {{first.dtype(), shape}};
}

Arrays EvaluateConcatenate(const Instruction& concatenate, const Arrays& operands) {
  const int64_t axis = concatenate.attributes.axes[0];
  return Rearrange(concatenate, operands, [&](Dims& index) {
    int part = 0;
    while (index[axis] >= operands[part].shape()[axis])
      index[axis] -= operands[part++].shape()[axis];
    return part;
  });
}

Shape GatheredShape(const Instruction& instruction, Shape table) {
  const Value indices = instruction.operands[1];
  const int64_t axis = OnlyAxis(instruction, std::ssize(table));
  Require(indices.dtype() == DType::kInt32 || indices.dtype() == DType::kInt64,
          "indices must be int32 or int64");
  Require(table[axis] != 0, "cannot index an empty axis");
  table.insert(table.erase(table.begin() + axis), indices.shape().begin(), indices.shape().end());
  return table;
}

// Turns an index into what was gathered into one into the table.
void LookUp(Dims& index, int64_t axis, const Array& indices, const Shape& table) {
  const auto first = index.begin() + axis;
  const auto last = first + indices.rank();
  const double row = indices.At(PositionOf(Dims(first, last), indices.shape()));
  const double clamped = std::clamp<double>(row, 0, static_cast<double>(table[axis] - 1));
  index.insert(index.erase(first, last), static_cast<int64_t>(clamped));
}

Types InferGather(const Instruction& gather, const Types& /*declared*/) {
  return {{gather.operands[0].dtype(), GatheredShape(gather, gather.operands[0].shape())}};
}

Arrays EvaluateGather(const Instruction& gather, const Arrays& operands) {
  return Rearrange(gather, operands, [&](Dims& index) {
    LookUp(index, gather.attributes.axes[0], operands[1], operands[0].shape());
    return 0;
  });
}

Types InferScatterAdd(const Instruction& scatter, const Types& declared) {
  const Value updates = scatter.operands[0];
  const Shape& table = OnlyDeclared(declared).shape;
  Require(updates.dtype() != DType::kBool, "is not defined on bool");
  Unify(updates.shape(), GatheredShape(scatter, table));
  return {{updates.dtype(), table}};
}

Arrays EvaluateScatterAdd(const Instruction& scatter, const Arrays& operands) {
  const Type& type = scatter.result().type();
  return {InWideArithmetic(type.dtype, type, [&]<typename T>(T) {
    const std::vector<T> updates = operands[0].ToVector<T>();
    std::vector<T> table(type.size());
    ForEachIndex(operands[0].shape(), [&](Dims index, int64_t position) {
      LookUp(index, scatter.attributes.axes[0], operands[1], type.shape);
      T& sum = table[PositionOf(index, type.shape)];
      sum = Combine(Op::kAdd, sum, updates[position]);
    });
    return table;
  })};
}

constexpr auto kOps = std::to_array<OpDefinition>({
    {Op::kConstant, "constant", 0, "", InferConstant, EvaluateConstant},
    {Op::kIota, "iota", 0, "axes", InferIota, EvaluateIota},
    {Op::kReshape, "reshape", 1, "", InferReshape, KeepElements},
    {Op::kReorder, "reorder", 1, "", InferReorder, KeepElements},
    {Op::kCopy, "copy", 1, "", InferCopy, KeepElements},
    {Op::kBroadcast, "broadcast", 1, "axes", InferBroadcast, EvaluateBroadcast},
    {Op::kTranspose, "transpose", 1, "axes", InferTranspose, EvaluateTranspose},
    {Op::kReverse, "reverse", 1, "axes", InferReverse, EvaluateReverse},
    {Op::kSlice, "slice", 1, "start limit strides", InferSlice, EvaluateSlice},
    {Op::kPad, "pad", 2, "low high", InferPad, EvaluatePad},
    {Op::kConcatenate, "concatenate", OpDefinition::kVariadic, "axes", InferConcatenate,
     EvaluateConcatenate},
    {Op::kGather, "gather", 2, "axes", InferGather, EvaluateGather},
    {Op::kScatterAdd, "scatter_add", 2, "axes", InferScatterAdd, EvaluateScatterAdd},
});

}  // namespace

std::span<const OpDefinition> MovementOps() { return kOps; }

}  // namespace kerf::ir
