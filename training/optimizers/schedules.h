// Learning rates: a number, or a schedule over the steps of training.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/base/config.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

class KERF_API LearningRate {
 public:
  LearningRate(double rate) : config_(rate) {}
  // A number, or one of Keras's schedules as {"class_name": ..., "config": ...}.
  explicit LearningRate(const Config& config);

  // The rate after `step` steps.
  Tensor operator()(const Tensor& step) const;

  Config GetConfig() const { return config_; }

 private:
  std::function<Tensor(const Tensor&)> schedule_;
  Config config_;
};

namespace schedules {

struct DecayOptions {
  bool staircase = false;
};
KERF_API LearningRate ExponentialDecay(double initial_learning_rate, double decay_steps,
                                       double decay_rate, const DecayOptions& options = {});
KERF_API LearningRate InverseTimeDecay(double initial_learning_rate, double decay_steps,
                                       double decay_rate, const DecayOptions& options = {});

// There is one value more than there are boundaries. A boundary's step has the earlier value.
KERF_API LearningRate PiecewiseConstantDecay(const std::vector<double>& boundaries,
                                             const std::vector<double>& values);

struct PolynomialDecayOptions {
  double end_learning_rate = 1e-4;
  double power = 1;
  bool cycle = false;
};
KERF_API LearningRate PolynomialDecay(double initial_learning_rate, double decay_steps,
                                      const PolynomialDecayOptions& options = {});

struct CosineDecayOptions {
  double alpha = 0;
  std::optional<double> warmup_target{};
  double warmup_steps = 0;
};
KERF_API LearningRate CosineDecay(double initial_learning_rate, double decay_steps,
                                  const CosineDecayOptions& options = {});

struct CosineDecayRestartsOptions {
  double t_mul = 2;
  double m_mul = 1;
  double alpha = 0;
};
KERF_API LearningRate CosineDecayRestarts(double initial_learning_rate, double first_decay_steps,
                                          const CosineDecayRestartsOptions& options = {});

}  // namespace schedules
}  // namespace kerf
