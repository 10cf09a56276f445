#include "passes/dead_code.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <vector>

#include "ir/rewriter.h"
#include "ir/scan.h"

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
  struct ScanParts {
    std::vector<bool> operands, results;
  };

  Liveness(const Function& function, const std::vector<Value>& roots)
      : live_(function.value_count()) {
    for (const Value root : roots) live_[root.id()] = true;
    for (const Instruction& instruction : std::views::reverse(function.instructions())) {
      if (!Has(instruction)) continue;
      const bool is_scan = instruction.op == ir::Op::kScan;
      if (is_scan) scans_[instruction.position] = LiveParts(instruction);
      for (size_t i = 0; i < instruction.operands.size(); ++i) {
        if (!is_scan || Of(instruction).operands[i]) live_[instruction.operands[i].id()] = true;
      }
    }
  }

  bool Has(Value value) const { return live_[value.id()]; }
  bool Has(const Instruction& instruction) const {
    return std::ranges::any_of(instruction.results, [&](Value result) { return Has(result); });
  }
  const ScanParts& Of(const Instruction& scan) const { return scans_.at(scan.position); }

 private:
  // A carry that a step reads is needed from the step before, and so on until nothing changes.
  ScanParts LiveParts(const Instruction& scan) const {
    ScanParts parts = {std::vector<bool>(scan.operands.size())};
    for (const Value result : scan.results) parts.results.push_back(Has(result));
    for (std::vector<bool> before; before != parts.results;) {
      before = parts.results;
      const Liveness step(*scan.body, Kept(scan.body->results(), parts.results));
      for (size_t i = 0; i < scan.operands.size(); ++i) {
        parts.operands[i] = step.Has(scan.body->parameters()[i].value);
        if (IsCarry(scan, i))
          parts.results[i] = parts.operands[i] = parts.operands[i] || parts.results[i];
      }
    }
    return parts;
  }

  std::vector<bool> live_;
  std::map<int, ScanParts> scans_;  // By position.
};

void KeepLive(const Function& function, const Liveness& live, ir::Rewriter& rewriter);

void KeepLiveParts(const Instruction& scan, const Liveness::ScanParts& parts, ir::Rewriter& outer) {
  const Function& body = *scan.body;
  const std::vector<Value> results = Kept(body.results(), parts.results);
  ir::Rewriter inner(body, Kept(body.parameters(), parts.operands));
  KeepLive(body, Liveness(body, results), inner);
  for (const Value result : inner[results]) inner.function().AddResult(result);

  ir::Attributes attributes = scan.attributes;
  attributes.carries =
      std::count(parts.results.begin(), parts.results.begin() + attributes.carries, true);
  outer.function().set_scope(scan.scope);
  outer.Replace(Kept(scan.results, parts.results),
                outer.function()
                    .Append(scan.op, outer[Kept(scan.operands, parts.operands)], attributes, {},
                            inner.Release())
                    .results);
}

void KeepLive(const Function& function, const Liveness& live, ir::Rewriter& rewriter) {
  for (const Instruction& instruction : function.instructions()) {
    if (!live.Has(instruction)) continue;
    if (instruction.op == ir::Op::kScan) {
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
