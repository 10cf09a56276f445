// Asks each target for its offer on each convolution, dot and pooling op, with the longest epilogue
// (elementwise ops and pooling) and the prologues (data movement, or cheap arithmetic) that it will
// take too. The offer wins that takes the fewest cycles, with the reorders that it needs in each
// call and the loops for what it leaves out.
//
//   %0 = conv %x, %w                %0 = fusion %w {kernel=onednn(…)} : f32[...]{dabc64d}
//   %1 = add %0, %residual     =>   %1 = fusion %x, %0, %residual {kernel=onednn(…)} {
//   %2 = relu %1                      conv, add, relu
//                                   }
#pragma once

#include <memory>
#include <span>

#include "ir/function.h"
#include "ir/machine.h"
#include "ir/target.h"

namespace kerf::passes {

struct Targets {
  std::vector<ir::Target*> rivals;
  ir::Target* fallback = nullptr;  // For what none of those takes.
};

// A `serial` function runs within a task.
std::unique_ptr<ir::Function> ChooseKernels(const ir::Function& function, const Targets& targets,
                                            const ir::Machine& machine, bool serial = false);

// Appends `body` as a fusion that runs on the offered kernel, and returns its results.
std::vector<ir::Value> AppendKernel(ir::Function& function, const ir::KernelOffer& offer,
                                    std::vector<ir::Value> operands,
                                    std::shared_ptr<const ir::Function> body);

// Throws Error for a body that no target could be asked about.
std::optional<ir::KernelOffer> RequestKernel(ir::Target& target, const ir::KernelRequest& request);

}  // namespace kerf::passes
