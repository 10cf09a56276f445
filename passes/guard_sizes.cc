#include "passes/guard_sizes.h"

#include <algorithm>

#include "ir/rewriter.h"
#include "ir/symbols.h"
#include "passes/dead_code.h"

namespace kerf::passes {
namespace {

// By the name of the symbol that is computed last among those that they mention.
using Slacks = std::map<std::string, ir::Sizes>;

std::unique_ptr<ir::Function> WithSlacks(const ir::Function& function, Slacks& slacks) {
  const auto in_region = [&](const ir::Function& region) { return WithSlacks(region, slacks); };
  return ir::Rewrite(function, [&](const ir::Instruction& op, const std::vector<ir::Value>& in,
                                   ir::Function& target) {
    if (op.op != ir::Op::kRange)
      return Clone(op, target, in, {.regions = MapRegions(op, in_region)});
    const ir::Counting own = {slacks[op.result().size(0).symbol().value_or("")]};
    return Clone(op, target, in, {.attributes = own});
  });
}

}  // namespace

std::unique_ptr<ir::Function> GuardSizes(const ir::Function& function) {
  const ir::Sizes computed = SymbolsOf(function).computed;
  if (computed.empty()) return ir::Copy(function);
  const std::unique_ptr<ir::Function> live = RemoveDeadCode(function);
  Slacks slacks;
  for (const auto& [size, is_equation, scope] : ConditionsOf(*live)) {
    const std::vector<std::string> mentioned = size.symbols();
    const auto last = std::find_if(computed.rbegin(), computed.rend(), [&](const ir::Dim& symbol) {
      return std::ranges::count(mentioned, symbol.symbol()) > 0;
    });
    if (last == computed.rend()) continue;
    ir::Sizes& own = slacks[last->symbol().value_or("")];
    own.push_back(size);
    if (is_equation) own.push_back(size * -1);
  }
  return WithSlacks(*live, slacks);
}

}  // namespace kerf::passes
