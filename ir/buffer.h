// Where the values of a fused program are in memory.
#pragma once

#include <algorithm>

#include "ir/control_flow.h"
#include "ir/function.h"

namespace kerf::ir {

// The offset of a result that is written straight to the caller's memory or to a variable.
inline constexpr int64_t kOutsideArena = -1;

// Of every offset in the arena: a cache line, and the widest vector.
inline constexpr int64_t kBufferAlignment = 64;

// The value whose memory this one is: a reshape moves nothing.
inline Value BufferOf(Value value) {
  while (const Instruction* reshape = value.ProducedBy(Op::kReshape)) value = reshape->operands[0];
  return value;
}

// Whether the instruction does work during a call, and writes memory of its own.
inline bool IsLaunch(const Instruction& instruction) {
  const Op op = instruction.op;
  return op != Op::kReshape && op != Op::kConstant && op != Op::kPrepare;
}

// In program order, each loop before the launches of its regions.
inline std::vector<const Instruction*> AllLaunches(const Function& function) {
  std::vector<const Instruction*> launches;
  for (const Instruction& instruction : function.instructions()) {
    if (IsLaunch(instruction)) launches.push_back(&instruction);
    if (!IsControlFlow(instruction.op)) continue;
    for (const auto& region : instruction.regions)
      launches = Join(std::move(launches), AllLaunches(*region));
  }
  return launches;
}

inline bool IsWrittenByLaunch(Value buffer) {
  return buffer.producer() != nullptr && IsLaunch(*buffer.producer());
}

inline int64_t AlignedBytes(int64_t bytes) {
  return (std::max<int64_t>(bytes, 1) + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

// How much memory the offsets of a planned function reach.
inline int64_t ArenaBytes(const Function& planned) {
  int64_t bytes = 0;
  for (const Instruction& launch : planned.instructions()) {
    const Dims& offsets = launch.schedule.offsets;
    for (size_t i = 0; i < offsets.size(); ++i) {
      const int64_t size =
          i < launch.results.size() ? launch.results[i].type().bytes() : launch.schedule.scratch;
      if (offsets[i] != kOutsideArena) bytes = std::max(bytes, offsets[i] + size);
    }
  }
  return bytes;
}

// The scratch of a control-flow op is an arena for its regions, once for each task, then a second
// buffer for each carry that is not updated in place: iterations write to that and to the result by
// turns. Returns where each carry's begins, then where the last ends.
inline Dims ControlFlowScratchOffsets(const Instruction& op) {
  int64_t arena = 0;
  for (const auto& region : op.regions) arena = std::max(arena, ArenaBytes(*region));
  Dims offsets = {AlignedBytes(arena) * std::max<int64_t>(op.schedule.tasks, 1)};
  for (int64_t i = 0; IsCarry(op, i); ++i) {
    const bool has_spare = !Contains(op.schedule.in_place, i);
    offsets.push_back(offsets.back() +
                      (has_spare ? AlignedBytes(op.results[i].type().bytes()) : 0));
  }
  return offsets;
}

}  // namespace kerf::ir
