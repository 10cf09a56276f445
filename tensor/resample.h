// Resizing images, inside a trace.
#pragma once

#include <string>

#include "kerf/tensor/tensor.h"

namespace kerf::tensor {

struct ResizeOptions {
  std::string interpolation = "bilinear";
  bool antialias = false;
  bool crop_to_aspect_ratio = false, pad_to_aspect_ratio = false;
  double fill_value = 0;
  std::string data_format = "channels_last";
};

// Throws Error, with the names that there are, unless this is one of tf.image.resize's methods.
void CheckInterpolation(const std::string& name);

// To {height, width}, with pixel centres at half-integers. There need be no batch axis. The result
// is of floats unless the interpolation is "nearest".
Tensor Resize(const Tensor& images, const Sizes& size, const ResizeOptions& options = {});

// The middle `size` elements of an axis. An odd one out is cut from the end.
Tensor CropCentrally(const Tensor& x, int64_t size, int64_t axis);

}  // namespace kerf::tensor
