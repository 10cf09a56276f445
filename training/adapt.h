// Fits a preprocessing layer to data, as Keras's adapt does.
#pragma once

#include <cstdint>
#include <optional>

#include "kerf/base/api.h"
#include "kerf/data/data.h"
#include "kerf/graph/layer.h"

namespace kerf {

struct AdaptOptions {
  std::int64_t batch_size = 1024;
  std::optional<std::int64_t> steps{};  // The most batches to take.
  // For Model::Adapt: only the layers that could not run as they are. There need be none.
  bool only_blank = false;
};

// Gives Normalization its mean and variance, Discretization its bins or a lookup its tokens, in one
// pass over the inputs. For a layer inside a model that has run already, use Model::Adapt.
KERF_API void Adapt(const Ref<Layer>& layer, const Data& data, const AdaptOptions& options = {});
KERF_API void Adapt(const Ref<Layer>& layer, const Array& x, const AdaptOptions& options = {});

}  // namespace kerf
