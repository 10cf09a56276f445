// Where the values of a fused program are in memory.
#pragma once

#include <algorithm>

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
inline bool IsStep(const Instruction& instruction) {
  const Op op = instruction.op;
  return op != Op::kReshape && op != Op::kConstant && op != Op::kPrepare;
}

// In program order, each scan before the steps of its body.
inline std::vector<const Instruction*> AllSteps(const Function& function) {
  std::vector<const Instruction*> steps;
  for (const Instruction& instruction : function.instructions()) {
    if (IsStep(instruction)) steps.push_back(&instruction);
    if (instruction.op != Op::kScan) continue;
    for (const Instruction* inner : AllSteps(*instruction.body)) steps.push_back(inner);
  }
  return steps;
}

inline bool IsWrittenByStep(Value buffer) {
  return buffer.producer() != nullptr && IsStep(*buffer.producer());
}

inline int64_t AlignedBytes(int64_t bytes) {
  return (std::max<int64_t>(bytes, 1) + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

// How much memory the offsets of a planned function reach.
inline int64_t ArenaBytes(const Function& planned) {
  int64_t bytes = 0;
  for (const Instruction& step : planned.instructions()) {
    const Dims& offsets = step.attributes.offsets;
    for (size_t i = 0; i < offsets.size(); ++i) {
      const int64_t size =
          i < step.results.size() ? step.results[i].type().bytes() : step.attributes.scratch;
      if (offsets[i] != kOutsideArena) bytes = std::max(bytes, offsets[i] + size);
    }
  }
  return bytes;
}

// A scan's scratch is its body's arena, once for each task, then a second buffer for each carry:
// steps write to that and to the result by turns. Returns where each of those begins, then where
// the last ends.
inline Dims ScanScratchOffsets(const Instruction& scan) {
  Dims offsets = {AlignedBytes(ArenaBytes(*scan.body)) *
                  std::max<int64_t>(scan.attributes.tasks, 1)};
  for (int64_t i = 0; i < scan.attributes.carries; ++i) {
    offsets.push_back(offsets.back() + AlignedBytes(scan.results[i].type().bytes()));
  }
  return offsets;
}

}  // namespace kerf::ir
