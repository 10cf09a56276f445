// Layers that put strings and integers in TensorFlow's buckets, with no vocabulary.
#pragma once

#include <cstdint>
#include <string>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"

namespace kerf::layers {

struct HashingOptions {
  Config mask_value{};              // A string or an integer, which has the bin 0 to itself.
  Ints salt{};                      // One number or two, with which FarmHash becomes SipHash.
  std::string output_mode = "int";  // See encoding.h.
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> Hashing(std::int64_t num_bins, const HashingOptions& options = {});

// One bin for each combination of its inputs, which have one element for each sample. The mode may
// be "one_hot".
KERF_API Ref<Layer> HashedCrossing(std::int64_t num_bins, const std::string& output_mode = "int",
                                   const LayerOptions& options = {});

}  // namespace kerf::layers
