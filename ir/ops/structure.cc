// Ops that shape the program and compute nothing of their own: markers for differentiation, calls
// to the host, and regions.
#include <array>

#include "ir/interpreter.h"
#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

void RequireTypes(const Types& got, const Types& want, std::string_view what) {
  Require(got.size() == want.size(), "expected {} {}s, but got {}", want.size(), what, got.size());
  for (size_t i = 0; i < got.size(); ++i) {
    RequireSameDType(got[i], want[i]);
    Unify(got[i].shape, want[i].shape);
    Require(got[i].layout == want[i].layout, "{} {} has another layout", what, i);
  }
}

Types ParameterTypes(const Function& body) {
  Types types;
  for (const Parameter& parameter : body.parameters()) types.push_back(parameter.value.type());
  return types;
}

Types InferStopGradient(const Instruction& stop, const Types& /*declared*/) {
  return TypesOf(stop.operands);
}

Types InferCustomGradient(const Instruction& custom, const Types& /*declared*/) {
  const Types operands = TypesOf(custom.operands);
  const Types gradients = TypesOf(custom.body->results());
  Require(gradients.size() < operands.size(), "the body returns too many gradients");
  const auto first_input = operands.end() - std::ssize(gradients);
  RequireTypes(gradients, {first_input, operands.end()}, "gradient");
  Types outputs(operands.begin(), first_input);
  Types parameters = outputs;
  parameters.insert(parameters.end(), operands.begin(), operands.end());
  RequireTypes(ParameterTypes(*custom.body), parameters, "parameter");
  return outputs;
}

Arrays PassThrough(const Instruction& instruction, const Arrays& operands) {
  return {operands.begin(), operands.begin() + std::ssize(instruction.results)};
}

Types InferGradient(const Instruction& gradient, const Types& /*declared*/) {
  Types types = TypesOf(gradient.operands);
  Require(types.size() >= 2 && types[0].rank() == 0, "takes a scalar, then what to vary");
  for (const Type& type : types) RequireFloat(type);
  types.erase(types.begin());
  return types;
}

Arrays EvaluateGradient(const Instruction& /*gradient*/, const Arrays& /*operands*/) {
  throw Error("A gradient op cannot be interpreted. Run the differentiate pass first.");
}

Types InferHostCall(const Instruction& /*call*/, const Types& declared) {
  Require(!declared.empty(), "needs a result");
  return declared;
}

Arrays EvaluateHostCall(const Instruction& call, const Arrays& operands) {
  const std::string& name = call.attributes.name;
  Require(call.attributes.host != nullptr, "No C++ function is bound to \"{}\".", name);
  Arrays results = (*call.attributes.host)(operands);
  Require(results.size() == call.results.size(), "\"{}\" returned {} arrays, but stated {}.", name,
          results.size(), call.results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const Type got = {results[i].dtype(), results[i].shape()};
    Require(got == call.results[i].type(), "\"{}\" returned {}, but stated {}.", name,
            ToString(got), ToString(call.results[i].type()));
  }
  return results;
}

Types InferRegion(const Instruction& region, const Types& /*declared*/) {
  RequireTypes(TypesOf(region.operands), ParameterTypes(*region.body), "operand");
  Require(!region.body->results().empty(), "the body returns nothing");
  RequireAxes(region.attributes.in_place, std::ssize(region.operands));
  return TypesOf(region.body->results());
}

Arrays EvaluateRegion(const Instruction& region, const Arrays& operands) {
  return Interpret(*region.body, operands).results;
}

constexpr int kVariadic = OpDefinition::kVariadic;

constexpr auto kOps = std::to_array<OpDefinition>({
    {Op::kStopGradient, "stop_gradient", 1, "", InferStopGradient, PassThrough},
    {Op::kCustomGradient, "custom_gradient", kVariadic, "body", InferCustomGradient, PassThrough},
    {Op::kGradient, "gradient", kVariadic, "", InferGradient, EvaluateGradient},
    {Op::kHostCall, "host_call", kVariadic, "name", InferHostCall, EvaluateHostCall},
    {Op::kFusion, "fusion", kVariadic, "body kernel in_place scratch", InferRegion, EvaluateRegion},
    {Op::kPrepare, "prepare", kVariadic, "body", InferRegion, EvaluateRegion},
});

}  // namespace

std::span<const OpDefinition> StructureOps() { return kOps; }

}  // namespace kerf::ir
