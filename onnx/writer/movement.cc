// Ops that make, move and pick elements.
#include <algorithm>

#include "onnx/writer/translator.h"

namespace kerf::onnx {
namespace {

using ir::Dims, ir::Instruction, ir::Op, ir::Value;

Helds Same(Translator& to, const Instruction& op) { return {to.Find(op.operands[0])}; }

Helds Reshape(Translator& to, const Instruction& op) {
  return {{to.In(op.operands[0], ir::AxesBesides(op.operands[0].rank()), op.result().sizes())}};
}

Helds Transpose(Translator& to, const Instruction& op) {
  const Held x = to.Find(op.operands[0]);
  return {{x.name, ir::Pick(ir::InversePermutation(op.axes()), x.order)}};
}

Helds Broadcast(Translator& to, const Instruction& op) {
  const Value y = op.result();
  if (y.rank() == 0) return Same(to, op);
  return {{to.graph.Add("Expand",
                        {to.Compact(y, ir::AxesBesides(y.rank())), to.graph.SizeList(y.sizes())})}};
}

Helds Reverse(Translator& to, const Instruction& op) {
  const Held x = to.Find(op.operands[0]);
  const auto each = [&](int64_t number) { return to.graph.List(Shape(op.axes().size(), number)); };
  const Name axes = to.graph.List(ir::Pick(ir::InversePermutation(x.order), op.axes()));
  return {{to.graph.Add("Slice", {x.name, each(-1), each(INT64_MIN), axes, each(-1)}), x.order}};
}

Helds Slice(Translator& to, const Instruction& op) {
  const Held x = to.Find(op.operands[0]);
  const auto& [start, strides] = op.as<ir::Strided>();
  ir::Sizes starts, ends;
  Dims axes, steps;
  for (const int64_t axis : x.order) {
    if (start[axis] == 0 && strides[axis] == 1 &&
        op.result().size(axis) == op.operands[0].size(axis))
      continue;
    starts.push_back(start[axis]);
    ends.push_back(start[axis] + op.result().size(axis) * strides[axis]);
    axes.push_back(x.AxisOf(axis));
    steps.push_back(strides[axis]);
  }
  if (axes.empty()) return {x};
  GraphBuilder& graph = to.graph;
  return {{graph.Add("Slice", {x.name, graph.SizeList(starts), graph.SizeList(ends),
                               graph.List(axes), graph.List(steps)}),
           x.order}};
}

Helds Pad(Translator& to, const Instruction& op) {
  const Held x = to.Find(op.operands[0]);
  const auto& [low, high] = op.as<ir::Padding>();
  const Name widths = to.graph.SizeList(ir::Join(ir::Pick(low, x.order), ir::Pick(high, x.order)));
  return {{to.graph.Add("Pad", {x.name, widths, to.Plain(op.operands[1])}), x.order}};
}

Helds Concatenate(Translator& to, const Instruction& op) {
  Held y = {"", to.OrderFor(op.operands, op.result().rank())};
  Names parts;
  for (const Value part : op.operands) parts.push_back(to.In(part, y.order));
  y.name = to.graph.Add("Concat", parts, {{"axis", y.AxisOf(op.axes()[0])}});
  return {y};
}

// Lowering has left none but of one axis.
Helds Iota(Translator& to, const Instruction& op) {
  return {{to.graph.Cast(to.graph.Range(op.result().size(0)), op.result().dtype())}};
}

Helds Size(Translator& to, const Instruction& op) {
  return {{to.graph.Scalar(op.as<ir::Measure>().size)}};
}

Helds Range(Translator& to, const Instruction& op) {
  const Name numbers =
      to.graph.Add("Range", {to.graph.Scalar(0), to.Plain(op.operands[0]), to.graph.Scalar(1)});
  to.graph.Define(op.result().size(0), to.graph.Add("Shape", {numbers}));
  return {{to.graph.Cast(numbers, DType::kInt32)}};
}

Helds Draw(Translator& to, const Instruction& op) {
  const Name like = to.graph.Add("ConstantOfShape", {to.graph.SizeList(op.result().sizes())});
  return {{to.graph.Cast(to.graph.Add("RandomUniformLike", {like}), op.result().dtype())}};
}

// In ONNX the indexed axes come right after the batch's, in the table and in what is picked.
struct Picking {
  Picking(Translator& to, const Instruction& op, size_t first_index) {
    const auto [axis, batch] = op.as<ir::Indexing>();
    const int64_t count = std::ssize(op.operands) - static_cast<int64_t>(first_index),
                  rank = op.operands[0].rank(), picks = op.operands.back().rank() - batch;
    const auto order = [&](int64_t moved, int64_t all) {
      const Dims first = ir::Join(ir::AxesBesides(batch), ir::AxesBetween(axis, axis + moved));
      return ir::Join(first, ir::AxesBesides(all, first));
    };
    table = order(count, rank);
    picked = order(picks, rank - count + picks);
    Names columns;
    for (const Value index : std::span(op.operands).subspan(first_index))
      columns.push_back(to.graph.Add(
          "Unsqueeze", {to.graph.Cast(to.Plain(index), DType::kInt64), to.graph.List({-1})}));
    indices = count == 1 ? columns[0] : to.graph.Add("Concat", columns, {{"axis", int64_t{-1}}});
  }

  Dims table, picked;
  Name indices;
};

Helds Gather(Translator& to, const Instruction& op) {
  const auto [axis, batch] = op.as<ir::Indexing>();
  if (batch == 0 && op.operands.size() == 2) {
    const Value table = op.operands[0], index = op.operands[1];
    const Held x =
        index.rank() == 1 ? to.Find(table) : Held{to.Plain(table), ir::AxesBesides(table.rank())};
    return {{to.graph.Add("Gather", {x.name, to.Plain(index)}, {{"axis", x.AxisOf(axis)}}),
             index.rank() == 1 ? x.order : Dims()}};
  }
  const Picking at(to, op, 1);
  return {{to.graph.Add("GatherND", {to.In(op.operands[0], at.table), at.indices},
                        {{"batch_dims", batch}}),
           at.picked}};
}

// Lowering has left none with batch axes.
Helds Scatter(Translator& to, const Instruction& op) {
  const Picking at(to, op, 2);
  const std::string reduction =
      op.op == Op::kScatterSet ? "none" : std::string(ir::Name(op.op).substr(std::size("scatter")));
  return {
      {to.graph.Add("ScatterND",
                    {to.In(op.operands[0], at.table), at.indices, to.In(op.operands[1], at.picked)},
                    {{"reduction", reduction}}),
       at.table}};
}

Helds Argsort(Translator& to, const Instruction& op) {
  const Name count = to.graph.SizeList({op.result().sizes().back()});
  const Names top = to.graph.Add(2, "TopK", {to.Plain(op.operands[0]), count},
                                 {{"largest", int64_t{op.as<ir::Ordering>().descending}}});
  return {{to.graph.Cast(top[1], DType::kInt32)}};
}

constexpr Rule kRules[] = {
    {Op::kCopy, Same},
    {Op::kCheck, Same},
    {Op::kReshape, Reshape},
    {Op::kTranspose, Transpose},
    {Op::kBroadcast, Broadcast},
    {Op::kReverse, Reverse},
    {Op::kSlice, Slice},
    {Op::kPad, Pad},
    {Op::kConcatenate, Concatenate},
    {Op::kIota, Iota},
    {Op::kSize, Size},
    {Op::kRange, Range},
    {Op::kRandomUniform, Draw},
    {Op::kGather, Gather},
    {Op::kScatterSet, Scatter},
    {Op::kScatterAdd, Scatter},
    {Op::kScatterMul, Scatter},
    {Op::kScatterMax, Scatter},
    {Op::kScatterMin, Scatter},
    {Op::kArgsort, Argsort},
};

}  // namespace

std::span<const Rule> MovementRules() { return kRules; }

}  // namespace kerf::onnx
