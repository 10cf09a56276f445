// Integers of fewer than 8 bits, as files pack them.
#pragma once

#include <cstdint>

#include "kerf/tensor/tensor.h"

namespace kerf::tensor {

// In a trace: the first `count` fields of the bytes along the last axis, the lowest bits first.
// They are int8 or uint8, and passes can see how few bits they have.
Tensor BitFields(const Tensor& bytes, int bits, int64_t count, bool are_signed);

}  // namespace kerf::tensor
