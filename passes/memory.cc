#include "passes/memory.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "ir/buffer.h"
#include "ir/remarks.h"
#include "ir/rewriter.h"
#include "passes/arena.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Value;

// By buffer id: the position of the last launch that reads it, or -1.
std::vector<int> LastReads(const ir::Function& function) {
  std::vector<int> last(function.value_count(), -1);
  for (const Instruction& instruction : function.instructions()) {
    if (!IsLaunch(instruction)) continue;
    for (const Value operand : instruction.operands)
      last[BufferOf(operand).id()] = instruction.position;
  }
  return last;
}

// Whether its kernel may write `result` over `buffer`, which it reads.
bool CanOverwrite(Value result, Value buffer) {
  const Instruction& launch = *result.producer();
  for (int64_t i = 0; i < std::ssize(launch.operands); ++i) {
    const Value operand = launch.operands[i];
    if (BufferOf(operand) != buffer) continue;
    // A loop copies its carries into its results one after another, so each takes only its own.
    if (IsControlFlow(launch.op) && !(IsCarry(launch, i) && launch.results[i] == result))
      return false;
    if (!ir::Contains(launch.schedule.in_place, i) || operand.sizes() != result.sizes() ||
        operand.type().bytes() != result.type().bytes()) {
      return false;
    }
  }
  return true;
}

// The first of a chain of kernels that each change some elements of what the one before made, as
// those of a cache do. All of them can write to the last one's memory.
Value FirstInChain(Value buffer, const std::vector<int>& last_read) {
  while (buffer.producer() != nullptr) {
    const Value updated = UpdatedOperand(*buffer.producer());
    if (!updated || !IsWrittenByLaunch(updated) || !UpdatedOperand(*updated.producer()) ||
        last_read[updated.id()] != buffer.producer()->position || !CanOverwrite(buffer, updated)) {
      break;
    }
    buffer = updated;
  }
  return buffer;
}

// As LastReads, where what leaves the function counts as read at its end.
std::vector<int> LastUses(const ir::Function& function) {
  std::vector<int> last = LastReads(function);
  const int end = static_cast<int>(function.instructions().size());
  for (const Value result : function.results()) last[BufferOf(result).id()] = end;
  for (const ir::Update& update : function.updates()) last[BufferOf(update.value).id()] = end;
  return last;
}

// A carry of which an iteration changes only some elements, as it does a cache, keeps one buffer.
std::vector<Value> UpdateCarriesInPlace(const Instruction& loop, const std::vector<Value>& operands,
                                        ir::Function& target) {
  if (CarryCount(loop) == 0) return {};
  const std::vector<int> last_read = LastUses(loop.body());
  ir::Schedule schedule = loop.schedule;
  schedule.in_place.clear();
  for (int64_t i = 0; IsCarry(loop, i); ++i) {
    const Value before = loop.body().parameters()[i].value;
    const Value after = FirstInChain(BufferOf(loop.body().results()[i]), last_read);
    const Instruction* kernel = after.ProducedBy(ir::Op::kFusion);
    if (kernel && Has(kernel->body().instructions().back().op, ir::kUpdatesFirstOperand) &&
        last_read[before.id()] == kernel->position && CanOverwrite(after, before)) {
      schedule.in_place.push_back(i);
    }
  }
  return Clone(loop, target, operands, {.schedule = schedule});
}

// The position of the last launch that may fail, or -1.
int LastToFail(const ir::Function& function) {
  int last = -1;
  for (const Instruction& instruction : function.instructions()) {
    if (IsLaunch(instruction) && MayFail(instruction)) last = instruction.position;
  }
  return last;
}

// Afterwards each result and update is a buffer of its own, which a launch can write in place. No
// variable is written while the run may still fail, so a training step is applied whole or not at
// all.
std::unique_ptr<ir::Function> InsertCopies(const ir::Function& source) {
  ir::Rewriter rewriter(source);
  for (const Instruction& instruction : source.instructions()) rewriter.Keep(instruction);
  std::unique_ptr<ir::Function> function = rewriter.Release();
  function->set_scope("");
  const auto copy = [&](Value value) { return function->Append(ir::Op::kCopy, {value}).result(); };

  std::vector<ir::Update> updates = source.updates();
  std::erase_if(updates,
                [](const auto& update) { return BufferOf(update.value) == update.variable; });
  std::vector<int> last_read = LastReads(source);
  const int end = static_cast<int>(source.instructions().size());
  for (const Value result : source.results()) {
    if (!IsWrittenByLaunch(BufferOf(result))) last_read[BufferOf(result).id()] = end;
  }
  for (const ir::Update& update : updates) {
    if (!IsWrittenByLaunch(BufferOf(update.value))) last_read[BufferOf(update.value).id()] = end;
  }

  std::vector<bool> claimed(source.value_count());
  const auto claim = [&](Value buffer) {
    if (!IsWrittenByLaunch(buffer) || claimed[buffer.id()]) return false;
    claimed[buffer.id()] = true;
    return true;
  };
  const int last_to_fail = LastToFail(source);
  const std::vector<int> last_use = LastUses(source);
  std::vector<ir::Update> late;
  for (const auto& [variable, value] : updates) {
    const Value buffer = BufferOf(value);
    const int read = last_read[variable.id()];
    const Value first = FirstInChain(buffer, last_use);
    const int written = IsWrittenByLaunch(first) ? first.producer()->position : -1;
    if (written >= 0 && written <= last_to_fail && UpdatedOperand(*first.producer())) {
      ir::Remarks::Add(
          *first.producer(),
          "The variable is copied, and not updated in place, since {:?} may still fail the run.",
          source.instructions()[last_to_fail].scope);
    }
    if ((read < written || (read == written && read >= 0 && CanOverwrite(first, variable))) &&
        written > last_to_fail && claim(buffer)) {
      function->AddUpdate(rewriter[variable], rewriter[value]);
    } else {
      // A parameter may be a variable that one of the last copies overwrites.
      late.push_back(
          {rewriter[variable], buffer.producer() ? rewriter[value] : copy(rewriter[value])});
    }
  }
  for (const Value result : source.results()) {
    function->AddResult(claim(BufferOf(result)) ? rewriter[result] : copy(rewriter[result]));
  }
  for (const auto& [variable, value] : late) function->AddUpdate(variable, copy(value));
  return function;
}

// What a launch's results and its scratch take, or nothing for one outside the arena.
using Places = std::vector<std::optional<Arena::Place>>;

std::unique_ptr<ir::Function> AssignOffsets(const ir::Function& source, const ir::Sizes& computed) {
  const std::vector<int> last_read = LastUses(source);
  std::vector<bool> outside(source.value_count());
  const auto mark_outside = [&](Value leaving) {
    const Value first = FirstInChain(leaving, last_read);
    for (; leaving != first; leaving = UpdatedOperand(*leaving.producer()))
      outside[leaving.id()] = true;
    outside[first.id()] = true;
  };
  for (const Value result : source.results()) mark_outside(BufferOf(result));
  for (const ir::Update& update : source.updates()) mark_outside(BufferOf(update.value));

  Arena arena;
  std::map<int, Arena::Place> live;                 // By buffer id.
  std::map<int, std::pair<Places, ir::Dim>> plans;  // With the scratch's bytes, by position.
  for (const Instruction& launch : source.instructions()) {
    if (!IsLaunch(launch)) continue;
    const auto dies = [&](Value buffer) {
      return live.contains(buffer.id()) && last_read[buffer.id()] <= launch.position;
    };
    const auto place = [&](Value result) {
      for (const Value operand : launch.operands) {
        const Value buffer = BufferOf(operand);
        if (dies(buffer) && CanOverwrite(result, buffer)) return live.extract(buffer.id()).mapped();
      }
      return arena.Allocate(AtBoundsOf(computed, result.type()));
    };
    auto& [places, scratch] = plans[launch.position];
    scratch = IsControlFlow(launch.op) ? ControlFlowScratchOffsets(launch, computed).back()
                                       : launch.schedule.scratch;
    for (const Value result : launch.results) {
      places.emplace_back();
      if (!outside[result.id()])
        places.back() = live.emplace(result.id(), place(result)).first->second;
    }
    if (scratch != 0) {
      const Arena::Place own = arena.Allocate(ir::Type::Of(DType::kUInt8, {scratch}));
      places.emplace_back(own);
      arena.Free(own);
    }
    for (const Value value : ir::Join(launch.operands, launch.results)) {
      if (const Value buffer = BufferOf(value); dies(buffer))
        arena.Free(live.extract(buffer.id()).mapped());
    }
  }

  ir::Dim reach = source.has_symbols() ? arena.bytes() : 0;
  return ir::Rewrite(source, [&](const Instruction& launch, const std::vector<Value>& operands,
                                 ir::Function& target) {
    if (!IsLaunch(launch)) return std::vector<Value>();
    const auto& [places, scratch] = plans[launch.position];
    ir::Schedule schedule = launch.schedule;
    schedule.scratch = scratch;
    schedule.arena = std::exchange(reach, 0);
    schedule.offsets.clear();
    for (const std::optional<Arena::Place>& place : places)
      schedule.offsets.push_back(place ? arena.OffsetOf(*place) : ir::kOutsideArena);
    return Clone(launch, target, operands, {.schedule = schedule});
  });
}

}  // namespace

std::unique_ptr<ir::Function> PlanMemory(const ir::Function& function, const ir::Sizes& computed) {
  if (std::ranges::all_of(function.instructions(), std::logical_not(), ir::CarryCount))
    return AssignOffsets(*InsertCopies(function), computed);
  return AssignOffsets(*InsertCopies(*ir::Rewrite(function, UpdateCarriesInPlace)), computed);
}

}  // namespace kerf::passes
