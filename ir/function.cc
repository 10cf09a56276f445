#include "ir/function.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/ops/definition.h"
#include "ir/symbols.h"
#include "kerf/base/error.h"

namespace kerf::ir {
namespace {

std::string Describe(const Instruction& instruction) {
  std::string operands;
  for (const Value operand : instruction.operands) {
    operands += (operands.empty() ? "" : ", ") + ToString(operand.type());
  }
  return fmt::format("{}({})", Name(instruction.op), operands);
}

// So that no later arithmetic on them need fear an overflow.
void CheckSizes(const Type& type) { type.size(); }

}  // namespace

const Instruction* Value::ProducedBy(Op op) const {
  return producer() != nullptr && producer()->op == op ? producer() : nullptr;
}

Value Function::AddInput(Type type, std::string name) {
  CheckSizes(type);
  parameters_.push_back({Define(std::move(type), nullptr), std::move(name)});
  return parameters_.back().value;
}

Value Function::AddVariable(Type type, std::string name) {
  const Value value = AddInput(std::move(type), std::move(name));
  parameters_.back().is_variable = true;
  return value;
}

const Instruction& Function::Append(Op op, std::vector<Value> operands, Attributes attributes,
                                    const std::vector<Type>& declared, Regions regions,
                                    Schedule schedule) {
  for (const Value operand : operands) {
    if (!operand || &operand.function() != this) {
      throw Error(fmt::format("{} was given a value from another function", Name(op)));
    }
  }
  Instruction instruction = {.op = op,
                             .operands = std::move(operands),
                             .attributes = std::move(attributes),
                             .regions = std::move(regions),
                             .schedule = std::move(schedule),
                             .scope = scope_,
                             .position = static_cast<int>(instructions_.size())};
  std::vector<Type> types;
  try {
    types = InferResultTypes(instruction, declared);
    for (const Type& type : types) CheckSizes(type);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", Describe(instruction), error.what()));
  }
  Instruction& appended = instructions_.emplace_back(std::move(instruction));
  for (Type& type : types) appended.results.push_back(Define(std::move(type), &appended));
  has_symbols_ = has_symbols_ || HasSymbols(appended);
  return appended;
}

size_t Function::PositionOf(Value parameter) const {
  return std::ranges::find(parameters_, parameter, &Parameter::value) - parameters_.begin();
}

Value Function::Define(Type type, const Instruction* producer) {
  has_symbols_ = has_symbols_ || type.is_symbolic();
  values_.push_back({std::move(type), this, producer, value_count()});
  return Value(&values_.back());
}

bool AnyWithin(const Instruction& instruction,
               const std::function<bool(const Instruction&)>& holds) {
  const auto in_region = [&](const auto& region) {
    return std::ranges::any_of(region->instructions(),
                               [&](const Instruction& inner) { return AnyWithin(inner, holds); });
  };
  return holds(instruction) || std::ranges::any_of(instruction.regions, in_region);
}

bool MayFail(const Instruction& instruction) {
  return AnyWithin(instruction, [](const Instruction& op) { return Has(op.op, kMayFail); });
}

bool IsPlainDepthwise(const Instruction& conv) {
  const Dims& dilations = conv.as<Window>().dilations;
  const Shape& kernel = conv.operands[1].shape();
  const int64_t channels = conv.result().shape().back();
  return dilations == Dims(dilations.size(), 1) && channels > 1 &&
         Shape(kernel.begin() + std::ssize(dilations), kernel.end()) == Shape{1, channels, 1};
}

std::vector<Type> TypesOf(const std::vector<Value>& values) {
  std::vector<Type> types;
  types.reserve(values.size());
  for (const Value value : values) types.push_back(value.type());
  return types;
}

std::optional<double> ConstantValue(Value value) {
  if (const Instruction* broadcast = value.ProducedBy(Op::kBroadcast)) {
    value = broadcast->operands[0];
  }
  const Instruction* constant = value.ProducedBy(Op::kConstant);
  if (constant == nullptr || value.rank() != 0) return std::nullopt;
  return constant->as<Literal>().value.At(0);
}

}  // namespace kerf::ir
