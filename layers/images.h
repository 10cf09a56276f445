// Layers that prepare images, the same in training and in inference.
#pragma once

#include <cstdint>
#include <string>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"
#include "kerf/layers/reshaping.h"

namespace kerf::layers {

struct ResizingOptions {
  // Or "nearest", "bicubic", "lanczos3", "lanczos5", "area", "gaussian" or "mitchellcubic".
  std::string interpolation = "bilinear";
  bool crop_to_aspect_ratio = false, pad_to_aspect_ratio = false;
  double fill_value = 0;
  bool antialias = false;
  std::string data_format = "channels_last";
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> Resizing(std::int64_t height, std::int64_t width,
                             const ResizingOptions& options = {});

// An image that is too small is cropped to the right proportions, and enlarged.
KERF_API Ref<Layer> CenterCrop(std::int64_t height, std::int64_t width,
                               const SpatialOptions& options = {});

}  // namespace kerf::layers
