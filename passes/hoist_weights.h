// Moves the work that is the same on every call into one `prepare` region, which runs only when a
// variable that it reads has been written. Work that is the same in every iteration of a loop
// moves out of the loop first. Nothing moves out of an `if`.
//
//   %0 = mul %w, %scale             %0 = prepare %w, %scale {
//   %1 = dot %x, %0            =>     mul
//                                   }
//                                   %1 = dot %x, %0
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> HoistWeights(const ir::Function& function);

}  // namespace kerf::passes
