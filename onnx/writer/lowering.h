// Spells the ops that ONNX lacks in those that it has, and in the types that runtimes implement.
//
//   %0 = log1p %x            =>   a log, with the error of rounding 1 + x divided out
//   %0 = gather %t, %i       =>   the same, with %i clamped unless it was checked
//   %0 = add %x, %y : u8[4]  =>   the same in i32
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::onnx {

// It runs the pipeline's first passes too. Throws Error.
std::unique_ptr<ir::Function> LowerForOnnx(const ir::Function& function);

}  // namespace kerf::onnx
