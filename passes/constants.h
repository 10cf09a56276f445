// Evaluates at compile time what depends on constants alone.
//
//   %0 = constant 2
//   %1 = constant 3     =>   %2 = constant 6
//   %2 = mul %0, %1
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> FoldConstants(const ir::Function& function);

}  // namespace kerf::passes
