// The neural-network part of keras.ops: activations, convolution, pooling and normalisation.
#pragma once

#include <cstdint>
#include <string>

#include "kerf/base/api.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

KERF_API Tensor Relu(const Tensor& x);
KERF_API Tensor Relu6(const Tensor& x);
KERF_API Tensor LeakyRelu(const Tensor& x, double negative_slope = 0.2);
KERF_API Tensor Elu(const Tensor& x, double alpha = 1);
KERF_API Tensor Selu(const Tensor& x);
KERF_API Tensor Celu(const Tensor& x, double alpha = 1);
// Approximates with tanh by default, as keras.ops.gelu does. The activation "gelu" is exact.
KERF_API Tensor Gelu(const Tensor& x, bool approximate = true);
KERF_API Tensor Silu(const Tensor& x);
KERF_API Tensor HardSilu(const Tensor& x);
KERF_API Tensor Sigmoid(const Tensor& x);
KERF_API Tensor HardSigmoid(const Tensor& x);
KERF_API Tensor LogSigmoid(const Tensor& x);
KERF_API Tensor Softplus(const Tensor& x);
KERF_API Tensor Softsign(const Tensor& x);
KERF_API Tensor Glu(const Tensor& x, std::int64_t axis = -1);
KERF_API Tensor Softmax(const Tensor& x, const Ints& axes = -1);
KERF_API Tensor LogSoftmax(const Tensor& x, const Ints& axes = -1);

// How a kernel or a pool moves over one to three spatial axes. One number serves for all of them.
struct WindowOptions {
  Ints strides{};                 // By default 1 for a kernel, and a pool's own size.
  std::string padding = "valid";  // Or "same".
  std::string data_format = "channels_last";
  Ints dilation_rate = 1;
};

// The kernel is (spatial..., in / groups, out), so its shape decides the number of groups.
KERF_API Tensor Conv(const Tensor& x, const Tensor& kernel, const WindowOptions& options = {});
// The kernel is (spatial..., in, multiplier).
KERF_API Tensor DepthwiseConv(const Tensor& x, const Tensor& kernel,
                              const WindowOptions& options = {});
// The kernel is (spatial..., out, in).
KERF_API Tensor ConvTranspose(const Tensor& x, const Tensor& kernel,
                              const WindowOptions& options = {}, const Ints& output_padding = {});
KERF_API Tensor MaxPool(const Tensor& x, const Ints& size, const WindowOptions& options = {});
// Padding is left out of the average.
KERF_API Tensor AveragePool(const Tensor& x, const Ints& size, const WindowOptions& options = {});

struct Standardized {
  Tensor value;           // (x - mean) / sqrt(variance + epsilon)
  Tensor mean, variance;  // Without the axes that they were taken over.
};
KERF_API Standardized Standardize(const Tensor& x, const Ints& axes, double epsilon);

// x / max(its Euclidean norm over `axes`, epsilon)
KERF_API Tensor Normalize(const Tensor& x, const Ints& axes = -1, double epsilon = 1e-7);

}  // namespace kerf
