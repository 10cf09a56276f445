#include "ir/dependence.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_map>

#include "ir/builder.h"
#include "ir/rewriter.h"

namespace kerf::ir {
namespace {

std::vector<bool> Marked(const Function& function, const std::vector<Value>& values) {
  std::vector<bool> marked(function.value_count());
  for (const Value x : values) marked[x.id()] = true;
  return marked;
}

bool AnyOf(const std::vector<Value>& values, const std::vector<bool>& marked) {
  return std::ranges::any_of(values, [&](Value x) { return marked[x.id()]; });
}

// A gradient on the path needs its own path beside it.
void AddWithInnerPaths(const std::vector<const Instruction*>& path,
                       std::map<int, const Instruction*>& by_position) {
  for (const Instruction* op : path) {
    if (!by_position.emplace(op->position, op).second || op->op != Op::kGradient) continue;
    AddWithInnerPaths(Between({op->operands.begin() + 1, op->operands.end()}, op->operands[0]),
                      by_position);
  }
}

}  // namespace

std::vector<bool> Varying(const Function& function, const std::vector<Value>& xs,
                          const std::vector<Value>& barriers) {
  const std::vector<bool> barred = Marked(function, barriers);
  std::vector<bool> varies = Marked(function, xs);
  for (const Instruction& op : function.instructions()) {
    if (op.op == Op::kStopGradient || !AnyOf(op.operands, varies) || AnyOf(op.results, barred))
      continue;
    for (const Value result : op.results) varies[result.id()] = IsFloat(result.dtype());
  }
  return varies;
}

std::vector<const Instruction*> Between(const std::vector<Value>& xs, Value y,
                                        const std::vector<Value>& barriers) {
  const Function& function = y.function();
  const std::vector<bool> varies = Varying(function, xs, barriers);
  const std::vector<bool> barred = Marked(function, barriers);
  std::vector<bool> reached(function.value_count());
  reached[y.id()] = varies[y.id()];
  std::vector<const Instruction*> path;
  for (const Instruction& op : std::views::reverse(function.instructions())) {
    if (op.op == Op::kStopGradient || !AnyOf(op.results, reached) || !AnyOf(op.operands, varies) ||
        AnyOf(op.results, barred)) {
      continue;
    }
    path.push_back(&op);
    for (const Value x : op.operands) reached[x.id()] = varies[x.id()];
  }
  std::ranges::reverse(path);
  return path;
}

std::vector<bool> Ancestors(Value y) {
  std::vector<bool> needed = Marked(y.function(), {y});
  for (const Instruction& op : std::views::reverse(y.function().instructions())) {
    if (!AnyOf(op.results, needed)) continue;
    for (const Value x : op.operands) needed[x.id()] = true;
  }
  return needed;
}

std::vector<Value> GradientAlong(const std::vector<const Instruction*>& path, Value y,
                                 const std::vector<Value>& xs) {
  Function& function = y.function();
  const std::string scope = function.scope();
  std::unordered_map<int, Value> again;  // By the first one's id.
  const auto mapped = [&](std::vector<Value> values) {
    for (Value& x : values) x = again.contains(x.id()) ? again[x.id()] : x;
    return values;
  };
  // Whatever else reads `xs` must not count, so the path starts from values of its own.
  for (const Value x : xs) again[x.id()] = Alias(x);
  std::map<int, const Instruction*> by_position;
  AddWithInnerPaths(path, by_position);
  const Uses uses(function);
  const auto goes_round = [&](Value made) {
    return made != y && std::ranges::all_of(uses.of(made), [](auto* user) {
             return user->op == Op::kCustomGradient;
           });
  };
  for (const auto& [position, op] : by_position) {
    // The host may give another answer the second time.
    if (op->op == Op::kHostCall && std::ranges::all_of(op->results, goes_round)) continue;
    const std::vector<Value> results = Clone(*op, function, mapped(op->operands));
    for (size_t i = 0; i < results.size(); ++i) again[op->results[i].id()] = results[i];
  }
  function.set_scope(scope);
  return Gradient(mapped({y})[0], mapped(xs));
}

}  // namespace kerf::ir
