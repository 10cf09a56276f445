#include "ir/verifier.h"

#include "ir/control_flow.h"
#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

void RequireOwn(const Function& function, Value value, std::string_view role) {
  Require(value && &value.function() == &function, "{} is not a value of its function", role);
}

void VerifyUpdates(const Function& function) {
  std::vector<bool> updatable(function.value_count());
  for (const Parameter& parameter : function.parameters()) {
    updatable[parameter.value.id()] = parameter.is_variable;
  }
  for (const auto& [variable, value] : function.updates()) {
    RequireOwn(function, variable, "an updated variable");
    RequireOwn(function, value, "an update");
    Require(updatable[variable.id()], "only a variable can be updated, and only once");
    Require(variable.type() == value.type(), "a variable of {} is updated with {}",
            ToString(variable.type()), ToString(value.type()));
    updatable[variable.id()] = false;
  }
}

void VerifySchedule(const Instruction& op) {
  const auto& [kernel, cycles, in_place, tasks, scratch, offsets, arena] = op.schedule;
  Require(op.op == Op::kFusion || !kernel, "only a fusion has a kernel");
  RequireAxes(in_place, op.op == Op::kFusion ? std::ssize(op.operands) : CarryCount(op));
  Require(tasks == 0 || (op.op == Op::kParallel && tasks > 1 && tasks <= op.as<Parts>().count),
          "{} cannot be shared among {} tasks", Name(op.op), tasks);
  Require(offsets.empty() || offsets.size() == op.results.size() + (scratch != 0),
          "{} needs an offset for each result and for its scratch", Name(op.op));
}

void VerifyFunction(const Function& function) {
  for (const Value result : function.results()) RequireOwn(function, result, "a result");
  VerifyUpdates(function);
  for (const Instruction& instruction : function.instructions()) {
    const std::string_view name = Name(instruction.op);
    for (const Value operand : instruction.operands) {
      Require(operand.type().layout.row_major() || Has(instruction.op, kReadsAnyLayout),
              "{} reads row-major values only: reorder its operand first", name);
    }
    VerifySchedule(instruction);
    for (const auto& region : instruction.regions) {
      Require(region->updates().empty(), "a region of {} updates a variable", name);
      VerifyFunction(*region);
    }
  }
}

}  // namespace

absl::Status Verify(const Function& function) {
  try {
    VerifyFunction(function);
    for (const Value result : function.results()) {
      Require(result.type().layout.row_major(), "a program returns row-major values only");
    }
    return absl::OkStatus();
  } catch (const Error& error) {
    return absl::InvalidArgumentError(error.what());
  }
}

}  // namespace kerf::ir
