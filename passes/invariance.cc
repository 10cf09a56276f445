#include "passes/invariance.h"

#include <algorithm>

#include "ir/symbols.h"

namespace kerf::passes {

bool CallsHost(const ir::Instruction& instruction) {
  return AnyWithin(instruction, [](const auto& op) { return op.op == ir::Op::kHostCall; });
}

std::vector<bool> InvariantValues(const ir::Function& function,
                                  bool (*stays)(const ir::Instruction&)) {
  std::vector<bool> invariant(function.value_count());
  for (const ir::Parameter& parameter : function.parameters()) {
    invariant[parameter.value.id()] =
        parameter.is_variable && !parameter.value.type().is_symbolic();
  }
  for (const ir::Update& update : function.updates()) invariant[update.variable.id()] = false;
  for (const ir::Instruction& instruction : function.instructions()) {
    const bool holds =
        !stays(instruction) && !(function.has_symbols() && HasSymbols(instruction)) &&
        std::ranges::all_of(instruction.operands, [&](ir::Value x) { return invariant[x.id()]; });
    for (const ir::Value result : instruction.results) invariant[result.id()] = holds;
  }
  return invariant;
}

}  // namespace kerf::passes
