#include "codegen/elements.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ir/index_map.h"
#include "kerf/base/error.h"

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

Index Elements::InTable(const Instruction& op, Index index, int guard) {
  const auto [axis, batch] = op.as<ir::Indexing>();
  const auto first = index.begin() + axis, last = first + (op.operands.back().rank() - batch);
  const Index pick = Join(Index(index.begin(), index.begin() + batch), Index(first, last));
  Index rows;
  for (const Value indices : std::span(op.operands).subspan(op.op == Op::kGather ? 1 : 2)) {
    rows.push_back(LookUp(At(indices, pick, guard), op.operands[0].size(axis + std::ssize(rows))));
  }
  index.insert(index.erase(first, last), rows.begin(), rows.end());
  return index;
}

Index Elements::InWhole(const Instruction& op, const ir::Sizes& part, Index index) {
  auto start = op.operands.end() - std::ssize(op.axes());
  for (const int64_t axis : op.axes()) {
    index[axis] =
        index[axis] + LookUp(At(*start++, {}), op.operands[0].size(axis) - part[axis] + 1);
  }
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

void Elements::WriteAll(const Index& index, int guard, int exists) {
  for (size_t i = 0; i < body_.results().size(); ++i)
    Write(i, index, At(body_.results()[i], index, exists), guard);
}

LoopNest Elements::Finish() && {
  CollapseLoops(nest());
  return std::move(nest());
}

int Elements::Pad(const Instruction& pad, Index index, int guard) {
  const auto& at = pad.as<ir::Padding>();
  int inside = guard;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    if (at.low[axis] == 0 && at.high[axis] == 0) continue;
    index[axis] = index[axis] - Size(at.low[axis]);
    inside = Inside(index[axis], pad.operands[0].sizes()[axis], inside);
  }
  return Select(inside, At(pad.operands[0], index, inside), At(pad.operands[1], {}));
}

// Where in its first operand an op that only moves data finds the element.
Index Elements::Source(const Instruction& op, const Index& index, int guard) {
  if (op.op == Op::kGather) return InTable(op, index, guard);
  if (op.op == Op::kDynamicSlice) return InWhole(op, op.result().sizes(), index);
  if (!Has(op.op, ir::kView))
    throw Error(fmt::format("{} cannot be computed inside a loop", Name(op.op)));
  Index source(op.operands[0].rank(), Fixed(0));
  for (size_t axis = 0; const std::optional<ir::Accesses>& accesses : IndexMapOf(op).axes) {
    if (const std::optional<ir::Access>& access = accesses->front()) {
      source[access->axis] = index[axis] * access->stride.most() + Size(access->offset);
    }
    ++axis;
  }
  return source;
}

// convert(round(x) + zero) to a uint8, in half the float instructions. Adding a large number
// leaves the rounded one in the low bits, and floats that are positive compare as their bits do.
std::optional<int> Elements::RoundedToByte(const Instruction& op, const Index& index, int guard) {
  constexpr double kShifter = 0x1.8p23, kShifterBits = 0x4b400000;
  constexpr DType kReal = DType::kFloat32, kWhole = DType::kInt32;
  if (op.op != Op::kConvert || op.result().dtype() != DType::kUInt8 ||
      op.operands[0].dtype() != kReal)
    return std::nullopt;
  const Instruction* sum = op.operands[0].ProducedBy(Op::kAdd);
  const Instruction* round =
      (sum != nullptr ? sum->operands[0] : op.operands[0]).ProducedBy(Op::kRound);
  const double zero = sum != nullptr ? ConstantValue(sum->operands[1]).value_or(-1) : 0;
  if (round == nullptr || round->result().rank() != op.result().rank() || zero < 0 ||
      zero > UINT8_MAX || zero != std::floor(zero))
    return std::nullopt;
  const int x = At(round->operands[0], index, guard), least = Constant(-zero, kReal);
  const int above = Select(Apply(Op::kLess, DType::kBool, {least, x}), x, least);  // A NaN is not.
  const int bits =
      Apply(Op::kBitcast, kWhole, {Apply(Op::kAdd, kReal, {above, Constant(kShifter, kReal)})});
  const int bounded =
      Apply(Op::kMin, kWhole, {bits, Constant(kShifterBits + UINT8_MAX - zero, kWhole)});
  return Apply(Op::kConvert, DType::kUInt8,
               {Apply(Op::kAdd, kWhole, {bounded, Constant(zero, kWhole)})});
}

int Elements::Compute(const Instruction& op, const Index& index, int guard) {
  const Value result = op.result();
  if (op.op == Op::kConstant) return Constant(op.as<ir::Literal>().value);
  if (op.op == Op::kSize) return Number(Size(op.as<ir::Measure>().size), result.dtype());
  if (op.op == Op::kPad) return Pad(op, index, guard);
  if (op.op == Op::kIota) {
    const Dims& axes = op.axes();
    return Number(Position(Pick(index, axes), ir::Pick(result.sizes(), axes)), result.dtype());
  }
  if (IsAnchor(op.op)) return anchor_rule_(op, index, guard);
  if (!IsElementwise(op.op)) return At(op.operands[0], Source(op, index, guard), guard);
  if (const std::optional<int> code = RoundedToByte(op, index, guard)) return *code;
  std::vector<int> operands;
  for (const Value operand : op.operands) {
    operands.push_back(operand.rank() == 0 ? At(operand, {}) : At(operand, index, guard));
  }
  return Apply(op.op, result.dtype(), std::move(operands));
}

}  // namespace kerf::codegen
