// Which values of a fused program share memory.
#pragma once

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

inline bool IsWrittenByStep(Value buffer) {
  return buffer.producer() != nullptr && IsStep(*buffer.producer());
}

}  // namespace kerf::ir
