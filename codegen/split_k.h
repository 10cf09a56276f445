// The split-K GEMM, for a contraction whose reduction axis runs across memory, as a weight
// gradient's does. Tasks share that axis out and take it a block at a time, each into partial sums
// of its own, which go through the epilogue once they are added up.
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

// Adds up what `count` tasks have left at one place of their scratch, `stride` elements apart.
int SumOverTasks(Elements& nest, DType dtype, const Affine& first, int64_t count, int64_t stride,
                 int guard);

// The anchor is a conv_kernel_grad that has no groups, or a dot with no batch.
ir::SplitKPlan PlanSplitK(const ir::Function& body, const Machine& machine);
// The anchor is a channelwise conv_kernel_grad.
ir::ChannelwiseSplitKPlan PlanChannelwiseSplitK(const ir::Function& body, const Machine& machine);

int64_t ScratchBytes(const ir::Function& body, const ir::SplitKPlan& plan);
int64_t ScratchBytes(const ir::Function& body, const ir::ChannelwiseSplitKPlan& plan);

// The body has no composites.
LoopKernel Lower(const ir::Function& body, const ir::SplitKPlan& plan, const Machine& machine);
LoopKernel Lower(const ir::Function& body, const ir::ChannelwiseSplitKPlan& plan,
                 const Machine& machine);

}  // namespace kerf::codegen
