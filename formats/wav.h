// Sound in WAV files.
#pragma once

#include <cstdint>
#include <string>

#include "kerf/base/api.h"
#include "kerf/base/array.h"

namespace kerf {

struct Sound {
  Array samples;  // float32 of shape (frames, channels). Full scale is 1.
  std::int64_t sample_rate = 0;
};

KERF_API Sound LoadWav(const std::string& path);
// Writes float32, so nothing is rounded or clipped.
KERF_API void SaveWav(const std::string& path, const Sound& sound);

}  // namespace kerf
