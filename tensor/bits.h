// Ops on the bits of integers and booleans. These take no symbolic tensors.
#pragma once

#include "kerf/base/api.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

KERF_API Tensor BitwiseAnd(const Tensor& x, const Tensor& y);
KERF_API Tensor BitwiseOr(const Tensor& x, const Tensor& y);
KERF_API Tensor BitwiseXor(const Tensor& x, const Tensor& y);

// A shift by a negative count, or by the width or more, leaves none of the bits.
KERF_API Tensor LeftShift(const Tensor& x, const Tensor& count);
KERF_API Tensor RightShift(const Tensor& x, const Tensor& count);

// The same bits as another type of their width, which may be a float.
KERF_API Tensor Bitcast(const Tensor& x, DType dtype);

}  // namespace kerf
