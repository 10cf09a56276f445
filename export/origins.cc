#include "export/origins.h"

#include <fmt/format.h>

#include <utility>

#include "ir/text.h"
#include "passes/common_subexpressions.h"

namespace kerf::aot {

int Origins::Of(const runtime::Storage& variable) {
  return Number(fmt::format("{}", fmt::ptr(&variable)));
}

std::vector<int> Origins::OfResults(const ir::Function& function,
                                    const std::vector<int>& parameters) {
  std::vector<int> numbers = OfValues(function, parameters);
  for (size_t i = 0; i < numbers.size(); ++i)
    numbers[i] =
        Number(fmt::format("{} as {}", numbers[i], ToString(function.results()[i].type())));
  return numbers;
}

std::vector<int> Origins::OfValues(const ir::Function& function,
                                   const std::vector<int>& parameters) {
  std::vector<int> by_id(function.value_count());
  const auto of = [&](const std::vector<ir::Value>& values) {
    std::vector<int> numbers;
    for (const ir::Value x : values) numbers.push_back(by_id[x.id()]);
    return numbers;
  };
  for (size_t i = 0; i < parameters.size(); ++i)
    by_id[function.parameters()[i].value.id()] = parameters[i];
  for (const ir::Instruction& op : function.instructions()) {
    std::vector<int> results = of(op.operands);
    if (op.op == ir::Op::kFusion) {
      results = OfValues(op.body(), results);
    } else if (op.op != ir::Op::kCopy && op.op != ir::Op::kReorder) {
      std::string description = passes::FingerprintOf(op, std::exchange(results, {}));
      for (const auto& region : op.regions) description += ir::Print(*region, {.names = false});
      for (size_t i = 0; i < op.results.size(); ++i)
        results.push_back(Number(fmt::format("{} {}", i, description)));
    }
    for (size_t i = 0; i < op.results.size(); ++i) by_id[op.results[i].id()] = results[i];
  }
  return of(function.results());
}

int Origins::Number(std::string description) {
  return numbers_.emplace(std::move(description), static_cast<int>(numbers_.size())).first->second;
}

}  // namespace kerf::aot
