#include "ir/verifier.h"

#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

bool ReadsAnyLayout(Op op) {
  return op == Op::kReorder || op == Op::kCopy || op == Op::kFusion || op == Op::kPrepare ||
         op == Op::kScan || op == Op::kDot || op == Op::kConv || op == Op::kWinogradConv ||
         op == Op::kConvInputGrad;
}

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

void VerifyFunction(const Function& function) {
  for (const Value result : function.results()) RequireOwn(function, result, "a result");
  VerifyUpdates(function);
  for (const Instruction& instruction : function.instructions()) {
    const std::string_view name = Name(instruction.op);
    for (const Value operand : instruction.operands) {
      Require(operand.type().layout.row_major() || ReadsAnyLayout(instruction.op),
              "{} reads row-major values only: reorder its operand first", name);
    }
    const size_t offsets = instruction.attributes.offsets.size();
    Require(offsets == 0 ||
                offsets == instruction.results.size() + (instruction.attributes.scratch > 0),
            "{} needs an offset for each result and for its scratch", name);
    if (instruction.body) {
      Require(instruction.body->updates().empty(), "the body of {} updates a variable", name);
      VerifyFunction(*instruction.body);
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
