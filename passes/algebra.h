// The identities of elementwise arithmetic that `simplify` applies.
#pragma once

#include <vector>

#include "ir/function.h"

namespace kerf::passes {

// A simpler form of op(operands), or null. It may be a scalar where the op's result is not.
ir::Value SimplerArithmetic(ir::Op op, const std::vector<ir::Value>& operands);

}  // namespace kerf::passes
