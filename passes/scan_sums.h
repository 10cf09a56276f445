// Turns a carry that only adds up a product or a sum from each iteration, as a recurrent weight's
// gradient does, into one over all the iterations, after the scan.
//
//   %sum = scan %zero, %hs, … {                     %dzs = scan … { return %dz }
//     %0 = dot %h, %dz {contract=[0]}         =>    %sum = dot %hs, %dzs {contract=[0, 1]}
//     return add %carry, %0
//   }
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> SumAfterScans(const ir::Function& function);

}  // namespace kerf::passes
