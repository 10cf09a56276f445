// A convolution with very few filters, as at the end of a decoder, would leave most of each vector
// idle. As a product, its taps fill them: each pixel is multiplied by the whole window at once.
//
//   conv x, k: [3,3,32,1]   =>   z = dot x, k as [32,9];  then the sum of z's 9 shifted planes
//   its kernel's gradient   =>   dot of x with 9 shifted planes of dy
#pragma once

#include "ir/function.h"
#include "ir/machine.h"

namespace kerf::passes {

// For a `conv` or a `conv_kernel_grad`, given its operands. It is null unless that is the cheaper.
ir::Value WithTapsAsColumns(const ir::Instruction& op, ir::Value x, ir::Value other,
                            const ir::Machine& machine);

}  // namespace kerf::passes
