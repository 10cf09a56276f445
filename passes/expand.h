// Spells out what no target took whole, in ops that loops can compute: composites, and the dots
// that every target declined.
//
//   %0 = silu %x   =>   %0 = sigmoid %x
//                       %1 = mul %x, %0
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> ExpandComposites(const ir::Function& function);

}  // namespace kerf::passes
