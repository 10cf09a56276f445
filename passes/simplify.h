// Algebra, constant folding, common subexpressions and dead code, until none finds anything more.
// No rule changes what a NaN or an infinity gives, so `x * 0` stays. A zero may change its sign.
//
//   %0 = pad %x, 0 {low=[0,1,1,0], high=[0,1,1,0]}
//   %1 = conv %0, %w {low=[0,0], high=[0,0]}     =>   %0 = conv %x, %w {low=[1,1], high=[1,1]}
//   %2 = mul %1, 1
//
// Afterwards no instruction but a constant, control flow or a host call touches an empty tensor.
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> Simplify(const ir::Function& function);

}  // namespace kerf::passes
