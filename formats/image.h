// PNG, JPEG, GIF and BMP files as arrays.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/base/array.h"

namespace kerf {

struct ImageOptions {
  Shape image_size{};              // Height and width. By default, the file's own.
  std::string color_mode = "rgb";  // Or "grayscale" or "rgba".
};

// float32 from 0 to 255, of shape (height, width, channels). It is read as Keras's
// image_dataset_from_directory does: resized bilinearly, and not turned as its EXIF data says.
KERF_API Array LoadImage(const std::string& path, const ImageOptions& options = {});

// The same along a new first axis.
KERF_API Array LoadImages(const std::vector<std::string>& paths, const ImageOptions& options = {});

// The files below `folder` whose names end in .png, .jpg, .jpeg, .gif or .bmp, sorted. Hidden ones
// are left out.
KERF_API std::vector<std::string> ListImages(const std::string& folder);

}  // namespace kerf
