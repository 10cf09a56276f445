// Takes each slice of a batch through the whole program by itself, forwards and backwards, where no
// layer couples the samples. Activations stay in the cache, and short kernels, as in a recurrent
// step, need no barriers. A sum over the samples, such as a weight's gradient, gets a term from
// each slice.
//
//   %0 = conv %x, %w : [128,26,26,32]           %terms = parallel %x, %w {parts=32, tasks=2} {
//   …                                     =>      %0 = conv %slice, %w : [4,26,26,32]
//   %dw = conv_kernel_grad %x, %dy                …
//                                                 return conv_kernel_grad %slice, %dy
//                                               }
//                                               %dw = reduce_sum %terms {axes=[0]}
#pragma once

#include <cstdint>
#include <memory>

#include "ir/function.h"
#include "ir/machine.h"

namespace kerf::passes {

// Where it pays. The batch is the first axis of the first input.
std::unique_ptr<ir::Function> SliceBatch(const ir::Function& function, const ir::Machine& machine);

// Whether it pays or not. Null unless the program can be cut into so many.
std::unique_ptr<ir::Function> SliceBatchInto(const ir::Function& function, int64_t count,
                                             int threads);

}  // namespace kerf::passes
