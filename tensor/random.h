// Random tensors, and the seed that makes a whole run repeatable.
#pragma once

#include <cstdint>

#include "kerf/base/api.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

// Seeds every initializer, layer and draw from now on that has no seed of its own.
KERF_API void SetRandomSeed(std::uint64_t seed);
// A fresh seed from that sequence, for shuffling and the like.
KERF_API std::uint64_t NextRandomSeed();

// These give other numbers on each run of a program, and for each element under Vmap. Inside Call
// they advance a state that is one of the layer's variables; elsewhere, one that the process
// shares.
KERF_API Tensor RandomUniform(const Sizes& shape, double minval = 0, double maxval = 1,
                              DType dtype = DType::kFloat32);
KERF_API Tensor RandomNormal(const Sizes& shape, double mean = 0, double stddev = 1,
                             DType dtype = DType::kFloat32);

// `count` classes, drawn from the softmax of the last axis, whose place they take.
KERF_API Tensor RandomCategorical(const Tensor& logits, std::int64_t count);
struct SampleOptions {
  double temperature = 1;  // Zero takes the likeliest class.
  std::int64_t top_k = 0;  // Only among so many of the likeliest, unless this is zero.
  double top_p = 1;        // Only among the fewest of the likeliest that have so much probability.
};

// One class from the softmax of the last axis, as int32. Unlike RandomCategorical it cannot fail,
// and so lets a cache be updated in place. A row with a NaN gives one of its classes.
KERF_API Tensor Sample(const Tensor& logits, const SampleOptions& options = {});

KERF_API Tensor RandomShuffle(const Tensor& x, std::int64_t axis = 0);

}  // namespace kerf
