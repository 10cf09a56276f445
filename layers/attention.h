// Attention of queries to values.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"

namespace kerf::layers {

struct MultiHeadAttentionOptions {
  std::optional<std::int64_t> value_dim{};  // By default, key_dim.
  double dropout = 0;
  bool use_bias = true;
  Ints output_shape{};    // Of each step. By default, the query's features.
  Ints attention_axes{};  // By default, all between the batch and the features.
  std::optional<std::int64_t> sliding_window{};  // A query sees only the keys nearer than this.
  Initializer kernel_initializer = "glorot_uniform", bias_initializer = "zeros";
  Regularizer kernel_regularizer{}, bias_regularizer{};
  Constraint kernel_constraint{}, bias_constraint{};
  bool use_gate = false;  // Scales each head's result by a sigmoid of the query.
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

struct GroupQueryAttentionOptions {
  double dropout = 0;
  bool use_bias = true;
  std::optional<std::int64_t> sliding_window{};
  Initializer kernel_initializer = "glorot_uniform", bias_initializer = "zeros";
  Regularizer kernel_regularizer{}, bias_regularizer{};
  Constraint kernel_constraint{}, bias_constraint{};
  bool use_gate = false;
  std::optional<std::int64_t> seed{};
  KERF_LAYER_OPTIONS;
};
// The same, where several heads share their keys and values.
KERF_API Ref<Layer> GroupQueryAttention(std::int64_t head_dim, std::int64_t num_query_heads,
                                        std::int64_t num_key_value_heads,
                                        const GroupQueryAttentionOptions& options = {});

// These two project nothing. They take {query, value} or {query, value, key}, and the arguments
// "use_causal_mask" and "return_attention_scores".

struct AttentionOptions {
  bool use_scale = false;
  std::string score_mode = "dot";  // Or "concat", for the sum of tanh(query + key).
  double dropout = 0;
  std::optional<std::int64_t> seed{};
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> Attention(const AttentionOptions& options = {});

struct AdditiveAttentionOptions {
  bool use_scale = true;
  double dropout = 0;
  std::optional<std::int64_t> seed{};
  KERF_LAYER_OPTIONS;
};
// Scores by a weighted sum of tanh(query + key).
KERF_API Ref<Layer> AdditiveAttention(const AdditiveAttentionOptions& options = {});

}  // namespace kerf::layers
