// A 3×3 conv_kernel_grad by Winograd's method, turned round: for the transformed kernel it is
//
//   the sum over the tiles of (input · x · inputᵀ) ⊙ (outputᵀ · dy · output)
//
// and that is one batch of matrix products, which goes back through the kernel's transform.
#pragma once

#include <cstdint>
#include <optional>

#include "codegen/loop_nest.h"
#include "codegen/machine.h"
#include "ir/function.h"

namespace kerf::codegen {

// Nothing unless the anchor is such a gradient, and this is the cheaper way to it.
std::optional<ir::WinogradPlan> PlanWinogradGradient(const ir::Function& body,
                                                     const Machine& machine);

int64_t WinogradGradientScratchBytes(const ir::Function& body, const ir::WinogradPlan& plan);
LoopKernel LowerWinogradGradient(const ir::Function& body, const ir::WinogradPlan& plan,
                                 const Machine& machine);

}  // namespace kerf::codegen
