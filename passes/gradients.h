// Each op's gradient, written in ordinary ops.
#pragma once

#include <cstddef>
#include <vector>

#include "ir/function.h"

namespace kerf::passes {

// The gradient for one float operand, given those of the results (null where there is none).
// Returns null where it is zero everywhere, and throws Error for an op that has no gradient.
ir::Value OperandGradient(const ir::Instruction& instruction, const std::vector<ir::Value>& dys,
                          size_t operand);

}  // namespace kerf::passes
