// What went into a softmax or a sigmoid. As in Keras on TensorFlow, a cross-entropy works from
// that, whichever of the two it was and whatever its from_logits says.
#pragma once

#include "kerf/tensor/tensor.h"

namespace kerf::tensor {

// No tensor, unless `probabilities` is the very tensor that one of those two returned in a trace.
Tensor LogitsOf(const Tensor& probabilities);

}  // namespace kerf::tensor
