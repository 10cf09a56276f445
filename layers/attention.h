// Attention of queries to values.
#pragma once

#include <cstdint>
#include <optional>

#include "kerf/graph/layer.h"
#include "kerf/ir/api.h"

namespace kerf::layers {

struct MultiHeadAttentionOptions {
  std::optional<std::int64_t> value_dim{};  // By default, key_dim.
  double dropout = 0;
  bool use_bias = true;
  Ints output_shape{};    // Of each step. By default, the query's features.
  Ints attention_axes{};  // By default, all between the batch and the features.
  Initializer kernel_initializer = "glorot_uniform", bias_initializer = "zeros";
  Regularizer kernel_regularizer{}, bias_regularizer{};
  Constraint kernel_constraint{}, bias_constraint{};
  std::optional<std::int64_t> seed{};
  KERF_LAYER_OPTIONS;
};

// The input is the query, and the rest are Keras's arguments:
//
//   attention(x, {.arguments = {{"value", x}, {"use_causal_mask", true}}})
//
// The others are "key", "query_mask", "value_mask", "key_mask", "attention_mask" and
// "return_attention_scores".
KERF_API Ref<Layer> MultiHeadAttention(std::int64_t num_heads, std::int64_t key_dim,
                                       const MultiHeadAttentionOptions& options = {});

}  // namespace kerf::layers
