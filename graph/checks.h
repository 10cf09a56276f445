// Conditions on values, which a program tests as it runs. One that fails ends the run before any
// variable has changed: with an Error that names the layer, or in a library with a status.
#pragma once

#include <cstdint>
#include <string>

#include "kerf/graph/tensor.h"

namespace kerf::graph {

// `x`, provided that `holds` is true throughout. It has the shape of `x`. In the message, {} stands
// for the first element at fault. The test runs only if something uses the result.
Tensor Checked(const Tensor& x, const Tensor& holds, std::string message);

// Whether each number, less any fraction, is in [low, end). NaN is not.
Tensor IsWithin(const Tensor& x, int64_t low, int64_t end);

// As int32, or as int64 if they are integers that may not fit that.
Tensor AsIndices(const Tensor& x);

// Take for indices that are known to be right, or whose wrong rows go unused. None counts from the
// end, and none is checked: one outside the axis is clamped into it.
Tensor TakeClamped(const Tensor& x, const Tensor& indices, int64_t axis);

}  // namespace kerf::graph
