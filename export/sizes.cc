#include "export/sizes.h"

#include <algorithm>

#include "ir/buffer.h"
#include "runtime/executable.h"

namespace kerf::aot {

// A program checks a size that it computes by itself.
std::vector<ir::Condition> ConditionsOn(const ExportedStep& step) {
  const ir::Symbols symbols = SymbolsOf(*step.function);
  const ir::Bindings computed = ir::Symbols{symbols.computed}.Bind(
      Shape(symbols.computed.size()).data(), symbols.computed.size());
  std::vector<ir::Condition> conditions;
  for (const ir::Condition& condition : ir::Join(step.conditions, ConditionsOf(*step.function))) {
    const auto is_same = [&](const ir::Condition& other) {
      return other.size == condition.size && other.is_equation == condition.is_equation;
    };
    if (condition.size.Substitute(computed) == condition.size &&
        std::ranges::none_of(conditions, is_same))
      conditions.push_back(condition);
  }
  return conditions;
}

SizeFormulas FormulasFor(const ExportedCall& call, const ExportedStep& step,
                         const ir::Function& planned) {
  ir::Sizes values = {ArenaBytes(planned)};
  for (const ir::Condition& condition : ConditionsOn(step)) {
    values.push_back(condition.size);
    if (condition.is_equation) values.push_back(0 - condition.size);
  }
  const int64_t slack_count = std::ssize(values) - 1;
  const std::vector<ir::Type> outputs = ir::TypesOf(planned.results());
  for (const ir::Type& array : ir::Join(runtime::SignatureOf(*step.function).inputs, outputs))
    values.push_back(FloorDivide(array.exact_bytes(), call.has_free_batch ? step.batch : 1));
  for (const ir::Type& output : outputs) values = ir::Join(std::move(values), output.sizes());
  return {values, slack_count};
}

}  // namespace kerf::aot
