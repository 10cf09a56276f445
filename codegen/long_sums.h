// The loops of a contraction whose terms run across memory, as a weight gradient's do. Tasks share
// the terms out and take them a block at a time, each into sums of its own, which go through the
// epilogue once they are added up.
#pragma once

#include <cstdint>
#include <memory>

#include "codegen/elements.h"
#include "codegen/loop_nest.h"
#include "codegen/machine.h"
#include "ir/function.h"

namespace kerf::codegen {

// sums + leftᵀ · right, over the last two axes. The first block's leaves the sums unread.
std::unique_ptr<ir::Function> AddingProduct(const ir::Type& left, const ir::Type& right,
                                            const ir::Type& sums, bool is_first = false);

// Adds up what `count` tasks have left at one place of their scratch, `step` elements apart.
int SumOverTasks(Elements& nest, DType dtype, const Affine& first, int64_t count, int64_t step);

// The anchor is a conv_kernel_grad that is channelwise or has no groups, or a dot with no batch.
int64_t LongSumScratchBytes(const ir::Function& body, const Machine& machine);

// The body has no composites.
LoopKernel LowerLongSum(const ir::Function& body, const Machine& machine);

}  // namespace kerf::codegen
