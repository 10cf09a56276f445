// Reverse-mode differentiation: replaces each `gradient` with the ordinary ops that compute it,
// then drops the markers `stop_gradient` and `custom_gradient`. A gradient may be inside a `map` or
// go through one, so those are vectorized in the same sweep.
//
//   %0 = tanh %x                %0 = tanh %x
//   %1 = gradient %0, %x   =>   %1 = mul %0, %0
//                               %2 = sub 1, %1
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> Differentiate(const ir::Function& function);

}  // namespace kerf::passes
