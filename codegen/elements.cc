#include "codegen/elements.h"

#include <fmt/format.h>

#include <algorithm>

#include "kerf/ir/error.h"

namespace kerf::codegen {

using ir::Dims;
using ir::Instruction;
using ir::Op;
using ir::Value;

int Elements::At(Value value, const Index& index, int guard) {
  if (value.producer() == nullptr) {
    return Load(ParameterBuffer(value), value.dtype(), Position(index, value.type()), guard);
  }
  const auto key = std::tuple(value.id(), index, guard);
  if (const auto known = known_.find(key); known != known_.end()) return known->second;
  return known_[key] = Compute(*value.producer(), index, guard);
}

Index Elements::InTable(const Instruction& op, const Shape& table, Index index, int guard) {
  const int64_t axis = op.attributes.axes[0];
  const auto first = index.begin() + axis;
  const auto last = first + op.operands[1].rank();
  const Affine row = LookUp(At(op.operands[1], {first, last}, guard), table[axis]);
  index.insert(index.erase(first, last), row);
  return index;
}

int Elements::ParameterBuffer(Value parameter) const {
  return static_cast<int>(body_.PositionOf(parameter));
}

int Elements::ResultBuffer(size_t result) const {
  return static_cast<int>(body_.parameters().size() + result);
}

void Elements::Write(size_t result, const Index& index, int element, int guard,
                     std::optional<Op> reduction) {
  const Affine position = Position(index, body_.results()[result].type());
  nest().stores.push_back({ResultBuffer(result), position, element, reduction, guard});
}

void Elements::WriteAll(const Index& index, int guard) {
  for (size_t i = 0; i < body_.results().size(); ++i)
    Write(i, index, At(body_.results()[i], index), guard);
}

LoopNest Elements::Finish() && {
  CollapseLoops(nest());
  return std::move(nest());
}

int Elements::Pad(const Instruction& pad, Index index, int guard) {
  const ir::Attributes& at = pad.attributes;
  int inside = guard;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    if (at.low[axis] == 0 && at.high[axis] == 0) continue;
    index[axis].constant -= at.low[axis];
    inside = Inside(index[axis], pad.operands[0].shape()[axis], inside);
  }
  return Select(inside, At(pad.operands[0], index, inside), At(pad.operands[1], {}));
}

// Where in its first operand an op that only moves data finds the element.
Index Elements::Source(const Instruction& op, Index index, int guard) {
  const ir::Attributes& at = op.attributes;
  const Shape& shape = op.operands[0].shape();
  switch (op.op) {
    case Op::kReorder:
      return index;
    case Op::kBroadcast:
      index = Pick(index, at.axes);
      for (size_t axis = 0; axis < index.size(); ++axis) {
        if (shape[axis] == 1) index[axis] = Fixed(0);
      }
      return index;
    case Op::kTranspose:
      return Pick(index, ir::InversePermutation(at.axes));
    case Op::kReverse:
      for (const int64_t axis : at.axes) index[axis] = Fixed(shape[axis] - 1) - index[axis];
      return index;
    case Op::kSlice:
      for (size_t axis = 0; axis < index.size(); ++axis) {
        index[axis] = index[axis] * at.strides[axis] + at.start[axis];
      }
      return index;
    case Op::kGather:
      return InTable(op, shape, std::move(index), guard);
    default:
      throw Error(fmt::format("{} cannot be computed inside a loop", Name(op.op)));
  }
}

int Elements::Compute(const Instruction& op, const Index& index, int guard) {
  const Value result = op.result();
  if (op.op == Op::kConstant) return Constant(*op.attributes.value);
  if (op.op == Op::kPad) return Pad(op, index, guard);
  if (op.op == Op::kIota) {
    const Dims& axes = op.attributes.axes;
    return Number(Position(Pick(index, axes), ir::Pick(result.shape(), axes)), result.dtype());
  }
  if (IsAnchor(op.op)) return anchor_rule_(op, index, guard);
  if (!IsElementwise(op.op)) return At(op.operands[0], Source(op, index, guard), guard);
  std::vector<int> operands;
  for (const Value operand : op.operands) {
    operands.push_back(operand.rank() == 0 ? At(operand, {}) : At(operand, index, guard));
  }
  return Apply(op.op, result.dtype(), std::move(operands));
}

}  // namespace kerf::codegen
