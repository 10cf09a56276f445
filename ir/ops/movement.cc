// Ops that make or move elements.
#include <algorithm>
#include <array>

#include "base/limits.h"
#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

int64_t OnlyAxis(const Instruction& instruction, int64_t rank) {
  Require(instruction.axes().size() == 1, "takes one axis");
  RequireAxes(instruction.axes(), rank);
  return instruction.axes()[0];
}

Types InferConstant(const Instruction& constant, const Types& /*declared*/) {
  const Array& value = constant.as<Literal>().value;
  Require(value.dtype() != DType::kString, "cannot hold strings, which substring makes");
  return {{value.dtype(), value.shape()}};
}

Arrays EvaluateConstant(const Instruction& constant, const Arrays& /*operands*/) {
  return {constant.as<Literal>().value};
}

Types InferIota(const Instruction& iota, const Types& declared) {
  const Type& type = OnlyDeclared(declared);
  RequireAxes(iota.axes(), type.rank());
  return {Type::Of(type.dtype, type.sizes())};
}

Arrays EvaluateIota(const Instruction& iota, const Arrays& /*operands*/) {
  const Type& type = iota.result().type();
  const Dims& axes = iota.axes();
  const Shape counted = Pick(type.shape, axes);
  std::vector<int64_t> counts;
  ForEachIndex(type.shape, [&](const Dims& index, int64_t) {
    counts.push_back(PositionOf(Pick(index, axes), counted));
  });
  return {Array(type.shape, counts).AsType(type.dtype)};
}

Types InferReshape(const Instruction& reshape, const Types& declared) {
  const Type& x = reshape.operands[0].type();
  const Sizes sizes = OnlyDeclared(declared).sizes();
  const Dim given = ProductOf(x.sizes()), needed = ProductOf(sizes);
  if (!MayBeEqual(given, needed)) {
    throw Error(
        fmt::format("{} elements do not fill the shape {}", ToString(given), ToString(sizes)));
  }
  return {Type::Of(x.dtype, sizes)};
}

IndexMap MapReshape(const Instruction& /*reshape*/, size_t /*result*/) {
  return {.keeps_positions = true};
}

Types InferReorder(const Instruction& reorder, const Types& declared) {
  const Value x = reorder.operands[0];
  const Type& stated = OnlyDeclared(declared);
  return {Type::Of(x.dtype(), Unify(x.sizes(), stated.sizes()), stated.layout)};
}

Types InferCopy(const Instruction& copy, const Types& /*declared*/) {
  return {copy.operands[0].type()};
}

Arrays KeepElements(const Instruction& instruction, const Arrays& operands) {
  return {operands[0].Reshape(instruction.result().shape())};
}

Types InferBroadcast(const Instruction& broadcast, const Types& declared) {
  const Value x = broadcast.operands[0];
  const Sizes own = x.sizes(), sizes = OnlyDeclared(declared).sizes();
  const Dims& axes = broadcast.axes();
  Require(std::ssize(axes) == x.rank(), "needs a result axis for each axis of the operand");
  RequireAscendingAxes(axes, std::ssize(sizes));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (own[axis] != 1) Unify({own[axis]}, {sizes[axes[axis]]});
  }
  return {Type::Of(x.dtype(), sizes)};
}

IndexMap MapBroadcast(const Instruction& broadcast, size_t /*result*/) {
  IndexMap map;
  map.axes.assign(broadcast.result().rank(), Accesses(1));
  for (int64_t from = 0; from < std::ssize(broadcast.axes()); ++from) {
    if (broadcast.operands[0].shape()[from] != 1)
      map.axes[broadcast.axes()[from]] = Accesses{Access{from}};
  }
  return map;
}

Arrays EvaluateBroadcast(const Instruction& broadcast, const Arrays& operands) {
  const Dims& axes = broadcast.axes();
  const Shape& shape = operands[0].shape();
  Dims source(shape.size());
  return Rearrange(broadcast, operands, [&](Dims& index) {
    for (size_t i = 0; i < axes.size(); ++i) source[i] = shape[i] == 1 ? 0 : index[axes[i]];
    index = source;
    return 0;
  });
}

Types InferTranspose(const Instruction& transpose, const Types& /*declared*/) {
  const Value x = transpose.operands[0];
  const Dims& permutation = transpose.axes();
  Require(std::ssize(permutation) == x.rank(), "needs a permutation of all {} axes", x.rank());
  RequireAxes(permutation, x.rank());
  return {Type::Of(x.dtype(), Pick(x.sizes(), permutation))};
}

IndexMap MapTranspose(const Instruction& transpose, size_t /*result*/) {
  IndexMap map;
  for (const int64_t from : transpose.axes()) map.axes.emplace_back(Accesses{Access{from}});
  return map;
}

Arrays EvaluateTranspose(const Instruction& transpose, const Arrays& operands) {
  const Dims& permutation = transpose.axes();
  Dims source(permutation.size());
  return Rearrange(transpose, operands, [&](Dims& index) {
    for (size_t i = 0; i < permutation.size(); ++i) source[permutation[i]] = index[i];
    index = source;
    return 0;
  });
}

Types InferReverse(const Instruction& reverse, const Types& /*declared*/) {
  const Value x = reverse.operands[0];
  RequireAscendingAxes(reverse.axes(), x.rank());
  return {Type::Of(x.dtype(), x.sizes())};
}

IndexMap MapReverse(const Instruction& reverse, size_t /*result*/) {
  IndexMap map = SameIndex(reverse);
  const Sizes sizes = reverse.result().sizes();
  for (const int64_t axis : reverse.axes()) {
    map.axes[axis] = Accesses{Access{.axis = axis, .stride = -1, .offset = sizes[axis] - 1}};
  }
  return map;
}

Arrays EvaluateReverse(const Instruction& reverse, const Arrays& operands) {
  return Rearrange(reverse, operands, [&](Dims& index) {
    for (const int64_t axis : reverse.axes()) {
      index[axis] = operands[0].shape()[axis] - 1 - index[axis];
    }
    return 0;
  });
}

Types InferSlice(const Instruction& slice, const Types& declared) {
  const auto& [start, strides] = slice.as<Strided>();
  const Sizes whole = slice.operands[0].sizes(), part = OnlyDeclared(declared).sizes();
  Require(
      start.size() == whole.size() && strides.size() == whole.size() && part.size() == whole.size(),
      "needs a start, a stride and a size for each axis");
  RequireWithin("strides", strides, limits::kWindowSize);
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    Require(strides[axis] > 0, "strides must be positive");
    const Dim end =
        part[axis] == 0 ? start[axis] : (part[axis] - 1) * strides[axis] + start[axis] + 1;
    Require(MayBeOffset(start[axis]) && MayBeAtMost(end, whole[axis]),
            "does not lie within axis {}", axis);
  }
  return {Type::Of(slice.operands[0].dtype(), part)};
}

IndexMap MapSlice(const Instruction& slice, size_t /*result*/) {
  const auto& [start, strides] = slice.as<Strided>();
  IndexMap map;
  for (int64_t axis = 0; axis < std::ssize(start); ++axis) {
    map.axes.emplace_back(Accesses{Access{axis, strides[axis], start[axis]}});
  }
  return map;
}

Arrays EvaluateSlice(const Instruction& slice, const Arrays& operands) {
  const auto& at = slice.as<Strided>();
  return Rearrange(slice, operands, [&](Dims& index) {
    for (size_t axis = 0; axis < index.size(); ++axis) {
      index[axis] = at.start[axis].most() + index[axis] * at.strides[axis];
    }
    return 0;
  });
}

Types InferPad(const Instruction& pad, const Types& /*declared*/) {
  const auto& at = pad.as<Padding>();
  Sizes shape = pad.operands[0].sizes();
  RequireSameDType(pad.operands[0].type(), pad.operands[1].type());
  Require(pad.operands[1].rank() == 0, "pads with a scalar");
  Require(at.low.size() == shape.size() && at.high.size() == shape.size(),
          "needs low and high padding for each axis");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Require(MayBeOffset(at.low[axis]) && MayBeOffset(at.high[axis]), "padding cannot be negative");
    shape[axis] = shape[axis] + (at.low[axis] + at.high[axis]);
  }
  return {Type::Of(pad.operands[0].dtype(), shape)};
}

IndexMap MapPad(const Instruction& pad, size_t /*result*/) {
  const Sizes& low = pad.as<Padding>().low;
  IndexMap map;
  for (int64_t axis = 0; axis < std::ssize(low); ++axis) {
    map.axes.emplace_back(Accesses{Access{.axis = axis, .offset = low[axis] * -1}, std::nullopt});
  }
  return map;
}

Arrays EvaluatePad(const Instruction& pad, const Arrays& operands) {
  return Rearrange(pad, operands, [&](Dims& index) {
    for (size_t axis = 0; axis < index.size(); ++axis) {
      index[axis] -= pad.as<Padding>().low[axis].most();
      if (index[axis] < 0 || index[axis] >= operands[0].shape()[axis]) return 1;
    }
    return 0;
  });
}

Types InferConcatenate(const Instruction& concatenate, const Types& /*declared*/) {
  const Value first = concatenate.operands[0];
  const int64_t axis = OnlyAxis(concatenate, first.rank());
  Sizes sizes = first.sizes();
  Dim total = 0;
  for (const Value part : concatenate.operands) {
    RequireSameDType(first.type(), part.type());
    sizes[axis] = Dim::Unknown();
    sizes = Unify(sizes, part.sizes());
    total = total + sizes[axis];
  }
  sizes[axis] = total;
  return {Type::Of(first.dtype(), sizes)};
}

IndexMap MapConcatenate(const Instruction& concatenate, size_t /*result*/) {
  const int64_t axis = concatenate.axes()[0];
  Accesses parts;
  for (Dim start = 0; const Value part : concatenate.operands) {
    parts.emplace_back(Access{.axis = axis, .offset = start * -1});
    start = start + part.sizes()[axis];
  }
  IndexMap map = SameIndex(concatenate);
  map.axes[axis] = parts;
  return map;
}

Arrays EvaluateConcatenate(const Instruction& concatenate, const Arrays& operands) {
  const int64_t axis = concatenate.axes()[0];
  return Rearrange(concatenate, operands, [&](Dims& index) {
    int part = 0;
    while (index[axis] >= operands[part].shape()[axis])
      index[axis] -= operands[part++].shape()[axis];
    return part;
  });
}

}  // namespace

Definitions MovementOps() {
  return {
      {.op = Op::kConstant,
       .name = "constant",
       .attributes = Literal(),
       .infer = InferConstant,
       .evaluate = EvaluateConstant},
      {.op = Op::kIota,
       .name = "iota",
       .traits = kRunsInLoop,
       .attributes = Along(),
       .infer = InferIota,
       .evaluate = EvaluateIota,
       .index_map = MapBesideAxes},
      {.op = Op::kReshape,
       .name = "reshape",
       .operands = {1},
       .infer = InferReshape,
       .evaluate = KeepElements,
       .index_map = MapReshape},
      {.op = Op::kReorder,
       .name = "reorder",
       .operands = {1},
       .traits = kView | kRunsInLoop | kOwnsLoops | kReadsAnyLayout,
       .infer = InferReorder,
       .evaluate = KeepElements,
       .index_map = MapPointwise},
      {.op = Op::kCopy,
       .name = "copy",
       .operands = {1},
       .traits = kReadsAnyLayout,
       .infer = InferCopy,
       .evaluate = KeepElements,
       .index_map = MapPointwise},
      {.op = Op::kBroadcast,
       .name = "broadcast",
       .operands = {1},
       .traits = kView | kRunsInLoop,
       .attributes = Along(),
       .infer = InferBroadcast,
       .evaluate = EvaluateBroadcast,
       .index_map = MapBroadcast},
      {.op = Op::kTranspose,
       .name = "transpose",
       .operands = {1},
       .traits = kView | kRunsInLoop,
       .attributes = Along(),
       .infer = InferTranspose,
       .evaluate = EvaluateTranspose,
       .index_map = MapTranspose},
      {.op = Op::kReverse,
       .name = "reverse",
       .operands = {1},
       .traits = kView | kRunsInLoop | kCommutesWithTranspose,
       .attributes = Along(),
       .infer = InferReverse,
       .evaluate = EvaluateReverse,
       .index_map = MapReverse},
      {.op = Op::kSlice,
       .name = "slice",
       .operands = {1},
       .traits = kView | kRunsInLoop | kCommutesWithTranspose,
       .attributes = Strided(),
       .infer = InferSlice,
       .evaluate = EvaluateSlice,
       .index_map = MapSlice},
      {.op = Op::kPad,
       .name = "pad",
       .operands = {2},
       .traits = kRunsInLoop | kCommutesWithTranspose,
       .attributes = Padding(),
       .infer = InferPad,
       .evaluate = EvaluatePad,
       .index_map = MapPad},
      {.op = Op::kConcatenate,
       .name = "concatenate",
       .operands = {1, Count::kAny},
       .traits = kRunsInLoop | kOwnsLoops | kCommutesWithTranspose,
       .attributes = Along(),
       .infer = InferConcatenate,
       .evaluate = EvaluateConcatenate,
       .index_map = MapConcatenate},
  };
}

}  // namespace kerf::ir
