// Keras's further augmentations of images, as formulas in the options that a file gives them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kerf/base/config.h"
#include "kerf/tensor/tensor.h"

namespace kerf::layers {

struct Distortion {
  std::string_view class_name;
  std::string_view keys;  // The options that it takes, with spaces between them.
  // On (batch, height, width, channels), in a trace. Null for one that Kerf cannot train through.
  Tensor (*apply)(const Tensor& images, const Config& options) = nullptr;
};

const std::vector<Distortion>& Distortions();

}  // namespace kerf::layers
