// Layers that turn numbers into categories, and categories into vectors.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"

namespace kerf::layers {

// An output_mode is one of:
//   "int"        the categories themselves;
//   "one_hot"    a vector for each of them, in place of a last axis of size 1 if there is one;
//   "multi_hot"  one vector for each sample, with 1 for the categories that it has;
//   "count"      the same, with how often it has them.

// In the mode "count" it takes the argument "count_weights".
KERF_API Ref<Layer> CategoryEncoding(std::int64_t num_tokens,
                                     const std::string& output_mode = "multi_hot",
                                     const LayerOptions& options = {});

struct DiscretizationOptions {
  std::vector<double> bin_boundaries{};    // Ascending. Each belongs to the bin above it.
  std::optional<std::int64_t> num_bins{};  // For Adapt, which makes the bins equally full.
  double epsilon = 0.01;                   // The error that Adapt may make in a quantile.
  std::string output_mode = "int";
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> Discretization(const DiscretizationOptions& options);

}  // namespace kerf::layers
