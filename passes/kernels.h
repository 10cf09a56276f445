// Gives each convolution, dot and pooling op to the first target that takes it, with the longest
// epilogue of elementwise ops that the target will take too, and reorders operands into the layouts
// that its kernel wants.
//
//   %0 = conv %x, %w                %0 = fusion %w {kernel="onednn reorder"} : f32[...]{dabc64d}
//   %1 = add %0, %residual     =>   %1 = fusion %x, %0, %residual {kernel="onednn brg_conv"} {
//   %2 = relu %1                      conv, add, relu
//                                   }
#pragma once

#include <memory>
#include <span>

#include "ir/function.h"
#include "ir/target.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> ChooseKernels(const ir::Function& function,
                                            std::span<ir::Target* const> targets);

// Appends `body` as a fusion that runs on the offered kernel, and returns its results.
std::vector<ir::Value> AppendKernel(ir::Function& function, const ir::KernelOffer& offer,
                                    std::vector<ir::Value> operands,
                                    std::shared_ptr<const ir::Function> body);

}  // namespace kerf::passes
