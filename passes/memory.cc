#include "passes/memory.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "ir/buffer.h"
#include "ir/rewriter.h"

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
    if (!ir::Contains(launch.schedule.in_place, i) || operand.shape() != result.shape() ||
        operand.type().bytes() != result.type().bytes()) {
      return false;
    }
  }
  return true;
}

// A carry of which an iteration changes only some elements, as it does a cache, keeps one buffer.
std::vector<Value> UpdateCarriesInPlace(const Instruction& loop, const std::vector<Value>& operands,
                                        ir::Function& target) {
  if (CarryCount(loop) == 0) return {};
  const std::vector<int> last_read = LastReads(loop.body());
  ir::Schedule schedule = loop.schedule;
  schedule.in_place.clear();
  for (int64_t i = 0; IsCarry(loop, i); ++i) {
    const Value before = loop.body().parameters()[i].value;
    const Value after = BufferOf(loop.body().results()[i]);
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
  std::vector<ir::Update> late;
  for (const auto& [variable, value] : updates) {
    const Value buffer = BufferOf(value);
    const int read = last_read[variable.id()];
    const int written = IsWrittenByLaunch(buffer) ? buffer.producer()->position : -1;
    if ((read < written || (read == written && read >= 0 && CanOverwrite(buffer, variable))) &&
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

// Best fit over the gaps between live buffers.
class Arena {
 public:
  int64_t Allocate(int64_t bytes) {
    bytes = ir::AlignedBytes(bytes);
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit == by_size_.end()) return std::exchange(top_, top_ + bytes);
    const auto [size, offset] = *fit;
    RemoveGap(offset);
    if (size > bytes) AddGap(offset + bytes, size - bytes);
    return offset;
  }

  void Free(int64_t offset, int64_t bytes) {
    int64_t end = offset + ir::AlignedBytes(bytes);
    if (gaps_.contains(end)) end += RemoveGap(end);
    if (const auto after = gaps_.lower_bound(offset); after != gaps_.begin()) {
      const auto [start, size] = *std::prev(after);
      if (start + size == offset) offset -= RemoveGap(start);
    }
    if (end == top_) {
      top_ = offset;
    } else {
      AddGap(offset, end - offset);
    }
  }

 private:
  void AddGap(int64_t offset, int64_t size) {
    gaps_[offset] = size;
    by_size_.emplace(size, offset);
  }

  int64_t RemoveGap(int64_t offset) {
    const int64_t size = gaps_.extract(offset).mapped();
    by_size_.erase({size, offset});
    return size;
  }

  int64_t top_ = 0;                                // All above it is free.
  std::map<int64_t, int64_t> gaps_;                // Sizes, by offset.
  std::set<std::pair<int64_t, int64_t>> by_size_;  // The same, as (size, offset).
};

std::unique_ptr<ir::Function> AssignOffsets(const ir::Function& source) {
  const std::vector<int> last_read = LastReads(source);
  std::vector<bool> outside(source.value_count());
  for (const Value result : source.results()) outside[BufferOf(result).id()] = true;
  for (const ir::Update& update : source.updates()) outside[BufferOf(update.value).id()] = true;

  Arena arena;
  std::map<int, int64_t> live;  // Offsets, by buffer id.
  return ir::Rewrite(source, [&](const Instruction& launch, const std::vector<Value>& operands,
                                 ir::Function& target) {
    if (!IsLaunch(launch)) return std::vector<Value>();
    const auto dies = [&](Value buffer) {
      return live.contains(buffer.id()) && last_read[buffer.id()] <= launch.position;
    };
    const auto place = [&](Value result) {
      for (const Value operand : launch.operands) {
        const Value buffer = BufferOf(operand);
        if (dies(buffer) && CanOverwrite(result, buffer)) return live.extract(buffer.id()).mapped();
      }
      return arena.Allocate(result.type().bytes());
    };
    ir::Schedule schedule = launch.schedule;
    schedule.offsets.clear();
    if (IsControlFlow(launch.op)) schedule.scratch = ControlFlowScratchOffsets(launch).back();
    for (const Value result : launch.results) {
      if (!outside[result.id()]) live.emplace(result.id(), place(result));
      schedule.offsets.push_back(outside[result.id()] ? ir::kOutsideArena : live[result.id()]);
    }
    if (schedule.scratch > 0) {
      schedule.offsets.push_back(arena.Allocate(schedule.scratch));
      arena.Free(schedule.offsets.back(), schedule.scratch);
    }
    for (const std::vector<Value>* values : {&launch.operands, &launch.results}) {
      for (const Value value : *values) {
        if (const Value buffer = BufferOf(value); dies(buffer)) {
          arena.Free(live.extract(buffer.id()).mapped(), buffer.type().bytes());
        }
      }
    }
    return Clone(launch, target, operands, {.schedule = schedule});
  });
}

}  // namespace

std::unique_ptr<ir::Function> PlanMemory(const ir::Function& function) {
  if (std::ranges::all_of(function.instructions(), std::logical_not(), ir::CarryCount))
    return AssignOffsets(*InsertCopies(function));
  return AssignOffsets(*InsertCopies(*ir::Rewrite(function, UpdateCarriesInPlace)));
}

}  // namespace kerf::passes
