// Gives each convolution, dot and pooling op to the first target that takes it, with the longest
// epilogue (elementwise ops and pooling) and the prologues (data movement) that the target will
// take too, and reorders operands into the layouts that its kernel wants.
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

// Whether computing the op again takes less time than fetching its result.
inline bool IsCheap(ir::Op op) {
  using enum ir::Op;
  return op == kAdd || op == kSub || op == kMul || op == kRelu || op == kRelu6 || op == kMax ||
         op == kMin || (op >= kEqual && op <= kSelect);
}

// A `serial` function runs within a task.
std::unique_ptr<ir::Function> ChooseKernels(const ir::Function& function,
                                            std::span<ir::Target* const> targets,
                                            bool serial = false);

// Appends `body` as a fusion that runs on the offered kernel, and returns its results.
std::vector<ir::Value> AppendKernel(ir::Function& function, const ir::KernelOffer& offer,
                                    std::vector<ir::Value> operands,
                                    std::shared_ptr<const ir::Function> body);

// Throws Error for a body that no target could be asked about.
std::optional<ir::KernelOffer> RequestKernel(ir::Target& target, const ir::KernelRequest& request);

}  // namespace kerf::passes
