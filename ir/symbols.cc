#include "ir/symbols.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

// Whether the predicate holds of a size in its own types and attributes.
bool AnySize(const Instruction& op, const auto& holds) {
  bool found = false;
  ForEachField(op.attributes, [&]<typename T>(std::string_view /*name*/, const T& field) {
    if constexpr (std::is_same_v<T, Dim>) found = found || holds(field);
    if constexpr (std::is_same_v<T, Extents>) found = found || std::ranges::any_of(field, holds);
  });
  const auto in_type = [&](Value x) { return std::ranges::any_of(x.type().symbolic, holds); };
  return found || std::ranges::any_of(op.operands, in_type) ||
         std::ranges::any_of(op.results, in_type);
}

void AddMissing(const Dim& symbol, Sizes& symbols) {
  if (symbol.symbol() && std::ranges::count(symbols, symbol) == 0) symbols.push_back(symbol);
}

}  // namespace

bool HasSymbols(const Instruction& op) {
  return AnySize(op, [](const Dim& size) { return !size.constant() && !size.is_unknown(); }) ||
         std::ranges::any_of(op.regions, &Function::has_symbols);
}

Bindings Symbols::Bind(const int64_t* table, size_t count) const {
  Bindings bindings;
  for (const Dim& symbol : all()) {
    if (bindings.size() < count) bindings.emplace(symbol.symbol().value_or(""), *table++);
  }
  return bindings;
}

Symbols SymbolsOf(const Function& function) {
  Symbols symbols;
  if (!function.has_symbols()) return symbols;
  for (const Parameter& parameter : function.parameters()) {
    for (const Dim& size : parameter.value.type().symbolic) AddMissing(size, symbols.given);
  }
  for (const Instruction& outer : function.instructions()) {
    AnyWithin(outer, [&](const Instruction& op) {
      if (op.op == Op::kRange) AddMissing(op.result().size(0), symbols.computed);
      return false;
    });
  }
  return symbols;
}

bool ComputesSize(const Instruction& op) {
  return op.result().function().has_symbols() &&
         AnyWithin(op, [](const Instruction& inner) { return inner.op == Op::kRange; });
}

std::vector<Condition> ConditionsOf(const Function& function) {
  std::vector<Condition> conditions;
  std::set<std::pair<std::string, bool>> seen;
  const auto add = [&](const Instruction& op) {
    if (!HasSymbols(op)) return false;
    Assumptions assumed;
    InferResultTypes(op, TypesOf(op.results));
    for (const Value result : op.results) {
      for (const Dim& size : result.type().symbolic) MayBeAtMost(0, size);
    }
    for (Condition& condition : assumed.conditions) {
      condition.scope = op.scope;
      if (seen.emplace(ToString(condition.size), condition.is_equation).second)
        conditions.push_back(condition);
    }
    return false;
  };
  for (const Instruction& op : function.instructions()) AnyWithin(op, add);
  return conditions;
}

void SymbolUses::Add(const Instruction& op) {
  if (!op.result().function().has_symbols()) return;
  AnyWithin(op, [&](const Instruction& inner) {
    return AnySize(inner, [&](const Dim& size) {
      for (std::string& name : size.symbols()) names_.insert(std::move(name));
      return false;
    });
  });
}

bool SymbolUses::Need(const Instruction& op) const {
  return op.op == Op::kRange && names_.contains(op.result().size(0).symbol().value_or(""));
}

NumberNeeded::NumberNeeded(const Instruction& op, const Dim& size)
    : Error(fmt::format("The {} of {:?} needs a fixed size, but has {}.", Name(op.op), op.scope,
                        ToString(size))),
      symbols(size.symbols()),
      scope(op.scope),
      op_name(Name(op.op)) {}

int64_t NumberFor(const Instruction& op, const Dim& size) {
  if (const std::optional<int64_t> number = size.constant()) return *number;
  throw NumberNeeded(op, size);
}

}  // namespace kerf::ir
