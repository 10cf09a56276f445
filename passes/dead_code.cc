#include "passes/dead_code.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <vector>

#include "ir/control_flow.h"
#include "ir/rewriter.h"
#include "ir/symbols.h"

namespace kerf::passes {
namespace {

using ir::Function;
using ir::Instruction;
using ir::Value;

template <typename T>
std::vector<T> Kept(const std::vector<T>& items, const std::vector<bool>& keep) {
  std::vector<T> kept;
  for (size_t i = 0; i < items.size(); ++i) {
    if (keep[i]) kept.push_back(items[i]);
  }
  return kept;
}

// What some values of a function depend on.
class Liveness {
 public:
  // Of a control-flow op, which is kept only in part.
  struct Live {
    std::vector<bool> operands, results;
  };

  Liveness(const Function& function, const std::vector<Value>& roots)
      : live_(function.value_count()) {
    for (const Value root : roots) live_[root.id()] = true;
    ir::SymbolUses symbols;
    for (const Instruction& instruction : std::views::reverse(function.instructions())) {
      if (symbols.Need(instruction)) live_[instruction.result().id()] = true;
      if (!Has(instruction)) continue;
      symbols.Add(instruction);
      const bool has_parts = IsControlFlow(instruction.op);
      if (has_parts) parts_[instruction.position] = LiveParts(instruction);
      for (size_t i = 0; i < instruction.operands.size(); ++i) {
        if (!has_parts || Of(instruction).operands[i]) live_[instruction.operands[i].id()] = true;
      }
    }
  }

  bool Has(Value value) const { return live_[value.id()]; }
  bool Has(const Instruction& instruction) const {
    return std::ranges::any_of(instruction.results, [&](Value result) { return Has(result); });
  }
  const Live& Of(const Instruction& op) const { return parts_.at(op.position); }

 private:
  // A carry that an iteration reads is needed from the one before, and so on until nothing changes.
  Live LiveParts(const Instruction& op) const {
    Live parts = {std::vector<bool>(op.operands.size())};
    for (const Value result : op.results) parts.results.push_back(Has(result));
    if (op.op == ir::Op::kIf || op.op == ir::Op::kWhile)
      parts.operands[0] = true;  // The condition.
    if (op.op == ir::Op::kWhile) parts.results[0] = true;
    for (std::vector<bool> before; before != parts.results;) {
      before = parts.results;
      for (const auto& region : op.regions) {
        const Liveness inner(*region, Kept(region->results(), parts.results));
        for (size_t i = 0; i < op.operands.size(); ++i) {
          if (inner.Has(region->parameters()[i].value)) parts.operands[i] = true;
        }
      }
      for (size_t i = 0; IsCarry(op, i); ++i) {
        parts.results[i] = parts.operands[i] = parts.operands[i] || parts.results[i];
      }
    }
    return parts;
  }

  std::vector<bool> live_;
  std::map<int, Live> parts_;  // By position.
};

void KeepLive(const Function& function, const Liveness& live, ir::Rewriter& rewriter);

void KeepLiveParts(const Instruction& op, const Liveness::Live& parts, ir::Rewriter& outer) {
  const ir::Regions regions = MapRegions(op, [&](const Function& region) {
    const std::vector<Value> results = Kept(region.results(), parts.results);
    ir::Rewriter inner(region, Kept(region.parameters(), parts.operands));
    KeepLive(region, Liveness(region, results), inner);
    for (const Value result : inner[results]) inner.function().AddResult(result);
    return inner.Release();
  });

  ir::Attributes attributes = op.attributes;
  const int64_t carries =
      std::count(parts.results.begin(), parts.results.begin() + CarryCount(op), true);
  if (auto* scan = std::get_if<ir::Recurrence>(&attributes)) scan->carries = carries;
  if (auto* loop = std::get_if<ir::Repetition>(&attributes)) loop->carries = carries;
  const std::vector<Value> results = Kept(op.results, parts.results);
  outer.Replace(results,
                Clone(op, outer.function(), outer[Kept(op.operands, parts.operands)],
                      {.attributes = attributes, .types = TypesOf(results), .regions = regions}));
}

void KeepLive(const Function& function, const Liveness& live, ir::Rewriter& rewriter) {
  for (const Instruction& instruction : function.instructions()) {
    if (!live.Has(instruction)) continue;
    if (IsControlFlow(instruction.op)) {
      KeepLiveParts(instruction, live.Of(instruction), rewriter);
    } else {
      rewriter.Keep(instruction);
    }
  }
}

}  // namespace

std::unique_ptr<Function> RemoveDeadCode(const Function& function) {
  std::vector<Value> roots = function.results();
  for (const ir::Update& update : function.updates()) roots.push_back(update.value);
  ir::Rewriter rewriter(function);
  KeepLive(function, Liveness(function, roots), rewriter);
  return rewriter.Finish();
}

}  // namespace kerf::passes
