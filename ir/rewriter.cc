#include "ir/rewriter.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "ir/ops/definition.h"
#include "ir/symbols.h"

namespace kerf::ir {

Uses::Uses(const Function& function)
    : users_(function.value_count()), escapes_(function.value_count()) {
  for (const Instruction& instruction : function.instructions()) {
    for (const Value operand : instruction.operands) {
      std::vector<const Instruction*>& users = users_[operand.id()];
      if (users.empty() || users.back() != &instruction) users.push_back(&instruction);
    }
  }
  for (const Value result : function.results()) escapes_[result.id()] = true;
  for (const Update& update : function.updates()) escapes_[update.value.id()] = true;
}

Rewriter::Rewriter(const Function& source, const std::vector<Parameter>& parameters,
                   const std::function<Type(const Type&)>& retype)
    : source_(source), mapped_(source.value_count()) {
  for (const auto& [value, name, is_variable] : parameters) {
    const Type type = retype != nullptr ? retype(value.type()) : value.type();
    Replace(value, is_variable ? target_->AddVariable(type, name) : target_->AddInput(type, name));
  }
}

std::vector<Value> Rewriter::operator[](const std::vector<Value>& old) const {
  std::vector<Value> values;
  values.reserve(old.size());
  for (const Value value : old) values.push_back((*this)[value]);
  return values;
}

void Rewriter::Replace(const std::vector<Value>& old, const std::vector<Value>& replacements) {
  for (size_t i = 0; i < old.size(); ++i) Replace(old[i], replacements.at(i));
}

void Rewriter::Keep(const Instruction& instruction) {
  Replace(instruction, Clone(instruction, *target_, (*this)[instruction.operands]));
}

std::unique_ptr<Function> Rewriter::Finish() {
  for (const Value result : source_.results()) target_->AddResult((*this)[result]);
  for (const Update& update : source_.updates()) {
    target_->AddUpdate((*this)[update.variable], (*this)[update.value]);
  }
  return Release();
}

std::unique_ptr<Function> Copy(const Function& source) {
  return Rewrite(source, [](const auto&... /*all*/) { return std::vector<Value>(); });
}

std::vector<Value> Clone(const Instruction& instruction, Function& function,
                         std::vector<Value> operands, const Changes& changes) {
  function.set_scope(instruction.scope);
  return function
      .Append(instruction.op, std::move(operands),
              changes.attributes.value_or(instruction.attributes),
              changes.types ? *changes.types : TypesOf(instruction.results),
              changes.regions.value_or(instruction.regions),
              changes.schedule.value_or(instruction.schedule))
      .results;
}

std::vector<Value> Inline(const Function& body, Function& function,
                          const std::vector<Value>& arguments) {
  std::vector<Value> mapped(body.value_count());
  const auto map = [&](std::vector<Value> values) {
    for (Value& value : values) value = mapped[value.id()];
    return values;
  };
  for (size_t i = 0; i < arguments.size(); ++i) {
    mapped[body.parameters()[i].value.id()] = arguments[i];
  }
  for (const Instruction& instruction : body.instructions()) {
    const std::vector<Value> clone = Clone(instruction, function, map(instruction.operands));
    for (size_t i = 0; i < clone.size(); ++i) {
      mapped[instruction.results[i].id()] = clone[i];
    }
  }
  return map(body.results());
}

std::vector<Value> Expand(const Instruction& composite, const std::vector<Value>& operands) {
  return Definition(composite.op).expand(composite, operands);
}

Outlined Outline(std::span<const Instruction* const> instructions,
                 const std::vector<Value>& results) {
  auto body = std::make_shared<Function>();
  Outlined outlined = {.body = body};
  std::unordered_map<int, Value> mapped;
  const auto map = [&](Value value) {
    Value& inside = mapped[value.id()];
    if (!inside) {
      inside = body->AddInput(value.type());
      outlined.operands.push_back(value);
    }
    return inside;
  };
  for (const Instruction* instruction : instructions) {
    std::vector<Value> operands = instruction->operands;
    for (Value& operand : operands) operand = map(operand);
    const std::vector<Value> clone = Clone(*instruction, *body, std::move(operands));
    for (size_t i = 0; i < clone.size(); ++i) {
      mapped[instruction->results[i].id()] = clone[i];
    }
  }
  for (const Value result : results) body->AddResult(map(result));
  return outlined;
}

Outlined OutlineFrom(const Function& function, size_t first, const std::vector<Value>& results) {
  std::unordered_set<int> needed;  // By value id.
  for (const Value result : results) needed.insert(result.id());
  const auto is_needed = [&](Value x) { return needed.contains(x.id()); };
  SymbolUses symbols;
  std::vector<const Instruction*> instructions;
  for (size_t i = function.instructions().size(); i-- > first;) {
    const Instruction& instruction = function.instructions()[i];
    if (std::ranges::none_of(instruction.results, is_needed) && !symbols.Need(instruction))
      continue;
    symbols.Add(instruction);
    instructions.push_back(&instruction);
    for (const Value operand : instruction.operands) needed.insert(operand.id());
  }
  std::ranges::reverse(instructions);
  return Outline(instructions, results);
}

}  // namespace kerf::ir
