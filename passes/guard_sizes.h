// Has each `range` test what later ops assume of the size that it computes. The sizes that inputs
// give are tested before the run.
//
//   %0 = range %count : i32[k..9]     =>     %0 = range %count {slacks=[k..9-2]} : i32[k..9]
//   %1 = slice %0 : i32[2]
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> GuardSizes(const ir::Function& function);

}  // namespace kerf::passes
