#include "passes/invariance.h"

#include <algorithm>

#include "ir/rewriter.h"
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
    // A string holds an address, which would mean nothing among prepared weights.
    const bool gives_strings =
        std::ranges::count(instruction.results, DType::kString, &ir::Value::dtype) > 0;
    for (const ir::Value result : instruction.results)
      invariant[result.id()] = holds && !gives_strings;
  }
  return invariant;
}

std::unique_ptr<ir::Function> MarkWeights(const ir::Function& function) {
  const std::vector<bool> invariant = InvariantValues(function);
  return ir::Rewrite(function, [&](const ir::Instruction& op, const std::vector<ir::Value>& in,
                                   ir::Function& target) {
    if (!IsControlFlow(op.op)) return std::vector<ir::Value>();
    const auto mark = [&](const ir::Function& region) {
      std::vector<ir::Parameter> parameters = region.parameters();
      for (size_t i = 0; op.op == ir::Op::kIf && i < parameters.size(); ++i)
        parameters[i].is_variable = invariant[op.operands[i].id()];
      ir::Rewriter rewriter(region, parameters);
      for (const ir::Instruction& inner : region.instructions()) rewriter.Keep(inner);
      return MarkWeights(*rewriter.Finish());
    };
    return Clone(op, target, in, {.regions = MapRegions(op, mark)});
  });
}

}  // namespace kerf::passes
