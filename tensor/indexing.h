// Reading and writing elements at positions that a program computes. These take no symbolic
// tensors: use them in a layer's Call, or in a function.
#pragma once

#include <cstdint>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

// numpy's x[..., i, j]: the indices broadcast against each other, and are for the axes from `axis`
// on. A negative one counts from the end, and one that is still outside its axis fails the run.
KERF_API Tensor Gather(const Tensor& x, const std::vector<Tensor>& indices, std::int64_t axis = 0);

enum class ScatterMode : std::uint8_t { kSet, kAdd, kMultiply, kMax, kMin };

// `x`, with the elements that Gather(x, indices) gives set to the updates, or combined with them.
KERF_API Tensor Scatter(const Tensor& x, const std::vector<Tensor>& indices, const Tensor& updates,
                        ScatterMode mode = ScatterMode::kSet);

// The part of `x` that begins at a scalar start on each axis. As in JAX, a negative start counts
// from the end, and a part that would stick out is moved back until it fits.
KERF_API Tensor DynamicSlice(const Tensor& x, const std::vector<Tensor>& starts,
                             const Sizes& shape);
// `x`, with such a part written over.
KERF_API Tensor UpdateSlice(const Tensor& x, const std::vector<Tensor>& starts, const Tensor& part);

// The results of these have a size that depends on values. A program sets memory aside for a bound
// on it. The JIT raises a bound that was too small, and an exported library returns a status.

// 0, 1, ..., stop - 1 as int32, for an integer scalar.
KERF_API Tensor ArangeTo(const Tensor& stop, std::int64_t bound = 1024);

// numpy's nonzero: for each axis, the positions of the elements that are not zero, as int32.
KERF_API std::vector<Tensor> Nonzero(const Tensor& x);

}  // namespace kerf
