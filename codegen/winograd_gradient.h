// A 3×3 conv_kernel_grad by Winograd's method, turned round: for the transformed kernel it is
//
//   the sum over the squares of (input · x · inputᵀ) ⊙ (outputᵀ · dy · output)
//
// and that is one batch of matrix products, which goes back through the kernel's transform.
#pragma once

#include <cstdint>
#include <optional>

#include "codegen/loop_nest.h"
#include "codegen/machine.h"
#include "ir/function.h"

namespace kerf::codegen {

// The side of the squares, if the op is such a gradient and this is the cheaper way to it.
std::optional<int64_t> WinogradGradientSide(const ir::Instruction& op);

// For a body whose anchor has one.
int64_t WinogradGradientScratchBytes(const ir::Function& body, const Machine& machine);
LoopKernel LowerWinogradGradient(const ir::Function& body, const Machine& machine);

}  // namespace kerf::codegen
