// The loops of a winograd_conv: transform tiles of the input, multiply them by the kernel as one
// batch of matrix products, and transform those into tiles of the output, through the epilogue.
#pragma once

#include "codegen/loop_nest.h"
#include "codegen/machine.h"
#include "ir/function.h"

namespace kerf::codegen {

ir::WinogradPlan PlanWinograd(const ir::Function& body, const Machine& machine);

// The layout that LowerWinograd wants the kernel in.
ir::Layout WinogradKernelLayout(const ir::WinogradPlan& plan, const Machine& machine);
int64_t WinogradScratchBytes(const ir::Function& body, const ir::WinogradPlan& plan);

// The body has no composites.
LoopKernel LowerWinograd(const ir::Function& body, const ir::WinogradPlan& plan,
                         const Machine& machine);

}  // namespace kerf::codegen
