// Reading each pixel of a batch of images from another place, inside a trace.
#pragma once

#include <functional>

#include "kerf/layers/augmentation.h"

namespace kerf::layers {

// Distances from the image's centre, in pixels. They broadcast against (batch, height, width, 1).
struct Point {
  Tensor row, column;
};

// `x` is (batch, height, width, channels). `source` says where a pixel of the result comes from.
Tensor Warp(const Tensor& x, const WarpOptions& options,
            const std::function<Point(const Point&)>& source);

}  // namespace kerf::layers
