#include "passes/hoist_weights.h"

#include <algorithm>
#include <map>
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
bool CostsNothing(Op op) {
  return op == Op::kConstant || op == Op::kIota || op == Op::kBroadcast || op == Op::kReshape;
}

bool MayFailOrHang(const Instruction& instruction) {
  return MayFail(instruction) || AnyWithin(instruction, [](const Instruction& op) {
           return op.op == Op::kWhile && op.as<ir::Repetition>().most_trips == 0;
         });
}

// A `speculative` function may never be run, so what is hoisted out of it must be harmless.
std::unique_ptr<ir::Function> Hoist(const ir::Function& source, bool speculative);
std::unique_ptr<ir::Function> HoistOutOfLoops(const ir::Function& function);

// What the regions of a loop or an `if` would prepare is done before it, and handed to all of them
// as further invariants.
std::vector<Value> HoistOutOfLoop(const Instruction& loop, const std::vector<Value>& operands,
                                  ir::Function& outer) {
  if (!IsControlFlow(loop.op)) return {};
  const ir::Regions split = MapRegions(loop, [&](const ir::Function& region) {
    return Hoist(region, loop.op == Op::kWhile || loop.op == Op::kIf);
  });
  std::vector<Value> hoisted;
  std::map<const Instruction*, size_t> places;  // Of each `prepare`'s first result among those.
  for (const auto& region : split) {
    for (const Instruction& prepare : region->instructions()) {
      if (prepare.op != Op::kPrepare) continue;
      std::vector<Value> given;
      for (const Value used : prepare.operands) given.push_back(operands[region->PositionOf(used)]);
      places[&prepare] = hoisted.size();
      hoisted = ir::Join(hoisted, ir::Inline(prepare.body(), outer, given));
    }
  }

  ir::Regions regions;
  for (const auto& region : split) {
    ir::Rewriter rewriter(*region);
    std::vector<Value> invariants;
    for (const Value x : hoisted) invariants.push_back(rewriter.function().AddVariable(x.type()));
    for (const Instruction& op : region->instructions()) {
      if (op.op != Op::kPrepare) {
        rewriter.Keep(op);
        continue;
      }
      for (size_t i = places[&op]; const Value x : op.results) rewriter.Replace(x, invariants[i++]);
    }
    regions.push_back(rewriter.Finish());
  }
  return Clone(loop, outer, ir::Join(operands, hoisted), {.regions = regions});
}

std::unique_ptr<ir::Function> HoistOutOfLoops(const ir::Function& function) {
  return RemoveDeadCode(*ir::Rewrite(function, HoistOutOfLoop));
}

std::unique_ptr<ir::Function> Hoist(const ir::Function& source, bool speculative) {
  const std::unique_ptr<ir::Function> flattened = HoistOutOfLoops(source);
  const ir::Function& function = *flattened;
  const std::vector<bool> invariant =
      InvariantValues(function, speculative ? MayFailOrHang : CallsHost);
  const auto hoistable = [&](const Instruction& instruction) {
    return invariant[instruction.result().id()] && !CostsNothing(instruction.op);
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
    } else if (needed(in_call) ||
               instruction.op == Op::kRange) {  // Its size may be all that is used.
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
        rewriter.function().Append(Op::kPrepare, rewriter[variables], {}, {}, {body}).results);
  }
  for (const Instruction* instruction : std::views::reverse(called)) rewriter.Keep(*instruction);
  return rewriter.Finish();
}

}  // namespace

std::unique_ptr<ir::Function> HoistWeights(const ir::Function& function) {
  return Hoist(function, /*speculative=*/false);
}

}  // namespace kerf::passes
