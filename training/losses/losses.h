// What training minimises: Keras's losses, or any formula of targets and predictions.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/base/config.h"
#include "kerf/tensor/tensor.h"

// The options that every loss has. The other reductions are "mean" (the same as the default),
// "mean_with_sample_weight", "sum" and "none".
#define KERF_LOSS_OPTIONS std::string reduction = "sum_over_batch_size"

namespace kerf {

// Any of these makes one:
//
//   Loss a = "mse";
//   Loss b = losses::Huber({.delta = 2});
//   Loss c = [](Tensor y_true, Tensor y_pred) { return Max(Abs(y_true - y_pred), -1); };
class KERF_API Loss {
 public:
  // Gives a loss for each sample, or for each step of each sample.
  using Function = std::function<Tensor(const Tensor& y_true, const Tensor& y_pred)>;

  // None, for an output that is not trained: false in a condition.
  Loss() = default;
  Loss(const char* name) : Loss(Config(name)) {}
  Loss(const std::string& name) : Loss(Config(name)) {}
  // Null, a name, or Keras's {"class_name": ..., "config": ...}.
  explicit Loss(const Config& identifier);
  // A file stores `identifier` in the function's place.
  template <typename F>
    requires(!std::is_same_v<F, Loss> && std::is_constructible_v<Function, F>)
  Loss(F function, Config identifier = "custom_loss")
      : function_(std::move(function)), config_(std::move(identifier)) {}

  // Lets Compile and files name the function.
  static void Register(const std::string& name, Function function);

  explicit operator bool() const { return function_ != nullptr; }

  // Weights the samples' losses, leaves out steps that the predictions mask, and reduces.
  Tensor operator()(const Tensor& y_true, const Tensor& y_pred,
                    const Tensor& sample_weight = {}) const;
  // What the function gives, before all that.
  Tensor PerSample(const Tensor& y_true, const Tensor& y_pred) const;

  Config GetConfig() const { return config_; }

 private:
  Function function_;
  std::string reduction_ = "sum_over_batch_size";
  Config config_;
};

namespace losses {

struct LossOptions {
  KERF_LOSS_OPTIONS;
};
KERF_API Loss MeanSquaredError(const LossOptions& options = {});
KERF_API Loss MeanAbsoluteError(const LossOptions& options = {});
KERF_API Loss MeanAbsolutePercentageError(const LossOptions& options = {});
KERF_API Loss MeanSquaredLogarithmicError(const LossOptions& options = {});
KERF_API Loss LogCosh(const LossOptions& options = {});
KERF_API Loss Poisson(const LossOptions& options = {});
KERF_API Loss KLDivergence(const LossOptions& options = {});
KERF_API Loss Hinge(const LossOptions& options = {});
KERF_API Loss SquaredHinge(const LossOptions& options = {});
KERF_API Loss CategoricalHinge(const LossOptions& options = {});

struct HuberOptions {
  double delta = 1;
  KERF_LOSS_OPTIONS;
};
KERF_API Loss Huber(const HuberOptions& options = {});

struct CosineSimilarityOptions {
  std::int64_t axis = -1;
  KERF_LOSS_OPTIONS;
};
KERF_API Loss CosineSimilarity(const CosineSimilarityOptions& options = {});

// Where predictions come straight from a softmax or a sigmoid, the next three losses work from what
// went into it, whatever from_logits says.
struct CrossentropyOptions {
  bool from_logits = false;
  double label_smoothing = 0;
  std::int64_t axis = -1;
  KERF_LOSS_OPTIONS;
};
KERF_API Loss BinaryCrossentropy(const CrossentropyOptions& options = {});
KERF_API Loss CategoricalCrossentropy(const CrossentropyOptions& options = {});

struct SparseCrossentropyOptions {
  bool from_logits = false;
  std::optional<std::int64_t> ignore_class{};
  std::int64_t axis = -1;
  double label_smoothing = 0;  // Keras opens a file that sets it from 3.16 on.
  KERF_LOSS_OPTIONS;
};
KERF_API Loss SparseCategoricalCrossentropy(const SparseCrossentropyOptions& options = {});

// These two sum over `axis`, which is by default all axes, the batch among them.
struct DiceOptions {
  Ints axis{};
  KERF_LOSS_OPTIONS;
};
KERF_API Loss Dice(const DiceOptions& options = {});

struct GeneralizedOptions {
  double q = 0.5;
  KERF_LOSS_OPTIONS;
};
// It takes class numbers, and is little swayed by wrong ones.
KERF_API Loss CategoricalGeneralizedCrossEntropy(const GeneralizedOptions& options = {});

struct CircleOptions {
  double gamma = 80;
  double margin = 0.4;
  bool remove_diagonal = true;
  KERF_LOSS_OPTIONS;
};
// For embeddings of unit length, whose targets are labels.
KERF_API Loss Circle(const CircleOptions& options = {});

struct TverskyOptions {
  // As in Keras 3.15, alpha weighs what the predictions miss and beta what they add.
  double alpha = 0.5;
  double beta = 0.5;
  Ints axis{};
  KERF_LOSS_OPTIONS;
};
KERF_API Loss Tversky(const TverskyOptions& options = {});

struct BinaryFocalOptions {
  bool apply_class_balancing = false;
  double alpha = 0.25;
  double gamma = 2;
  bool from_logits = false;
  double label_smoothing = 0;
  std::int64_t axis = -1;
  KERF_LOSS_OPTIONS;
};
KERF_API Loss BinaryFocalCrossentropy(const BinaryFocalOptions& options = {});

struct CategoricalFocalOptions {
  double alpha = 0.25;
  double gamma = 2;
  bool from_logits = false;
  double label_smoothing = 0;
  std::int64_t axis = -1;
  KERF_LOSS_OPTIONS;
};
KERF_API Loss CategoricalFocalCrossentropy(const CategoricalFocalOptions& options = {});

// Keras has it from 3.16 on.
struct SparseFocalOptions {
  std::vector<double> alpha = {0.25};  // One for all classes, or one for each.
  double gamma = 2;
  bool from_logits = false;
  std::optional<std::int64_t> ignore_class{};
  std::int64_t axis = -1;
  KERF_LOSS_OPTIONS;
};
KERF_API Loss SparseCategoricalFocalCrossentropy(const SparseFocalOptions& options = {});

}  // namespace losses
}  // namespace kerf
