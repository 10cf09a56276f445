#include "passes/pattern.h"

#include <algorithm>

#include "ir/builder.h"

namespace kerf::passes::patterns {

using ir::Value;

bool Match::Bind(const Pattern& pattern, Value value) {
  if (pattern.name) {
    Value& bound = values_[pattern.name->number];
    if (bound && bound != value) return false;
    bound = value;
  }
  if (pattern.number) return ir::ConstantValue(value) == pattern.number;
  const ir::Instruction* producer = value.producer();
  return !pattern.op || (producer != nullptr && Bind(pattern, producer->op, producer->operands));
}

bool Match::Bind(const Pattern& pattern, ir::Op op, const std::vector<Value>& operands) {
  const auto binds = [&](const Pattern& part, Value operand) { return Bind(part, operand); };
  return pattern.op == op && std::ranges::equal(pattern.operands, operands, binds);
}

Value Match::Build(const Pattern& formula) const {
  if (formula.name) return (*this)[*formula.name];
  if (!formula.op) return ir::ScalarLike((*this)[x], formula.number.value_or(0));
  std::vector<Value> operands;
  for (const Pattern& operand : formula.operands) operands.push_back(Build(operand));
  return ir::Apply(*formula.op, std::move(operands));
}

Match MatchValue(const Pattern& pattern, Value value) {
  Match match;
  match.matched_ = match.Bind(pattern, value);
  return match;
}

Match MatchOp(const Pattern& pattern, ir::Op op, const std::vector<Value>& operands) {
  Match match;
  match.matched_ = match.Bind(pattern, op, operands);
  return match;
}

}  // namespace kerf::passes::patterns
