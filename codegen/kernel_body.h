// What targets ask of the body of a kernel.
#pragma once

#include <cstdint>

#include "ir/cost_model.h"
#include "ir/function.h"

namespace kerf::codegen {

// The first op of a kernel's body for which IsAnchor holds.
const ir::Instruction& AnchorOf(const ir::Function& body);

// The pooling op that a convolution's epilogue holds, or null.
const ir::Instruction* FusedPool(const ir::Function& body);

// Whether a kernel's rows can be the whole windows of that op.
bool FitsInTile(const ir::Instruction& pool, const ir::Instruction& anchor,
                const ir::CostModel& costs);

// The parameters of which each iteration reads only the element whose place it writes.
ir::Dims ReadAtSameIndex(const ir::Function& body);

// Whether neighbours along the axis are neighbours in memory, behind any prologue.
bool RunsThroughMemory(ir::Value x, int64_t axis);

// Whether arithmetic leads up to the anchor's first operand, and not just data movement.
bool ComputesOperand(const ir::Instruction& anchor);

}  // namespace kerf::codegen
