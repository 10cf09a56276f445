// The maximum or the average over a moving window, or over all the spatial axes.
#pragma once

#include <string>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"
#include "kerf/layers/reshaping.h"

namespace kerf::layers {

struct PoolingOptions {
  Ints strides{};                 // By default, the pool's size.
  std::string padding = "valid";  // Or "same".
  std::string data_format = "channels_last";
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> MaxPooling1D(const Ints& pool_size = 2, const PoolingOptions& options = {});
KERF_API Ref<Layer> MaxPooling2D(const Ints& pool_size = 2, const PoolingOptions& options = {});
KERF_API Ref<Layer> MaxPooling3D(const Ints& pool_size = 2, const PoolingOptions& options = {});
KERF_API Ref<Layer> AveragePooling1D(const Ints& pool_size = 2, const PoolingOptions& options = {});
KERF_API Ref<Layer> AveragePooling2D(const Ints& pool_size = 2, const PoolingOptions& options = {});
KERF_API Ref<Layer> AveragePooling3D(const Ints& pool_size = 2, const PoolingOptions& options = {});

struct GlobalPoolingOptions {
  std::string data_format = "channels_last";
  bool keepdims = false;
  KERF_LAYER_OPTIONS;
};
// Of these, GlobalAveragePooling1D leaves out masked steps.
KERF_API Ref<Layer> GlobalMaxPooling1D(const GlobalPoolingOptions& options = {});
KERF_API Ref<Layer> GlobalMaxPooling2D(const GlobalPoolingOptions& options = {});
KERF_API Ref<Layer> GlobalMaxPooling3D(const GlobalPoolingOptions& options = {});
KERF_API Ref<Layer> GlobalAveragePooling1D(const GlobalPoolingOptions& options = {});
KERF_API Ref<Layer> GlobalAveragePooling2D(const GlobalPoolingOptions& options = {});
KERF_API Ref<Layer> GlobalAveragePooling3D(const GlobalPoolingOptions& options = {});

// The windows are as large as it takes to give `output_size`, and may overlap.
KERF_API Ref<Layer> AdaptiveMaxPooling1D(const Ints& output_size,
                                         const SpatialOptions& options = {});
KERF_API Ref<Layer> AdaptiveMaxPooling2D(const Ints& output_size,
                                         const SpatialOptions& options = {});
KERF_API Ref<Layer> AdaptiveMaxPooling3D(const Ints& output_size,
                                         const SpatialOptions& options = {});
KERF_API Ref<Layer> AdaptiveAveragePooling1D(const Ints& output_size,
                                             const SpatialOptions& options = {});
KERF_API Ref<Layer> AdaptiveAveragePooling2D(const Ints& output_size,
                                             const SpatialOptions& options = {});
KERF_API Ref<Layer> AdaptiveAveragePooling3D(const Ints& output_size,
                                             const SpatialOptions& options = {});

}  // namespace kerf::layers
