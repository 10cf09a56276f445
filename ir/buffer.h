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

// The parameter whose memory this value is, or null.
inline const Parameter* ParameterBehind(Value value) {
  const Value buffer = BufferOf(value);
  if (buffer.producer() != nullptr) return nullptr;
  return &buffer.function().parameters()[buffer.function().PositionOf(buffer)];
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
  return CeilDivide(std::max<int64_t>(bytes, 1), kBufferAlignment) * kBufferAlignment;
}
inline Dim AlignedBytes(const Dim& bytes) {
  if (const auto number = bytes.constant()) return AlignedBytes(*number);
  return CeilDivide(bytes, kBufferAlignment) * kBufferAlignment;
}

// How much memory the offsets of a planned function reach.
Dim ArenaBytes(const Function& planned);

// The type with each size that mentions one of the symbols at its bound. Memory is set aside before
// a program has computed its own sizes.
Type AtBoundsOf(const Sizes& symbols, const Type& type);

// The scratch of a control-flow op is an arena for its regions, once for each task, then a second
// buffer for each carry that is not updated in place: iterations write to that and to the result by
// turns. Returns where each carry's begins, then where the last ends.
Sizes ControlFlowScratchOffsets(const Instruction& op, const Sizes& at_bounds = {});

// Whether it is a kernel that changes only some elements of an operand, and which operand that is.
Value UpdatedOperand(const Instruction& launch);

}  // namespace kerf::ir
