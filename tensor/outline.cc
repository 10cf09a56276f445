#include "tensor/outline.h"

#include <fmt/format.h>

#include <unordered_set>

#include "tensor/trace.h"

namespace kerf::tensor {
namespace {

std::vector<Outline::Op> OpsOf(const ir::Function& function) {
  std::vector<Outline::Op> ops;
  std::vector<std::string> sources(function.value_count());
  std::unordered_set<std::string> taken;
  std::unordered_map<std::string, int> counts;
  const auto add = [&](const std::string& wanted, std::string_view kind,
                       const std::vector<ir::Value>& operands,
                       const std::vector<ir::Value>& results) {
    Outline::Op& op = ops.emplace_back(Outline::Op{.kind = std::string(kind)});
    do {
      const int number = counts[wanted]++;
      op.path = number == 0 ? wanted : fmt::format("{}_{}", wanted, number);
    } while (!taken.insert(op.path).second);
    for (const ir::Value operand : operands) op.inputs.push_back(sources[operand.id()]);
    for (const ir::Value result : results) {
      sources[result.id()] =
          op.shapes.empty() ? op.path : fmt::format("{}:{}", op.path, op.shapes.size());
      op.shapes.push_back(result.shape());
    }
  };
  for (const ir::Parameter& parameter : function.parameters()) {
    add(parameter.name, parameter.is_variable ? "variable" : "input", {}, {parameter.value});
  }
  for (const ir::Instruction& instruction : function.instructions()) {
    const std::string_view kind = ir::Name(instruction.op);
    add(fmt::format("{}{}{}", instruction.scope, instruction.scope.empty() ? "" : "/", kind), kind,
        instruction.operands, instruction.results);
  }
  return ops;
}

}  // namespace

Outline TraceOutline(const TensorFunction& function, const TensorSpecs& inputs) {
  Trace trace;
  function(inputs.Map([&](const TensorSpec& spec) { return trace.AddInput(spec, "input"); }));
  Outline outline = {OpsOf(trace.function())};
  for (const auto& [variable, value] : trace.RollBack({})) outline.assigned.push_back(variable);
  return outline;
}

}  // namespace kerf::tensor
