#include "passes/dead_code.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "ir/rewriter.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> RemoveDeadCode(const ir::Function& function) {
  std::vector<bool> live(function.value_count());
  const auto is_live = [&](const ir::Instruction& instruction) {
    return std::ranges::any_of(instruction.results, [&](ir::Value v) { return live[v.id()]; });
  };
  for (const ir::Value result : function.results()) live[result.id()] = true;
  for (const ir::Update& update : function.updates()) live[update.value.id()] = true;
  for (const ir::Instruction& instruction : std::views::reverse(function.instructions())) {
    if (!is_live(instruction)) continue;
    for (const ir::Value operand : instruction.operands) live[operand.id()] = true;
  }

  ir::Rewriter rewriter(function);
  for (const ir::Instruction& instruction : function.instructions()) {
    if (is_live(instruction)) rewriter.Keep(instruction);
  }
  return rewriter.Finish();
}

}  // namespace kerf::passes
