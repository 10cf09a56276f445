// Keras's optimizers, with its options and defaults.
#pragma once

#include "kerf/base/api.h"
#include "kerf/training/optimizers/optimizer.h"

namespace kerf::optimizers {

struct SGDOptions {
  LearningRate learning_rate = 0.01;
  double momentum = 0;
  bool nesterov = false;
  KERF_OPTIMIZER_OPTIONS;
};
KERF_API Ref<Optimizer> SGD(const SGDOptions& options = {});

struct RMSpropOptions {
  LearningRate learning_rate = 0.001;
  double rho = 0.9;
  double momentum = 0;
  double epsilon = 1e-7;
  bool centered = false;
  KERF_OPTIMIZER_OPTIONS;
};
KERF_API Ref<Optimizer> RMSprop(const RMSpropOptions& options = {});

struct AdamOptions {
  LearningRate learning_rate = 0.001;
  double beta_1 = 0.9;
  double beta_2 = 0.999;
  double epsilon = 1e-7;
  bool amsgrad = false;
  KERF_OPTIMIZER_OPTIONS;
};
KERF_API Ref<Optimizer> Adam(const AdamOptions& options = {});
// Adam, whose weight_decay is by default 0.004.
KERF_API Ref<Optimizer> AdamW(const AdamOptions& options = {});

struct MomentOptions {
  LearningRate learning_rate = 0.001;
  double beta_1 = 0.9;
  double beta_2 = 0.999;
  double epsilon = 1e-7;
  KERF_OPTIMIZER_OPTIONS;
};
KERF_API Ref<Optimizer> Adamax(const MomentOptions& options = {});
KERF_API Ref<Optimizer> Nadam(const MomentOptions& options = {});
KERF_API Ref<Optimizer> Lamb(const MomentOptions& options = {});

struct LionOptions {
  LearningRate learning_rate = 0.001;
  double beta_1 = 0.9;
  double beta_2 = 0.99;
  KERF_OPTIMIZER_OPTIONS;
};
KERF_API Ref<Optimizer> Lion(const LionOptions& options = {});

struct AdagradOptions {
  LearningRate learning_rate = 0.001;
  double initial_accumulator_value = 0.1;
  double epsilon = 1e-7;
  KERF_OPTIMIZER_OPTIONS;
};
KERF_API Ref<Optimizer> Adagrad(const AdagradOptions& options = {});

struct AdadeltaOptions {
  LearningRate learning_rate = 0.001;
  double rho = 0.95;
  double epsilon = 1e-7;
  KERF_OPTIMIZER_OPTIONS;
};
KERF_API Ref<Optimizer> Adadelta(const AdadeltaOptions& options = {});

struct AdafactorOptions {
  LearningRate learning_rate = 0.001;
  double beta_2_decay = -0.8;
  double epsilon_1 = 1e-30;
  double epsilon_2 = 1e-3;
  double clip_threshold = 1;
  bool relative_step = true;
  KERF_OPTIMIZER_OPTIONS;
};
KERF_API Ref<Optimizer> Adafactor(const AdafactorOptions& options = {});

struct FtrlOptions {
  LearningRate learning_rate = 0.001;
  double learning_rate_power = -0.5;
  double initial_accumulator_value = 0.1;
  double l1_regularization_strength = 0;
  double l2_regularization_strength = 0;
  double l2_shrinkage_regularization_strength = 0;
  double beta = 0;
  KERF_OPTIMIZER_OPTIONS;
};
KERF_API Ref<Optimizer> Ftrl(const FtrlOptions& options = {});

}  // namespace kerf::optimizers
