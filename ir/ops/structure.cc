// Ops that shape the program and compute nothing of their own: markers for differentiation, checks,
// calls to the host, fusions and `prepare`.
#include <algorithm>
#include <array>

#include "ir/cost.h"
#include "ir/interpreter.h"
#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

Types InferStopGradient(const Instruction& stop, const Types& /*declared*/) {
  return TypesOf(stop.operands);
}

Types InferCustomGradient(const Instruction& custom, const Types& /*declared*/) {
  const Types operands = TypesOf(custom.operands);
  const Types gradients = TypesOf(custom.body().results());
  Require(gradients.size() < operands.size(), "the body returns too many gradients");
  const auto first_input = operands.end() - std::ssize(gradients);
  RequireTypes(gradients, {first_input, operands.end()}, "gradient");
  Types outputs(operands.begin(), first_input);
  Types parameters = outputs;
  parameters.insert(parameters.end(), operands.begin(), operands.end());
  RequireTypes(ParameterTypes(custom.body()), parameters, "parameter");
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

Types InferCheck(const Instruction& check, const Types& /*declared*/) {
  const Value x = check.operands[0], holds = check.operands[1];
  Require(holds.dtype() == DType::kBool, "the condition must be bool");
  return {Type::Of(x.dtype(), Unify(x.sizes(), holds.sizes()))};
}

std::string Spelled(const Array& element) {
  constexpr size_t kLongest = 100;
  if (element.dtype() == DType::kString)
    return fmt::format("{:?}", element.StringAt(0).substr(0, kLongest));
  return IsFloat(element.dtype()) ? fmt::format("{:.9g}", element.At(0))
                                  : fmt::format("{}", Widened<WideInteger>(element)[0]);
}

Arrays EvaluateCheck(const Instruction& check, const Arrays& operands) {
  const auto holds = operands[1].values<bool>();
  const auto fault = std::ranges::find(holds, false) - holds.begin();
  if (fault == std::ssize(holds)) return {operands[0]};
  const Array x = operands[0].Reshape({operands[0].size()}).Rows(fault, fault + 1);
  std::string message = check.as<Message>().text;
  if (const size_t place = message.find("{}"); place != std::string::npos)
    message.replace(place, 2, Spelled(x));
  throw Error(check.scope.empty() ? message : fmt::format("In {:?}: {}", check.scope, message));
}

Types InferHostCall(const Instruction& /*call*/, const Types& declared) {
  Require(!declared.empty(), "needs a result");
  Require(std::ranges::count(declared, DType::kString, &Type::dtype) == 0, "cannot give strings");
  return declared;
}

Arrays EvaluateHostCall(const Instruction& call, const Arrays& operands) {
  const auto& [name, function] = call.as<Host>();
  Require(function != nullptr, "No C++ function is bound to \"{}\".", name);
  Arrays results = (*function)(operands);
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
  RequireTypes(TypesOf(region.operands), ParameterTypes(region.body()), "operand");
  Require(!region.body().results().empty(), "the body returns nothing");
  return TypesOf(region.body().results());
}

Arrays EvaluateRegion(const Instruction& region, const Arrays& operands) {
  return Interpret(region.body(), operands).results;
}

int64_t CountFusion(const Instruction& fusion) { return Multiplications(fusion.body()); }

}  // namespace

Definitions StructureOps() {
  constexpr Count kAnyCount = {0, Count::kAny};
  return {
      {.op = Op::kStopGradient,
       .name = "stop_gradient",
       .operands = {1},
       .infer = InferStopGradient,
       .evaluate = PassThrough,
       .index_map = MapPointwise},
      {.op = Op::kCustomGradient,
       .name = "custom_gradient",
       .operands = kAnyCount,
       .regions = {1},
       .infer = InferCustomGradient,
       .evaluate = PassThrough},
      {.op = Op::kGradient,
       .name = "gradient",
       .operands = kAnyCount,
       .infer = InferGradient,
       .evaluate = EvaluateGradient},
      {.op = Op::kCheck,
       .name = "check",
       .operands = {2},
       .traits = kMayFail,
       .attributes = Message(),
       .infer = InferCheck,
       .evaluate = EvaluateCheck,
       .index_map = MapPointwise},
      {.op = Op::kHostCall,
       .name = "host_call",
       .operands = kAnyCount,
       .traits = kMayFail,
       .attributes = Host(),
       .infer = InferHostCall,
       .evaluate = EvaluateHostCall},
      {.op = Op::kFusion,
       .name = "fusion",
       .operands = kAnyCount,
       .traits = kReadsAnyLayout,
       .regions = {1},
       .infer = InferRegion,
       .evaluate = EvaluateRegion,
       .multiplications = CountFusion},
      {.op = Op::kPrepare,
       .name = "prepare",
       .operands = kAnyCount,
       .traits = kReadsAnyLayout,
       .regions = {1},
       .infer = InferRegion,
       .evaluate = EvaluateRegion},
  };
}

}  // namespace kerf::ir
