#include "passes/window.h"

#include <algorithm>

namespace kerf::passes {
namespace {

using ir::Dims;
using ir::Instruction;
using ir::Op;

Window Along(int64_t axis, Window window) {
  window.axis = axis;
  return window;
}

std::optional<OperandWindows> OfDot(const Instruction& dot, const Window& result) {
  const ir::Attributes& at = dot.attributes;
  const int64_t axis = result.axis;
  if (axis < std::ssize(at.lhs_batch)) {
    return {{Along(at.lhs_batch[axis], result), Along(at.rhs_batch[axis], result)}};
  }
  const Dims rows =
      ir::AxesBesides(dot.operands[0].rank(), ir::Join(at.lhs_batch, at.lhs_contract));
  const size_t row = axis - at.lhs_batch.size();
  if (row >= rows.size()) return std::nullopt;
  return {{Along(rows[row], result), std::nullopt}};
}

// Of a convolution or of pooling: along the batch, or along the first spatial axis.
std::optional<OperandWindows> OfSliding(const Instruction& op, const Window& result) {
  const ir::Attributes& at = op.attributes;
  OperandWindows windows(op.operands.size());
  windows[0] = result;
  if (result.axis == 0) return windows;
  // No value that could stand in for padding is left out of an average's count.
  if (result.axis > 1 || (op.op == Op::kAvgPool && at.low[0] + at.high[0] > 0)) return std::nullopt;
  const int64_t stride = at.strides[0];
  const int64_t span =
      IsPool(op.op) ? at.window[0] : (op.operands[1].shape()[0] - 1) * at.dilations[0] + 1;
  windows[0] = {1, result.step * stride, result.offset * stride - at.low[0],
                (result.span - 1) * stride + span};
  return windows;
}

}  // namespace

std::optional<OperandWindows> WindowsOf(const Instruction& op, const Window& result) {
  const ir::Attributes& at = op.attributes;
  const int64_t axis = result.axis;
  OperandWindows same;
  for (const ir::Value operand : op.operands) {
    same.push_back(operand.rank() > 0 ? std::optional(result) : std::nullopt);
  }
  const auto same_if = [&](bool holds) { return holds ? std::optional(same) : std::nullopt; };
  if (IsPointwise(op.op)) return same;
  if (IsReduction(op.op)) {
    return {{Along(ir::AxesBesides(op.operands[0].rank(), at.axes)[axis], result)}};
  }
  switch (op.op) {
    case Op::kBroadcast: {
      const int64_t from = std::ranges::find(at.axes, axis) - at.axes.begin();
      if (from == std::ssize(at.axes) || op.operands[0].shape()[from] == 1)
        return OperandWindows(1);
      return {{Along(from, result)}};
    }
    case Op::kTranspose:
      return {{Along(at.axes[axis], result)}};
    case Op::kReshape: {
      const Shape& from = op.operands[0].shape();
      return same_if(std::ranges::mismatch(from, op.result().shape()).in1 - from.begin() > axis);
    }
    case Op::kPad:
      return same_if(at.low[axis] + at.high[axis] == 0);
    case Op::kConcatenate:
    case Op::kSoftmax:
    case Op::kLogSoftmax:
    case Op::kNormalize:
      return same_if(!ir::Contains(at.axes, axis));
    case Op::kDot:
      return OfDot(op, result);
    case Op::kConv:
    case Op::kMaxPool:
    case Op::kAvgPool:
      return OfSliding(op, result);
    default:
      return std::nullopt;
  }
}

}  // namespace kerf::passes
