#include "codegen/kernel_body.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "codegen/contraction.h"
#include "ir/index_map.h"
#include "ir/winograd.h"

namespace kerf::codegen {

using ir::Instruction;
using ir::Op;
using ir::Value;

const Instruction& AnchorOf(const ir::Function& body) {
  return *std::ranges::find_if(body.instructions(), ir::IsAnchor, &Instruction::op);
}

const Instruction* FusedPool(const ir::Function& body) {
  const auto pool = std::ranges::find_if(body.instructions(), ir::IsPool, &Instruction::op);
  return pool == body.instructions().end() || &*pool == &AnchorOf(body) ? nullptr : &*pool;
}

bool FitsInTile(const Instruction& pool, const Instruction& anchor, const ir::CostModel& costs) {
  const auto& at = pool.as<ir::Window>();
  const auto is_zero = [](const ir::Dim& size) { return size == 0; };
  if (at.size != at.strides || !std::ranges::all_of(ir::Join(at.low, at.high), is_zero))
    return false;
  if (anchor.op == Op::kWinogradConv) {
    const int64_t side = ir::Winograd(anchor).outputs;
    return side % at.size[0] == 0 && side % at.size[1] == 0;
  }
  return anchor.op == Op::kConv && !Contraction(anchor).channelwise &&
         ElementCount(at.size) <= costs.largest_fused_window;
}

ir::Dims ReadAtSameIndex(const ir::Function& body) {
  std::vector<bool> elsewhere(body.value_count());
  for (const Instruction& user : std::views::reverse(body.instructions())) {
    for (bool is_first = true; const Value operand : user.operands) {
      const bool is_updated =
          std::exchange(is_first, false) && Has(user.op, ir::kUpdatesFirstOperand);
      const bool at_same_index = is_updated || IsReduction(user.op) ||
                                 (IsPointwise(user.op) && operand.rank() == user.result().rank());
      if (!at_same_index || elsewhere[user.result().id()]) elsewhere[operand.id()] = true;
    }
  }
  ir::Dims positions;
  for (int64_t i = 0; i < std::ssize(body.parameters()); ++i) {
    if (!elsewhere[body.parameters()[i].value.id()]) positions.push_back(i);
  }
  return positions;
}

bool RunsThroughMemory(Value x, int64_t axis) {
  const Instruction* move = x.producer();
  if (move == nullptr) return ir::StridesOf(x.sizes())[axis] == 1;
  if (IsPointwise(move->op)) {
    return std::ranges::all_of(move->operands, [&](Value each) {
      return each.rank() == 0 || each.ProducedBy(Op::kBroadcast) || RunsThroughMemory(each, axis);
    });
  }
  const std::optional<ir::Access> access = IndexMapOf(*move).axes[axis]->front();
  return access && access->stride == 1 && RunsThroughMemory(move->operands[0], access->axis);
}

bool ComputesOperand(const Instruction& anchor) {
  const Instruction* last = anchor.operands[0].producer();
  return last != nullptr && IsPointwise(last->op);
}

}  // namespace kerf::codegen
