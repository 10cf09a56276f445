// Gives each op types that kernels compute in. Arithmetic on float16 and bfloat16 is done in
// float32. A product takes operands of the type that it sums in, and it and routines have at least
// 32 bits. Later passes may take a product's result to have its operands' type.
//
//   %0 = add %x, %y : f16[4]   =>   %0 = convert %x : f32[4]
//                                   %1 = convert %y : f32[4]
//                                   %2 = add %0, %1 : f32[4]
//                                   %3 = convert %2 : f16[4]
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> Legalize(const ir::Function& function);

}  // namespace kerf::passes
