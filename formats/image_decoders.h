// Each kind of image file as the pixels that TensorFlow's decode_image gives.
#pragma once

#include <cstdint>
#include <string_view>

#include "kerf/base/array.h"

namespace kerf::formats {

bool IsImage(std::string_view bytes);

// uint8 of shape (height, width, channels), where those are 1 (gray), 3 (RGB) or 4 (RGBA). Of an
// animation it is the first frame.
Array DecodeImage(std::string_view bytes, int channels);

// In lower case, with its point.
inline bool IsImageEnding(std::string_view ending) {
  return ending == ".bmp" || ending == ".gif" || ending == ".jpeg" || ending == ".jpg" ||
         ending == ".png";
}

}  // namespace kerf::formats
