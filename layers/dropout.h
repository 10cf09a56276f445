// Layers that add noise in training, and otherwise pass on their input.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"

namespace kerf::layers {

struct DropoutOptions {
  Shape noise_shape{};  // With the batch axis. A size of 1 shares a draw, and kNone is the input's.
  std::optional<std::int64_t> seed{};
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> Dropout(double rate, const DropoutOptions& options = {});
// Keeps the mean and variance that the activation "selu" gives.
KERF_API Ref<Layer> AlphaDropout(double rate, const DropoutOptions& options = {});

struct SpatialDropoutOptions {
  std::string data_format = "channels_last";
  std::optional<std::int64_t> seed{};
  KERF_LAYER_OPTIONS;
};
// These drop whole channels.
KERF_API Ref<Layer> SpatialDropout1D(double rate, const SpatialDropoutOptions& options = {});
KERF_API Ref<Layer> SpatialDropout2D(double rate, const SpatialDropoutOptions& options = {});
KERF_API Ref<Layer> SpatialDropout3D(double rate, const SpatialDropoutOptions& options = {});

struct NoiseOptions {
  std::optional<std::int64_t> seed{};
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> GaussianNoise(double stddev, const NoiseOptions& options = {});
KERF_API Ref<Layer> GaussianDropout(double rate, const NoiseOptions& options = {});

}  // namespace kerf::layers
