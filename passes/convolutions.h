// Rewrites convolutions into the forms that generated kernels are fastest at.
//
// - A 3×3 convolution becomes Winograd's, where that is the cheaper. So does one along a sequence:
// see sequence_convolutions.h.
// - A transposed convolution becomes a plain one for each phase of its stride, so that nothing is
//   multiplied by the zeros between its inputs. A depthwise one has a kernel of its own.
// - One with very few filters becomes a product: see narrow_convolutions.h.
// - An input of few channels is padded in memory, so that a row of the window is one run.
#pragma once

#include <cstdint>
#include <memory>

#include "ir/function.h"
#include "ir/machine.h"
#include "passes/product_options.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> LowerConvolutions(const ir::Function& function,
                                                const ProductOptions& options,
                                                const ir::Machine& machine);

}  // namespace kerf::passes
