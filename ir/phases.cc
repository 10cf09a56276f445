#include "ir/phases.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/buffer.h"

namespace kerf::ir {
namespace {

constexpr std::string_view kMark = "/gradient(";

bool IsBackward(const Instruction& op) { return !ScopeParts(op.scope).differentiated.empty(); }

// `given` says which parameters come from a gradient. Returns the same of the results.
std::vector<bool> AddPhases(const Function& function, const std::vector<bool>& given,
                            std::vector<Phase>& phases) {
  std::vector<bool> from_gradient(function.value_count());
  const auto of = [&](const std::vector<Value>& values) {
    std::vector<bool> marks;
    for (const Value x : values) marks.push_back(from_gradient[x.id()]);
    return marks;
  };
  for (size_t i = 0; i < given.size(); ++i)
    from_gradient[function.parameters()[i].value.id()] = given[i];
  for (const Instruction& op : function.instructions()) {
    const std::vector<bool> operands = of(op.operands);
    Phase phase = std::ranges::count(operands, true) > 0 ? Phase::kUpdate : Phase::kForward;
    if (IsBackward(op) ||
        (phase == Phase::kForward && op.op == Op::kFusion && AnyWithin(op, IsBackward)))
      phase = Phase::kBackward;
    if (IsLaunch(op)) phases.push_back(phase);
    std::vector<bool> results(op.results.size(), phase != Phase::kForward);
    for (size_t i = 0; IsControlFlow(op.op) && i < op.regions.size(); ++i)
      results = AddPhases(*op.regions[i], operands, phases);
    for (size_t i = 0; i < results.size(); ++i) from_gradient[op.results[i].id()] = results[i];
  }
  return of(function.results());
}

}  // namespace

std::string GradientScope(const Instruction& differentiated) {
  if (differentiated.scope.empty()) return "";
  return fmt::format("{}{}{})", ScopeParts(differentiated.scope).layer, kMark,
                     Name(differentiated.op));
}

ScopeParts::ScopeParts(std::string_view scope) : layer(scope.substr(0, scope.find(kMark))) {
  if (layer.size() == scope.size()) return;
  scope.remove_prefix(layer.size() + kMark.size());
  differentiated = scope.substr(0, scope.find(')'));
}

std::string_view Name(Phase phase) {
  return phase == Phase::kForward ? "forward" : (phase == Phase::kBackward ? "backward" : "update");
}

std::vector<Phase> PhasesOf(const Function& planned) {
  std::vector<Phase> phases;
  AddPhases(planned, {}, phases);
  return phases;
}

}  // namespace kerf::ir
