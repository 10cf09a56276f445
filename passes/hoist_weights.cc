#include "passes/hoist_weights.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "ir/rewriter.h"
#include "passes/dead_code.h"
#include "passes/invariance.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

// These cost a call nothing, and storing a broadcast would cost it memory traffic.
bool IsFree(Op op) {
  return op == Op::kConstant || op == Op::kIota || op == Op::kBroadcast || op == Op::kReshape;
}

// What a scan's body would prepare is done before the scan, and handed in as further invariants.
std::vector<Value> HoistOutOfScan(const Instruction& scan, std::vector<Value> operands,
                                  ir::Function& outer) {
  if (scan.op != Op::kScan) return {};
  const std::unique_ptr<ir::Function> split = HoistWeights(*scan.body);
  std::shared_ptr<const ir::Function> body =
      ir::Rewrite(*split, [&](const Instruction& region, const auto& /*in*/, ir::Function& inner) {
        std::vector<Value> values;
        if (region.op != Op::kPrepare) return values;
        for (const Value used : region.operands)
          values.push_back(operands[split->PositionOf(used)]);
        values = ir::Inline(*region.body, outer, values);
        operands.insert(operands.end(), values.begin(), values.end());
        for (Value& value : values) value = inner.AddVariable(value.type());
        return values;
      });
  outer.set_scope(scan.scope);
  return outer.Append(scan.op, operands, scan.attributes, {}, std::move(body)).results;
}

std::unique_ptr<ir::Function> Split(const ir::Function& function) {
  const std::vector<bool> invariant = InvariantValues(function);
  const auto hoistable = [&](const Instruction& instruction) {
    return invariant[instruction.result().id()] && !IsFree(instruction.op);
  };

  // A free instruction may be needed on both sides.
  std::vector<bool> in_call(function.value_count());
  std::vector<bool> in_prepare(function.value_count());
  for (const Value result : function.results()) in_call[result.id()] = true;
  for (const ir::Update& update : function.updates()) in_call[update.value.id()] = true;
  std::vector<const Instruction*> called, hoisted;
  std::vector<Value> prepared;
  for (const Instruction& instruction : std::views::reverse(function.instructions())) {
    const auto needed = [&](const std::vector<bool>& side) {
      return std::ranges::any_of(instruction.results, [&](Value v) { return side[v.id()]; });
    };
    const auto put = [&](std::vector<const Instruction*>& list, std::vector<bool>& side) {
      list.push_back(&instruction);
      for (const Value operand : instruction.operands) side[operand.id()] = true;
    };
    if (hoistable(instruction)) {
      for (const Value result : std::views::reverse(instruction.results)) {
        if (!in_call[result.id()]) continue;
        prepared.push_back(result);
        in_prepare[result.id()] = true;
      }
    } else if (needed(in_call)) {
      put(called, in_call);
    }
    if (needed(in_prepare)) put(hoisted, in_prepare);
  }

  ir::Rewriter rewriter(function);
  if (!prepared.empty()) {
    std::ranges::reverse(hoisted);
    std::ranges::reverse(prepared);
    const auto [body, variables] = ir::Outline(hoisted, prepared);
    rewriter.Replace(
        prepared,
        rewriter.function().Append(Op::kPrepare, rewriter[variables], {}, {}, body).results);
  }
  for (const Instruction* instruction : std::views::reverse(called)) rewriter.Keep(*instruction);
  return rewriter.Finish();
}

}  // namespace

std::unique_ptr<ir::Function> HoistWeights(const ir::Function& function) {
  return Split(*RemoveDeadCode(*ir::Rewrite(function, HoistOutOfScan)));
}

}  // namespace kerf::passes
