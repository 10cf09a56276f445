// The op with which the processes of a distributed run combine their tensors.
#pragma once

#include "kerf/base/api.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

// The sum of every rank's floats, or `x` itself in a process that runs alone. All ranks must run
// the same calls in the same order. The gradient is that of the sum of the ranks' losses.
KERF_API Tensor AllReduce(const Tensor& x);

}  // namespace kerf
