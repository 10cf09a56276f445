// Gives every intermediate value an offset in one arena. Memory is reused once its last reader has
// run, or by that reader itself where its kernel works in place.
//
//   %0 = fusion %x {offsets=[0]}
//   %1 = fusion %0 {in_place=[0], offsets=[0]}
//   %2 = fusion %1 {offsets=[-1]}
//   return %2
//
// A result is written straight to the caller's memory, and an update straight to its variable (the
// offset -1). Where that cannot be, because the old value is still needed or a value is wanted in
// two places, a `copy` at the end does it.
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

// `computed` has the symbols that the whole program computes.
std::unique_ptr<ir::Function> PlanMemory(const ir::Function& function, const ir::Sizes& computed);

}  // namespace kerf::passes
