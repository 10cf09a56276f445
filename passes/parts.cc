#include "passes/parts.h"

#include <algorithm>
#include <utility>

namespace kerf::passes {
namespace {

using ir::AxesBesides;
using ir::Dims;
using ir::Instruction;
using ir::Op;

Axes OfDot(const Instruction& dot, size_t axis) {
  const ir::Attributes& at = dot.attributes;
  if (axis < at.lhs_batch.size()) return {at.lhs_batch[axis], at.rhs_batch[axis]};
  const Dims rows = AxesBesides(dot.operands[0].rank(), ir::Join(at.lhs_batch, at.lhs_contract));
  const Dims columns = AxesBesides(dot.operands[1].rank(), ir::Join(at.rhs_batch, at.rhs_contract));
  const size_t free = axis - at.lhs_batch.size();
  if (free < rows.size()) return {rows[free], std::nullopt};
  return {std::nullopt, columns[free - rows.size()]};
}

Axes OfGather(const Instruction& gather, int64_t axis) {
  const int64_t first = gather.attributes.axes[0];
  const int64_t rank = gather.operands[1].rank();
  if (axis < first) return {axis, std::nullopt};
  if (axis < first + rank) return {std::nullopt, axis - first};
  return {axis - rank + 1, std::nullopt};
}

std::optional<Axes> OfReshape(const Instruction& reshape, int64_t axis) {
  const Shape& from = reshape.operands[0].shape();
  const Shape& to = reshape.result().shape();
  const int64_t stride = ir::RowMajorStrides(to)[axis];
  const Dims strides = ir::RowMajorStrides(from);
  for (int64_t i = 0; i < std::ssize(from); ++i) {
    if (from[i] == to[axis] && strides[i] == stride) return Axes{i};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Axes> OperandAxes(const Instruction& op, size_t result, int64_t axis) {
  const ir::Attributes& at = op.attributes;
  Axes same;
  for (const ir::Value x : op.operands) same.push_back(x.rank() > 0 ? Axis(axis) : std::nullopt);
  const auto same_if = [&](bool holds) { return holds ? std::optional(same) : std::nullopt; };
  if (IsPointwise(op.op) || op.op == Op::kCopy || op.op == Op::kCheck) return same;
  if (IsReduction(op.op) || (op.op == Op::kNormalize && result > 0))
    return Axes{AxesBesides(op.operands[0].rank(), at.axes)[axis]};
  switch (op.op) {
    case Op::kBroadcast: {
      const int64_t from = std::ranges::find(at.axes, axis) - at.axes.begin();
      const bool repeats = from == std::ssize(at.axes) || op.operands[0].shape()[from] == 1;
      return Axes{repeats ? std::nullopt : Axis(from)};
    }
    case Op::kTranspose:
      return Axes{at.axes[axis]};
    case Op::kReshape:
      return OfReshape(op, axis);
    case Op::kSlice:
    case Op::kPad:
      return same_if(op.operands[0].shape()[axis] == op.result().shape()[axis]);
    case Op::kConcatenate:
      return same_if(at.axes[0] != axis || op.operands.size() == 1);
    case Op::kIota:
    case Op::kReverse:
    case Op::kSoftmax:
    case Op::kLogSoftmax:
    case Op::kNormalize:
      return same_if(!ir::Contains(at.axes, axis));
    case Op::kDot:
      return OfDot(op, axis);
    case Op::kGather:
      return OfGather(op, axis);
    case Op::kConv:
    case Op::kConvInputGrad:
      same[1].reset();
      [[fallthrough]];
    case Op::kMaxPool:
    case Op::kMaxPoolGrad:
    case Op::kAvgPool:
    case Op::kAvgPoolGrad:
      return same_if(axis == 0);
    default:
      return std::nullopt;
  }
}

std::vector<ir::Value> AppendOnParts(ir::Function& function, Op op, std::vector<ir::Value> operands,
                                     ir::Attributes attributes,
                                     const std::vector<ir::Type>& types) {
  for (size_t axis = 0; op == Op::kSlice && axis < attributes.limit.size(); ++axis) {
    const int64_t size = operands[0].shape()[axis];
    if (types[0].shape[axis] == size) attributes.limit[axis] = size;
  }
  return function.Append(op, std::move(operands), std::move(attributes), types).results;
}

}  // namespace kerf::passes
