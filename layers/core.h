// Dense layers, embeddings, and layers that only rescale, mask or pass on their input.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"

namespace kerf::layers {

struct DenseOptions {
  ActivationFunction activation = "linear";
  bool use_bias = true;
  Initializer kernel_initializer = "glorot_uniform", bias_initializer = "zeros";
  Regularizer kernel_regularizer{}, bias_regularizer{};
  Constraint kernel_constraint{}, bias_constraint{};
  KERF_LAYER_OPTIONS;
};
// activation(x . kernel + bias), on the last axis.
KERF_API Ref<Layer> Dense(std::int64_t units, const DenseOptions& options = {});

struct TernaryDenseOptions {
  // Weights no larger than this count as 0. By default it is half the kernel's mean magnitude, and
  // the product is then multiplied by that mean, as in BitNet b1.58.
  std::optional<double> threshold{};
  ActivationFunction activation = "linear";
  bool use_bias = true;
  Initializer kernel_initializer = "glorot_uniform", bias_initializer = "zeros";
  Regularizer kernel_regularizer{}, bias_regularizer{};
  Constraint kernel_constraint{}, bias_constraint{};
  KERF_LAYER_OPTIONS;
};
// A Dense that rounds its kernel to -1, 0 and 1 in each call, and trains as if it did not. Keras
// has it from 3.16 on.
KERF_API Ref<Layer> TernaryDense(std::int64_t units, const TernaryDenseOptions& options = {});

struct EinsumDenseOptions {
  ActivationFunction activation = "linear";
  std::string bias_axes{};  // Letters of the result. Without any there is no bias.
  Initializer kernel_initializer = "glorot_uniform", bias_initializer = "zeros";
  Regularizer kernel_regularizer{}, bias_regularizer{};
  Constraint kernel_constraint{}, bias_constraint{};
  KERF_LAYER_OPTIONS;
};
// The equation is "input,kernel->result". The shape leaves out the batch axis and any "...".
KERF_API Ref<Layer> EinsumDense(const std::string& equation, const Ints& output_shape,
                                const EinsumDenseOptions& options = {});

struct EmbeddingOptions {
  Initializer embeddings_initializer = "uniform";
  Regularizer embeddings_regularizer{};
  Constraint embeddings_constraint{};
  bool mask_zero = false;
  KERF_LAYER_OPTIONS;
};
// An id outside the table is clamped into it, as by Take.
KERF_API Ref<Layer> Embedding(std::int64_t input_dim, std::int64_t output_dim,
                              const EmbeddingOptions& options = {});

struct ReversibleEmbeddingOptions {
  bool tie_weights = true;
  Initializer embeddings_initializer = "uniform";
  Regularizer embeddings_regularizer{};
  Constraint embeddings_constraint{};
  bool mask_zero = false;
  std::optional<double> logit_soft_cap{};
  KERF_LAYER_OPTIONS;
};
// An Embedding that, with the argument {"reverse", true}, takes vectors back to a logit for each
// id.
KERF_API Ref<Layer> ReversibleEmbedding(std::int64_t input_dim, std::int64_t output_dim,
                                        const ReversibleEmbeddingOptions& options = {});

// x * scale + offset, each a number or an Array.
KERF_API Ref<Layer> Rescaling(const Tensor& scale, const Tensor& offset = 0.0,
                              const LayerOptions& options = {});

// Masks, and sets to zero, each step whose features all equal `mask_value`.
KERF_API Ref<Layer> Masking(double mask_value = 0, const LayerOptions& options = {});

KERF_API Ref<Layer> Identity(const LayerOptions& options = {});

// Passes on its input, and adds a penalty on it to the loss.
KERF_API Ref<Layer> ActivityRegularization(double l1, double l2 = 0,
                                           const LayerOptions& options = {});

}  // namespace kerf::layers
