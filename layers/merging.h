// Layers that take a list of tensors and give one: layers::Add()({a, b}).
#pragma once

#include <cstdint>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"

namespace kerf::layers {

// An input of lower rank gains axes after its batch axis.
KERF_API Ref<Layer> Add(const LayerOptions& options = {});
KERF_API Ref<Layer> Subtract(const LayerOptions& options = {});
KERF_API Ref<Layer> Multiply(const LayerOptions& options = {});
KERF_API Ref<Layer> Average(const LayerOptions& options = {});
KERF_API Ref<Layer> Maximum(const LayerOptions& options = {});
KERF_API Ref<Layer> Minimum(const LayerOptions& options = {});

KERF_API Ref<Layer> Concatenate(std::int64_t axis = -1, const LayerOptions& options = {});

struct DotOptions {
  bool normalize = false;  // Gives the cosine.
  KERF_LAYER_OPTIONS;
};
// Sample by sample, the product of two inputs along one axis, or along one axis of each.
KERF_API Ref<Layer> Dot(const Ints& axes, const DotOptions& options = {});

}  // namespace kerf::layers
