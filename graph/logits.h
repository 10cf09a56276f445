// What went into a softmax or a sigmoid, from which a cross-entropy is computed more accurately.
#pragma once

#include "kerf/graph/tensor.h"

namespace kerf::graph {

// No tensor, unless `probabilities` is traced and came straight from that function. The softmax
// must have been over `axis` alone.
Tensor SoftmaxLogits(const Tensor& probabilities, int64_t axis = -1);
Tensor SigmoidLogits(const Tensor& probabilities);

}  // namespace kerf::graph
