#include "codegen/loop_target.h"

#include <ranges>
#include <string>
#include <vector>

#include "codegen/lowering.h"

namespace kerf::codegen {
namespace {

// The parameters of which each iteration reads only the element whose place it writes.
ir::Dims ReadInStep(const ir::Function& body) {
  std::vector<bool> elsewhere(body.value_count());
  for (const ir::Instruction& user : std::views::reverse(body.instructions())) {
    for (const ir::Value operand : user.operands) {
      const bool in_step = IsReduction(user.op) ||
                           (IsElementwise(user.op) && operand.rank() == user.result().rank());
      if (!in_step || elsewhere[user.result().id()]) elsewhere[operand.id()] = true;
    }
  }
  ir::Dims positions;
  for (int64_t i = 0; i < std::ssize(body.parameters()); ++i) {
    if (!elsewhere[body.parameters()[i].value.id()]) positions.push_back(i);
  }
  return positions;
}

}  // namespace

std::optional<ir::KernelOffer> LoopTarget::Offer(const ir::KernelRequest& request) {
  return ir::KernelOffer{.kernel = std::string(kLoopKernel),
                         .in_place = ReadInStep(request.body),
                         .scratch_bytes = LowerToLoops(request.body).scratch_bytes};
}

}  // namespace kerf::codegen
