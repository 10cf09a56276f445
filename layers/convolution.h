// Convolutions: plain, transposed, depthwise and separable. Sizes take one number or one per axis.
#pragma once

#include <cstdint>
#include <string>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"

namespace kerf::layers {

struct ConvOptions {
  Ints strides = 1;
  std::string padding = "valid";  // Or "same", or for Conv1D "causal".
  std::string data_format = "channels_last";
  Ints dilation_rate = 1;
  std::int64_t groups = 1;
  ActivationFunction activation = "linear";
  bool use_bias = true;
  Initializer kernel_initializer = "glorot_uniform", bias_initializer = "zeros";
  Regularizer kernel_regularizer{}, bias_regularizer{};
  Constraint kernel_constraint{}, bias_constraint{};
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> Conv1D(std::int64_t filters, const Ints& kernel_size,
                           const ConvOptions& options = {});
KERF_API Ref<Layer> Conv2D(std::int64_t filters, const Ints& kernel_size,
                           const ConvOptions& options = {});
KERF_API Ref<Layer> Conv3D(std::int64_t filters, const Ints& kernel_size,
                           const ConvOptions& options = {});

struct ConvTransposeOptions {
  Ints strides = 1;
  std::string padding = "valid";
  Ints output_padding{};
  std::string data_format = "channels_last";
  Ints dilation_rate = 1;
  ActivationFunction activation = "linear";
  bool use_bias = true;
  Initializer kernel_initializer = "glorot_uniform", bias_initializer = "zeros";
  Regularizer kernel_regularizer{}, bias_regularizer{};
  Constraint kernel_constraint{}, bias_constraint{};
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> Conv1DTranspose(std::int64_t filters, const Ints& kernel_size,
                                    const ConvTransposeOptions& options = {});
KERF_API Ref<Layer> Conv2DTranspose(std::int64_t filters, const Ints& kernel_size,
                                    const ConvTransposeOptions& options = {});
KERF_API Ref<Layer> Conv3DTranspose(std::int64_t filters, const Ints& kernel_size,
                                    const ConvTransposeOptions& options = {});

struct DepthwiseConvOptions {
  Ints strides = 1;
  std::string padding = "valid";
  std::int64_t depth_multiplier = 1;
  std::string data_format = "channels_last";
  Ints dilation_rate = 1;
  ActivationFunction activation = "linear";
  bool use_bias = true;
  Initializer depthwise_initializer = "glorot_uniform", bias_initializer = "zeros";
  Regularizer depthwise_regularizer{}, bias_regularizer{};
  Constraint depthwise_constraint{}, bias_constraint{};
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> DepthwiseConv1D(const Ints& kernel_size,
                                    const DepthwiseConvOptions& options = {});
KERF_API Ref<Layer> DepthwiseConv2D(const Ints& kernel_size,
                                    const DepthwiseConvOptions& options = {});

struct SeparableConvOptions {
  Ints strides = 1;
  std::string padding = "valid";
  std::string data_format = "channels_last";
  Ints dilation_rate = 1;
  std::int64_t depth_multiplier = 1;
  ActivationFunction activation = "linear";
  bool use_bias = true;
  Initializer depthwise_initializer = "glorot_uniform", pointwise_initializer = "glorot_uniform";
  Initializer bias_initializer = "zeros";
  Regularizer depthwise_regularizer{}, pointwise_regularizer{}, bias_regularizer{};
  Constraint depthwise_constraint{}, pointwise_constraint{}, bias_constraint{};
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> SeparableConv1D(std::int64_t filters, const Ints& kernel_size,
                                    const SeparableConvOptions& options = {});
KERF_API Ref<Layer> SeparableConv2D(std::int64_t filters, const Ints& kernel_size,
                                    const SeparableConvOptions& options = {});

}  // namespace kerf::layers
