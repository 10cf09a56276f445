// Keras's initializers. Each is also known by name, such as "he_normal", with its default options.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kerf/base/api.h"
#include "kerf/graph/named_function.h"

namespace kerf::initializers {

// With a seed, an initializer gives the same numbers every time. They are not Keras's numbers.
using Seed = std::optional<std::int64_t>;

// A number, or an Array that broadcasts to the weight's shape.
KERF_API Initializer Constant(const Tensor& value);
KERF_API Initializer Identity(double gain = 1);

KERF_API Initializer RandomUniform(double minval = -0.05, double maxval = 0.05, Seed seed = {});
KERF_API Initializer RandomNormal(double mean = 0, double stddev = 0.05, Seed seed = {});
// Draws again beyond two standard deviations.
KERF_API Initializer TruncatedNormal(double mean = 0, double stddev = 0.05, Seed seed = {});
KERF_API Initializer Orthogonal(double gain = 1, Seed seed = {});

struct VarianceScalingOptions {
  double scale = 1;
  std::string mode = "fan_in";                    // Or "fan_out" or "fan_avg".
  std::string distribution = "truncated_normal";  // Or "untruncated_normal" or "uniform".
  Seed seed{};
};
KERF_API Initializer VarianceScaling(const VarianceScalingOptions& options = {});
KERF_API Initializer GlorotUniform(Seed seed = {});
KERF_API Initializer GlorotNormal(Seed seed = {});
KERF_API Initializer HeUniform(Seed seed = {});
KERF_API Initializer HeNormal(Seed seed = {});
KERF_API Initializer LecunUniform(Seed seed = {});
KERF_API Initializer LecunNormal(Seed seed = {});

struct STFTOptions {
  std::string side = "real";  // Or "imag".
  // Or "hamming", "blackman", "bartlett" or "boxcar".
  std::optional<std::string> window = "hann";
  std::optional<std::string> scaling = "density";  // Or "spectrum".
  bool periodic = false;
};
// The kernel with which a Conv1D takes a short-time Fourier transform.
KERF_API Initializer STFT(const STFTOptions& options = {});

}  // namespace kerf::initializers
