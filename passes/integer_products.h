// A product of two quantized operands as one of integers, in the types that the machine multiplies.
// With VNNI, for unsigned activations `a` and signed weights `b`:
//
//   dot((a - zero) * s, b * t) => convert(dot(a, b) - zero * reduce_sum(b)) * (s * t)
//
// Without a dot instruction for bytes, `a - zero` becomes an int16. Nothing saturates.
#pragma once

#include "ir/machine.h"
#include "passes/quantized.h"

namespace kerf::passes {

// For a dot or a conv that gives float32 or int32. Null if a table varies along what is summed, or
// the sums might not fit.
ir::Value AsIntegerProduct(const ir::Instruction& product, Quantized left, Quantized right,
                           const ir::Machine& machine);

}  // namespace kerf::passes
