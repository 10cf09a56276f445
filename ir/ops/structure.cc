// Ops that shape the program and compute nothing of their own: markers for differentiation, checks,
// calls to the host, loops and regions.
#include <algorithm>
#include <array>

#include "ir/interpreter.h"
#include "ir/ops/definition.h"
#include "ir/scan.h"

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

Types InferCheck(const Instruction& check, const Types& /*declared*/) {
  const Value x = check.operands[0], holds = check.operands[1];
  Require(holds.dtype() == DType::kBool, "the condition must be bool");
  return {{x.dtype(), Unify(x.shape(), holds.shape())}};
}

Arrays EvaluateCheck(const Instruction& check, const Arrays& operands) {
  const auto holds = operands[1].values<bool>();
  const auto fault = std::ranges::find(holds, false) - holds.begin();
  if (fault == std::ssize(holds)) return {operands[0]};
  const Array x = operands[0].Reshape({operands[0].size()}).Rows(fault, fault + 1);
  std::string message = check.attributes.name;
  if (const size_t place = message.find("{}"); place != std::string::npos) {
    message.replace(place, 2,
                    IsFloat(x.dtype()) ? fmt::format("{:.9g}", x.At(0))
                                       : fmt::format("{}", x.ToVector<int64_t>()[0]));
  }
  throw Error(check.scope.empty() ? message : fmt::format("In {:?}: {}", check.scope, message));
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

Types InferScan(const Instruction& scan, const Types& /*declared*/) {
  const Attributes& at = scan.attributes;
  const std::vector<Parameter>& parameters = scan.body->parameters();
  Types elements = TypesOf(scan.operands);
  Types results = TypesOf(scan.body->results());
  Require(elements.size() == parameters.size() && !results.empty(),
          "the body needs a parameter for each operand, and a result");
  Require(at.length >= kNone && at.carries >= 0 &&
              at.carries <= std::ranges::count(parameters, false, &Parameter::is_variable) &&
              at.carries <= std::ssize(results),
          "the body cannot have {} carries and run {} times", at.carries, at.length);
  Require(at.tasks == 0 || (at.carries == 0 && at.tasks > 1 && at.tasks <= at.length),
          "its steps cannot be shared among {} tasks", at.tasks);
  Require(std::ranges::is_sorted(parameters, {}, &Parameter::is_variable), "invariants come last");
  for (size_t i = 0; i < elements.size(); ++i) {
    if (!IsSequence(scan, i)) continue;
    Shape& shape = elements[i].shape;
    Require(!shape.empty() && elements[i].layout.row_major(), "a sequence needs a first axis");
    Unify({shape[0]}, {at.length});
    shape.erase(shape.begin());
  }
  RequireTypes(elements, ParameterTypes(*scan.body), "operand");
  RequireTypes({results.begin(), results.begin() + at.carries},
               {elements.begin(), elements.begin() + at.carries}, "carry");
  for (size_t i = at.carries; i < results.size(); ++i)
    results[i].shape = Join({at.length}, results[i].shape);
  return results;
}

Arrays EvaluateScan(const Instruction& scan, const Arrays& operands) {
  const Attributes& at = scan.attributes;
  Arrays arguments = operands;
  Arrays results(operands.begin(), operands.begin() + at.carries);
  for (size_t i = at.carries; i < scan.results.size(); ++i) {
    results.push_back(Array::Uninitialized(scan.results[i].shape(), scan.results[i].dtype()));
  }
  for (int64_t step = 0; step < at.length; ++step) {
    const int64_t time = at.backwards != 0 ? at.length - 1 - step : step;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!IsSequence(scan, i)) continue;
      arguments[i] =
          operands[i].Rows(time, time + 1).Reshape(scan.body->parameters()[i].value.shape());
    }
    const Arrays made = Interpret(*scan.body, arguments).results;
    for (size_t i = 0; i < made.size(); ++i) {
      if (IsCarry(scan, i)) {
        arguments[i] = results[i] = made[i];
      } else {
        std::copy_n(made[i].bytes(), made[i].byte_size(), results[i].Rows(time, time + 1).bytes());
      }
    }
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
    {Op::kCheck, "check", 2, "name", InferCheck, EvaluateCheck},
    {Op::kHostCall, "host_call", kVariadic, "name", InferHostCall, EvaluateHostCall},
    {Op::kScan, "scan", kVariadic, "body carries length backwards tasks scratch", InferScan,
     EvaluateScan},
    {Op::kFusion, "fusion", kVariadic, "body kernel in_place scratch", InferRegion, EvaluateRegion},
    {Op::kPrepare, "prepare", kVariadic, "body", InferRegion, EvaluateRegion},
});

}  // namespace

std::span<const OpDefinition> StructureOps() { return kOps; }

}  // namespace kerf::ir
