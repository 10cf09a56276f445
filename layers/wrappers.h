// Layers made of other layers, or of a function.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"

namespace kerf::layers {

// Applies `layer` to each step of (batch, time, features...).
KERF_API Ref<Layer> TimeDistributed(const Ref<Layer>& layer, const LayerOptions& options = {});

// Before each training call, divides the layer's kernel or embeddings by their largest singular
// value, of which it keeps a running estimate.
KERF_API Ref<Layer> SpectralNormalization(const Ref<Layer>& layer,
                                          std::int64_t power_iterations = 1,
                                          const LayerOptions& options = {});

// Applies the layers in turn. Unlike a Sequential it is no model.
KERF_API Ref<Layer> Pipeline(std::vector<Ref<Layer>> layers, const LayerOptions& options = {});

// A formula without weights. No file can hold it: to save one, apply its ops to symbolic tensors.
KERF_API Ref<Layer> Lambda(std::function<Tensor(const Tensor&)> function,
                           const LayerOptions& options = {});

}  // namespace kerf::layers
