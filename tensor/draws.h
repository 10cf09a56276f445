// The draw that all random ops begin with.
#pragma once

#include "kerf/tensor/variable.h"

namespace kerf::tensor {

// In a trace: floats in [0, 1). It advances `state`, which is by default the layer's or the
// process's.
Tensor DrawUnit(const Sizes& shape, DType dtype, Variable state = {});

}  // namespace kerf::tensor
