// Layers that rearrange, pad, crop or repeat their input. Shapes and axes leave out the batch.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"

namespace kerf::layers {

struct SpatialOptions {
  std::string data_format = "channels_last";
  KERF_LAYER_OPTIONS;
};

// With "channels_first", moves the channels last before it flattens.
KERF_API Ref<Layer> Flatten(const SpatialOptions& options = {});
// One size may be -1.
KERF_API Ref<Layer> Reshape(const Shape& target_shape, const LayerOptions& options = {});
// The axes count from 1.
KERF_API Ref<Layer> Permute(const Ints& dims, const LayerOptions& options = {});
KERF_API Ref<Layer> RepeatVector(std::int64_t n, const LayerOptions& options = {});

// One amount for every side, {height, width}, or {{top, bottom}, {left, right}}. With one spatial
// axis, a pair is {before, after}.
struct KERF_API Margins {
  Margins(std::int64_t every_side);
  Margins(std::initializer_list<std::int64_t> amounts);
  Margins(std::initializer_list<std::pair<std::int64_t, std::int64_t>> sides);

  Config config;
};
KERF_API Ref<Layer> ZeroPadding1D(const Margins& padding = 1, const SpatialOptions& options = {});
KERF_API Ref<Layer> ZeroPadding2D(const Margins& padding = 1, const SpatialOptions& options = {});
KERF_API Ref<Layer> ZeroPadding3D(const Margins& padding = 1, const SpatialOptions& options = {});
KERF_API Ref<Layer> Cropping1D(const Margins& cropping, const SpatialOptions& options = {});
KERF_API Ref<Layer> Cropping2D(const Margins& cropping, const SpatialOptions& options = {});
KERF_API Ref<Layer> Cropping3D(const Margins& cropping, const SpatialOptions& options = {});

struct UpSamplingOptions {
  std::string data_format = "channels_last";
  std::string interpolation = "nearest";  // Or for UpSampling2D any of Resizing's.
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> UpSampling1D(const Ints& size = 2, const UpSamplingOptions& options = {});
KERF_API Ref<Layer> UpSampling2D(const Ints& size = 2, const UpSamplingOptions& options = {});
KERF_API Ref<Layer> UpSampling3D(const Ints& size = 2, const UpSamplingOptions& options = {});

}  // namespace kerf::layers
