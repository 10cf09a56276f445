// Measures of a model that are gathered over many batches.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/base/config.h"
#include "kerf/graph/module.h"
#include "kerf/graph/option_list.h"
#include "kerf/tensor/variable.h"

namespace kerf {

// A metric's totals are variables, so that it is updated inside the compiled step.
class KERF_API Metric : public Module {
 public:
  using Module::Module;

  // Takes in a batch. Steps that the predictions mask count for nothing.
  void Update(const Tensor& y_true, const Tensor& y_pred, const Tensor& sample_weight = {});
  // A scalar, or a vector with a value for each class or threshold.
  virtual Tensor Result() const = 0;
  // For callbacks that monitor the metric, if it is known.
  virtual std::optional<bool> higher_is_better() const { return std::nullopt; }
  // Sets the totals to zero.
  void Reset() const;

  // What a file stores: a name, or {"class_name": ..., "config": ...}.
  virtual Config Serialize() const;
  // Takes the options of a newly made metric from a config.
  virtual void Configure(const Config& config);

 protected:
  // The tensors are floats. `weight` is for their leading axes, or is no tensor.
  virtual void Accumulate(const Tensor& y_true, const Tensor& y_pred, const Tensor& weight) = 0;
  // Lists the metric's own options, once, for Serialize and Configure.
  virtual void Describe(OptionList& options);
  // A variable that starts at zero. Only add to it: a distributed run sums the ranks' additions.
  Variable AddTotal(const std::string& name, const Shape& shape = {},
                    DType dtype = DType::kFloat32);

  void Made() override;
};

// The weighted mean of a function of targets and predictions, or of any values that it is given.
class KERF_API MeanMetric : public Metric {
 public:
  using Function = std::function<Tensor(const Tensor& y_true, const Tensor& y_pred)>;

  explicit MeanMetric(std::string name = "", Function function = nullptr);

  // The first axis of `values` is over samples. A scalar counts as one sample.
  void Add(const Tensor& values, const Tensor& weight = {});
  Tensor Result() const override;

 protected:
  void Accumulate(const Tensor& y_true, const Tensor& y_pred, const Tensor& weight) override;

 private:
  Function function_;
  Variable total_ = AddTotal("total");
  Variable count_ = AddTotal("count");
};

// Takes a name, which becomes the metric's own, or Keras's {"class_name": ..., "config": ...}.
// "accuracy" is binary, categorical or sparse, as the shapes of the data suggest.
KERF_API Ref<Metric> GetMetric(const Config& identifier);

// Lets Compile and files name a T, which can be constructed without arguments.
KERF_API void RegisterMetric(const std::string& class_name, std::function<Ref<Metric>()> make);
template <typename T>
void RegisterMetric(const std::string& class_name) {
  RegisterMetric(class_name, [] { return Make<T>(); });
}

// Those of Keras's metrics that have options. Any of the others is had by its name.
namespace metrics {

struct BinaryAccuracyOptions {
  double threshold = 0.5;
  std::string name = "binary_accuracy";
};
KERF_API Ref<Metric> BinaryAccuracy(const BinaryAccuracyOptions& options = {});

struct TopKOptions {
  std::int64_t k = 5;
  std::optional<std::string> name{};
};
KERF_API Ref<Metric> TopKCategoricalAccuracy(const TopKOptions& options = {});
KERF_API Ref<Metric> SparseTopKCategoricalAccuracy(const TopKOptions& options = {});

// One number or several.
struct Thresholds : std::vector<double> {
  Thresholds() = default;
  Thresholds(std::initializer_list<double> thresholds) : vector(thresholds) {}
  Thresholds(double threshold) : vector(1, threshold) {}
  Thresholds(std::vector<double> thresholds) : vector(std::move(thresholds)) {}
};

struct ThresholdOptions {
  Thresholds thresholds{};  // By default 0.5, or none with top_k.
  // These two are for Precision and Recall alone.
  std::optional<std::int64_t> top_k{}, class_id{};
  std::optional<std::string> name{};
};
KERF_API Ref<Metric> Precision(const ThresholdOptions& options = {});
KERF_API Ref<Metric> Recall(const ThresholdOptions& options = {});
KERF_API Ref<Metric> TruePositives(const ThresholdOptions& options = {});
KERF_API Ref<Metric> TrueNegatives(const ThresholdOptions& options = {});
KERF_API Ref<Metric> FalsePositives(const ThresholdOptions& options = {});
KERF_API Ref<Metric> FalseNegatives(const ThresholdOptions& options = {});

struct SweepOptions {
  std::int64_t num_thresholds = 200;
  std::optional<std::int64_t> class_id{};
  std::optional<std::string> name{};
};
KERF_API Ref<Metric> PrecisionAtRecall(double recall, const SweepOptions& options = {});
KERF_API Ref<Metric> RecallAtPrecision(double precision, const SweepOptions& options = {});
KERF_API Ref<Metric> SensitivityAtSpecificity(double specificity, const SweepOptions& options = {});
KERF_API Ref<Metric> SpecificityAtSensitivity(double sensitivity, const SweepOptions& options = {});

struct AUCOptions {
  std::int64_t num_thresholds = 200;
  std::string curve = "ROC";                       // Or "PR".
  std::string summation_method = "interpolation";  // Or "minoring" or "majoring".
  Thresholds thresholds{};                         // In place of evenly spaced ones.
  bool multi_label = false;
  std::optional<std::vector<double>> label_weights{};
  bool from_logits = false;
  std::string name = "auc";
};
KERF_API Ref<Metric> AUC(const AUCOptions& options = {});

struct FScoreOptions {
  // "micro", "macro" or "weighted". By default, each class has its own score.
  std::optional<std::string> average{};
  std::optional<double> threshold{};  // By default, the largest prediction counts.
  std::optional<std::string> name{};
};
KERF_API Ref<Metric> F1Score(const FScoreOptions& options = {});
KERF_API Ref<Metric> FBetaScore(double beta, const FScoreOptions& options = {});

struct IoUOptions {
  std::optional<std::int64_t> ignore_class{};
  // Whether they are class numbers, and not one score for each class along `axis`.
  bool sparse_y_true = true, sparse_y_pred = true;
  std::int64_t axis = -1;
  std::optional<std::string> name{};
};
KERF_API Ref<Metric> IoU(std::int64_t num_classes, const Ints& target_class_ids,
                         const IoUOptions& options = {});
KERF_API Ref<Metric> MeanIoU(std::int64_t num_classes, const IoUOptions& options = {});

struct BinaryIoUOptions {
  Ints target_class_ids = {0, 1};
  double threshold = 0.5;
  std::optional<std::string> name{};
};
KERF_API Ref<Metric> BinaryIoU(const BinaryIoUOptions& options = {});

struct R2ScoreOptions {
  // Or "variance_weighted_average", or none for a score for each column.
  std::optional<std::string> class_aggregation = "uniform_average";
  std::int64_t num_regressors = 0;
  std::string name = "r2_score";
};
KERF_API Ref<Metric> R2Score(const R2ScoreOptions& options = {});

}  // namespace metrics
}  // namespace kerf
