// The loops of a contraction whose terms run across memory, as a weight gradient's do. Tasks share
// the terms out and take them a block at a time, each into sums of its own, which go through the
// epilogue once they are added up.
#pragma once

#include <cstdint>

#include "codegen/loop_nest.h"
#include "codegen/machine.h"
#include "ir/function.h"

namespace kerf::codegen {

// The anchor is a conv_kernel_grad that is channelwise or has no groups, or a dot with no batch.
int64_t LongSumScratchBytes(const ir::Function& body, const Machine& machine);

// The body has no composites.
LoopKernel LowerLongSum(const ir::Function& body, const Machine& machine);

}  // namespace kerf::codegen
