// Conditions on values, which a program tests as it runs. One that fails ends the run before any
// variable has changed: with an Error that names the layer, or in a library with a status.
#pragma once

#include <cstdint>
#include <string>

#include "kerf/tensor/tensor.h"

namespace kerf::tensor {

// `x`, provided that `holds` is true throughout. It has the shape of `x`. In the message, {} stands
// for the first element at fault. The test runs only if something uses the result.
Tensor Checked(const Tensor& x, const Tensor& holds, std::string message);

// Whether each number, less any fraction, is in [low, end). NaN is not.
Tensor IsWithin(const Tensor& x, int64_t low, int64_t end);

// As int32, or as int64 if they are integers that may not fit that.
Tensor AsIndices(const Tensor& x);

// The same, counted from the start of an axis of that size, and checked to lie within it.
Tensor WrappedIndices(const Tensor& indices, const Size& size);

// Take for indices that are known to be right, or whose wrong rows go unused. None counts from the
// end, and none is checked: one outside the axis is clamped into it.
Tensor TakeClamped(const Tensor& x, const Tensor& indices, int64_t axis);

// In a trace: what is left of a division that truncates. It has the sign of x, unlike Mod's.
Tensor Fmod(const Tensor& x, const Tensor& y);

// The sum of OneHot(indices, classes) × weights over axis 1, or over the only axis. Its time goes
// with the indices plus the classes, and not with their product.
Tensor CountIndices(const Tensor& indices, int64_t classes, const Tensor& weights);

}  // namespace kerf::tensor
