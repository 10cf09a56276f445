// Gives dots and convolutions the narrow operands that front ends and `legalize` have widened.
#pragma once

#include <memory>

#include "ir/function.h"
#include "ir/machine.h"
#include "passes/product_options.h"

namespace kerf::passes {

// Where both operands are quantized it makes the products of integer_products.h, and then follows
// requantize.h. Where the weights alone are, see narrow_weights.h.
std::unique_ptr<ir::Function> NarrowProducts(const ir::Function& function,
                                             const ProductOptions& options,
                                             const ir::Machine& machine);

}  // namespace kerf::passes
