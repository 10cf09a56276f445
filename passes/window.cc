#include "passes/window.h"

#include "passes/parts.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;

// Of a convolution or of pooling, along the first spatial axis.
std::optional<OperandWindows> OfSliding(const Instruction& op, const Window& result) {
  const ir::Attributes& at = op.attributes;
  // No value that could stand in for padding is left out of an average's count.
  if (op.op == Op::kAvgPool && at.low[0] + at.high[0] > 0) return std::nullopt;
  const int64_t stride = at.strides[0];
  const int64_t span =
      IsPool(op.op) ? at.window[0] : (op.operands[1].shape()[0] - 1) * at.dilations[0] + 1;
  OperandWindows windows(op.operands.size());
  windows[0] = {1, result.step * stride, result.offset * stride - at.low[0],
                (result.span - 1) * stride + span};
  return windows;
}

}  // namespace

std::optional<OperandWindows> WindowsOf(const Instruction& op, const Window& result) {
  if ((op.op == Op::kConv || IsPool(op.op)) && result.axis == 1) return OfSliding(op, result);
  const std::optional<Axes> axes = OperandAxes(op, 0, result.axis);
  // Parts of the weights would be packed anew in each call.
  if (!axes || (op.op == Op::kDot && !axes->front())) return std::nullopt;
  OperandWindows windows;
  for (const Axis axis : *axes) {
    windows.emplace_back();
    if (axis) windows.back() = {*axis, result.step, result.offset, result.span};
  }
  return windows;
}

}  // namespace kerf::passes
