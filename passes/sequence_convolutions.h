// Winograd's convolution along one axis, as in a vocoder. A tile of 4 outputs takes r + 3
// multiplications for r taps. A longer window is cut into pieces of 4 taps, which share their
// tiles.
//
//   conv x, k: [7,c,f]   =>   if |x| is small throughout:
//                               v = each tile of x, at 7 points
//                               m = conv v, k at those points: [2,c,7,f], a group for each point
//                               each tile of the result, from m
//                             else: conv x, k
//
// A NaN or a huge value would spoil its neighbours, and so takes the second branch.
#pragma once

#include "ir/function.h"
#include "ir/machine.h"

namespace kerf::passes {

// For a `conv` whose kernel is the same in every call. It is null unless that is the cheaper.
ir::Value AsSequenceWinograd(const ir::Instruction& conv, ir::Value x, ir::Value kernel,
                             const ir::Machine& machine);

}  // namespace kerf::passes
