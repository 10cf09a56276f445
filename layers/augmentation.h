// Layers that alter images at random in training. In inference all but RandomCrop pass them on.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"

namespace kerf::layers {

// What a draw lies between: {low, high}, or one number for as much either way.
struct Interval {
  Interval(double either_way) : low(-either_way), high(either_way) {}
  Interval(double low, double high) : low(low), high(high) {}

  double low, high;
};

struct AugmentationOptions {
  std::optional<std::int64_t> seed{};
  std::string data_format = "channels_last";
  KERF_LAYER_OPTIONS;
};
// Or "horizontal", or "vertical".
KERF_API Ref<Layer> RandomFlip(const std::string& mode = "horizontal_and_vertical",
                               const AugmentationOptions& options = {});
// One window for a whole batch. In inference, or if the images are too small, it is the largest
// central one of the right proportions, resized.
KERF_API Ref<Layer> RandomCrop(std::int64_t height, std::int64_t width,
                               const AugmentationOptions& options = {});

struct WarpOptions {
  std::string fill_mode = "reflect";       // Or "constant", "wrap" or "nearest".
  std::string interpolation = "bilinear";  // Or "nearest".
  std::optional<std::int64_t> seed{};
  double fill_value = 0;
  std::string data_format = "channels_last";
  KERF_LAYER_OPTIONS;
};
// Down and to the right, by fractions of the size.
KERF_API Ref<Layer> RandomTranslation(Interval height_factor, Interval width_factor,
                                      const WarpOptions& options = {});
// Anticlockwise, by a fraction of a turn.
KERF_API Ref<Layer> RandomRotation(Interval factor, const WarpOptions& options = {});
// Outwards, by fractions of the size. Without a width_factor, proportions are kept.
KERF_API Ref<Layer> RandomZoom(Interval height_factor, std::optional<Interval> width_factor = {},
                               const WarpOptions& options = {});

struct ToneOptions {
  Interval value_range = {0, 255};  // Results are clipped to it.
  std::optional<std::int64_t> seed{};
  std::string data_format = "channels_last";
  KERF_LAYER_OPTIONS;
};
// Adds a fraction of the value range.
KERF_API Ref<Layer> RandomBrightness(Interval factor, const ToneOptions& options = {});
// Scales the distance from each channel's mean by between 1 - a and 1 + b, where a <= b are the
// factor's ends without their signs.
KERF_API Ref<Layer> RandomContrast(Interval factor, const ToneOptions& options = {});

}  // namespace kerf::layers
