#include "tests/runtime/shrink.h"

#include <algorithm>
#include <optional>

#include "ir/interpreter.h"
#include "ir/rewriter.h"
#include "passes/dead_code.h"
#include "passes/differentiate.h"

namespace kerf::runtime {
namespace {

using ir::Function;
using ir::Instruction;
using ir::Value;

// What a smaller program keeps of a larger one.
struct Cut {
  std::vector<Value> results;
  std::vector<ir::Update> updates;
  const Instruction* replaced = nullptr;  // By inputs that hold what it computed.
};

RandomProgram WithoutUnusedParameters(const Function& function,
                                      const std::vector<Array>& arguments) {
  const ir::Uses uses(function);
  RandomProgram program;
  std::vector<ir::Parameter> used;
  for (size_t i = 0; const ir::Parameter& parameter : function.parameters()) {
    const Array& argument = arguments[i++];
    const bool is_updated =
        std::ranges::count(function.updates(), parameter.value, &ir::Update::variable) > 0;
    if (!uses.any(parameter.value) && !is_updated) continue;
    used.push_back(parameter);
    program.arguments.push_back(argument);
  }
  ir::Rewriter rewriter(function, used);
  for (const Instruction& op : function.instructions()) rewriter.Keep(op);
  program.function = rewriter.Finish();
  return program;
}

RandomProgram Apply(const Cut& cut, const RandomProgram& program) {
  std::vector<Array> arguments = program.arguments;
  ir::Rewriter rewriter(*program.function);
  for (const Instruction& op : program.function->instructions()) {
    if (&op != cut.replaced) {
      rewriter.Keep(op);
      continue;
    }
    const RandomProgram so_far = Apply({op.results}, program);
    const ir::Outcome computed =
        ir::Interpret(*passes::Differentiate(*so_far.function), so_far.arguments);
    for (size_t i = 0; i < op.results.size(); ++i) {
      rewriter.Replace(op.results[i], rewriter.function().AddInput(op.results[i].type()));
      arguments.push_back(computed.results[i]);
    }
  }
  for (const Value result : cut.results) rewriter.function().AddResult(rewriter[result]);
  for (const auto& [variable, value] : cut.updates) {
    rewriter.function().AddUpdate(rewriter[variable], rewriter[value]);
  }
  return WithoutUnusedParameters(*passes::RemoveDeadCode(*rewriter.Release()), arguments);
}

// The boldest first.
std::vector<Cut> CutsOf(const Function& function) {
  const Cut whole = {function.results(), function.updates()};
  std::vector<Cut> cuts;
  for (const Value result : whole.results) cuts.push_back({{result}});
  for (const ir::Update& update : whole.updates) cuts.push_back({{}, {update}});
  for (size_t i = 0; i < whole.results.size() + whole.updates.size(); ++i) {
    Cut& cut = cuts.emplace_back(whole);
    if (i < whole.results.size()) {
      cut.results.erase(cut.results.begin() + i);
    } else {
      cut.updates.erase(cut.updates.begin() + (i - whole.results.size()));
    }
  }
  for (const Instruction& op : function.instructions()) {
    cuts.push_back({{op.result()}});
    cuts.push_back({whole.results, whole.updates, &op});
  }
  return cuts;
}

size_t SizeOf(const Function& function) {
  return function.instructions().size() + function.results().size() + function.updates().size();
}

}  // namespace

RandomProgram Shrink(RandomProgram program,
                     const std::function<bool(const RandomProgram&)>& fails) {
  // A cut that worked leaves the search at its place, since those before it have been tried.
  for (size_t next = 0, failures = 0;; ++next) {
    const std::vector<Cut> cuts = CutsOf(*program.function);
    if (failures++ >= cuts.size()) return program;
    RandomProgram smaller = Apply(cuts[next % cuts.size()], program);
    if (SizeOf(*smaller.function) >= SizeOf(*program.function) || !fails(smaller)) continue;
    program = std::move(smaller);
    failures = 0;
  }
}

}  // namespace kerf::runtime
