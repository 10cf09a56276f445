// Layers that bring their input to a standard mean and scale.
#pragma once

#include <cstdint>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"

namespace kerf::layers {

struct BatchNormalizationOptions {
  std::int64_t axis = -1;
  double momentum = 0.99;
  double epsilon = 1e-3;
  bool center = true, scale = true;
  Initializer beta_initializer = "zeros", gamma_initializer = "ones";
  Initializer moving_mean_initializer = "zeros", moving_variance_initializer = "ones";
  Regularizer beta_regularizer{}, gamma_regularizer{};
  Constraint beta_constraint{}, gamma_constraint{};
  bool renorm = false;       // Corrects the batch's statistics towards the moving ones.
  Config renorm_clipping{};  // Bounds on that, as in {{"rmin", 0.5}, {"rmax", 2}, {"dmax", 1}}.
  double renorm_momentum = 0.99;
  bool synchronized = false;  // Ranks always share their statistics, whatever this says.
  KERF_LAYER_OPTIONS;
};
// Uses the batch's statistics in training, and the moving ones otherwise or when it is frozen.
KERF_API Ref<Layer> BatchNormalization(const BatchNormalizationOptions& options = {});

struct LayerNormalizationOptions {
  Ints axis = -1;
  double epsilon = 1e-3;
  bool center = true, scale = true;
  Initializer beta_initializer = "zeros", gamma_initializer = "ones";
  Regularizer beta_regularizer{}, gamma_regularizer{};
  Constraint beta_constraint{}, gamma_constraint{};
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> LayerNormalization(const LayerNormalizationOptions& options = {});

struct GroupNormalizationOptions {
  std::int64_t groups = 32;  // Or -1, for a group per channel.
  std::int64_t axis = -1;
  double epsilon = 1e-3;
  bool center = true, scale = true;
  Initializer beta_initializer = "zeros", gamma_initializer = "ones";
  Regularizer beta_regularizer{}, gamma_regularizer{};
  Constraint beta_constraint{}, gamma_constraint{};
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> GroupNormalization(const GroupNormalizationOptions& options = {});

struct RMSNormalizationOptions {
  Ints axis = -1;
  double epsilon = 1e-6;
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> RMSNormalization(const RMSNormalizationOptions& options = {});

KERF_API Ref<Layer> UnitNormalization(const Ints& axis = -1, const LayerOptions& options = {});

struct NormalizationOptions {
  Ints axis = -1;             // Those that have statistics of their own.
  Tensor mean{}, variance{};  // Numbers or arrays. Without them, the statistics are weights.
  bool invert = false;
  KERF_LAYER_OPTIONS;
};
// (x - mean) / sqrt(variance), with statistics that training leaves alone, and Adapt sets.
KERF_API Ref<Layer> Normalization(const NormalizationOptions& options = {});

}  // namespace kerf::layers
