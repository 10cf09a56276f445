// Has the machine's dot instruction for bfloat16 multiply what has been rounded to that. With that
// precision among the options it rounds other operands too, where that is the faster.
//
//   dot(x, w) => dot(convert(x): bf16, convert(w): bf16): f32
#pragma once

#include <memory>

#include "ir/function.h"
#include "ir/machine.h"
#include "passes/product_options.h"

namespace kerf::passes {

bool TakesBFloat16(const ir::Instruction& op, bool has_fixed_weights, const ProductOptions& options,
                   const ir::Machine& machine);

std::unique_ptr<ir::Function> LowerPrecision(const ir::Function& function,
                                             const ProductOptions& options,
                                             const ir::Machine& machine);

}  // namespace kerf::passes
