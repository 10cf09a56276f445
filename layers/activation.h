// Activations as layers. Every name in keras.activations also serves as an ActivationFunction.
#pragma once

#include <optional>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"

namespace kerf::layers {

KERF_API Ref<Layer> Activation(const ActivationFunction& activation,
                               const LayerOptions& options = {});

struct ReLUOptions {
  std::optional<double> max_value{};
  double negative_slope = 0;
  double threshold = 0;
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> ReLU(const ReLUOptions& options = {});
KERF_API Ref<Layer> LeakyReLU(double negative_slope = 0.3, const LayerOptions& options = {});
KERF_API Ref<Layer> ELU(double alpha = 1, const LayerOptions& options = {});

struct PReLUOptions {
  Initializer alpha_initializer = "zeros";
  Regularizer alpha_regularizer{};
  Constraint alpha_constraint{};
  Ints shared_axes{};
  KERF_LAYER_OPTIONS;
};
// A leaky ReLU that learns its slopes.
KERF_API Ref<Layer> PReLU(const PReLUOptions& options = {});

// Where there is a mask, masked elements get no probability.
KERF_API Ref<Layer> Softmax(const Ints& axis = -1, const LayerOptions& options = {});

}  // namespace kerf::layers
