// Attention, and what a transformer puts round it. These take no symbolic tensors: use them in a
// layer's Call, or in a function.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kerf/tensor/variable.h"

namespace kerf {

struct DotProductAttentionOptions {
  std::optional<double> scale{};  // By default 1 / sqrt(depth).
  // These broadcast to the scores, (batch, heads, query steps, key steps). A key is hidden where
  // any mask is false. Each is read where it is, so a mask for queries and one for keys cost no
  // more.
  std::vector<Tensor> masks{};
  Tensor bias{};
  // The first query stands at the key `position`, an integer scalar: with a cache, the number of
  // steps that were in it before.
  Tensor position{};
  bool causal = false;      // No query sees a later key.
  std::int64_t window = 0;  // Nor one that is so many steps away, unless this is zero.
  double dropout = 0;       // Of the weights. It draws on every call.
  Variable random_state{};  // For that: an int64 seed and counter. By default as for RandomUniform.
  // A query that sees no key gets zeros, or with this the mean of the values, as in JAX.
  bool averages_if_all_hidden = false;
};

// softmax(query · keyᵀ × scale + bias) · value, in one kernel that never holds all the scores. The
// operands are (batch, steps, heads, depth). Keys and values may have fewer heads, each of which
// then serves a group of neighbouring heads of the query.
KERF_API Tensor DotProductAttention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const DotProductAttentionOptions& options = {});

// Rotary embedding of (batch, steps, heads, depth): element i of a head and element i + depth / 2
// turn together, by the step's position × wavelength^(-2i / depth). `start` is the first step's.
KERF_API Tensor Rotary(const Tensor& x, const Tensor& start = 0, double wavelength = 10000);

// x / sqrt(mean(x²) + epsilon), over the last axis.
KERF_API Tensor RmsNormalize(const Tensor& x, double epsilon = 1e-6);

}  // namespace kerf
