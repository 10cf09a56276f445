#include "passes/footprint.h"

#include "ir/index_map.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;

// A tile of its operand is cut to size, so the op only has to lose its padding.
std::optional<OperandFootprints> OfSliding(const Instruction& op, const Footprint& result) {
  const auto& window = op.as<ir::Window>();
  if (op.operands[0].shape()[result.axis] == kNone) return std::nullopt;
  const bool pads = window.low[result.axis - 1] + window.high[result.axis - 1] != 0;
  // No value that could stand in for padding is left out of an average's count.
  if (op.op == Op::kAvgPool && pads) return std::nullopt;

  const auto [axis, stride, offset, span] = *IndexMapOf(op).axes[result.axis]->front();
  OperandFootprints footprints(op.operands.size());
  footprints[0] = {axis, result.stride * stride.most(),
                   result.offset * stride.most() + offset.most(),
                   (result.span - 1) * stride.most() + span.most()};
  return footprints;
}

// The same goes for padding that is spelled out, as it is for codes that have a zero point.
OperandFootprints OfPadding(const Instruction& pad, Footprint result) {
  result.offset -= pad.as<ir::Padding>().low[result.axis].most();
  return {result, std::nullopt};
}

}  // namespace

bool SlidesAlong(const Instruction& op, int64_t axis) {
  return (op.op == Op::kConv || IsPool(op.op)) && axis > 0 && axis < op.result().rank() - 1;
}

bool PadsAlong(const Instruction& op, int64_t axis) {
  return op.op == Op::kPad && !op.operands[0].type().is_symbolic() &&
         !op.result().type().is_symbolic() &&
         op.result().shape()[axis] != op.operands[0].shape()[axis];
}

std::optional<OperandFootprints> FootprintsOf(const Instruction& op, const Footprint& result) {
  const int64_t size = op.result().shape()[result.axis];
  if (size == kNone) return std::nullopt;
  if (SlidesAlong(op, result.axis)) return OfSliding(op, result);
  if (PadsAlong(op, result.axis)) return OfPadding(op, result);
  const std::optional<ir::Splits> splits = OperandSplits(op, 0, {result.axis}, size);
  // Parts of the weights would be packed anew in each call.
  if (!splits || (IsAnchor(op.op) && !splits->front())) return std::nullopt;
  OperandFootprints footprints;
  for (const std::optional<ir::Split>& split : *splits) {
    if (split && op.operands[footprints.size()].shape()[split->axis] != size) return std::nullopt;
    footprints.emplace_back();
    if (split) footprints.back() = {split->axis, result.stride, result.offset, result.span};
  }
  return footprints;
}

}  // namespace kerf::passes
