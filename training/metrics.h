// Measures of a model that are gathered over many batches.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kerf/formats/config.h"
#include "kerf/graph/module.h"
#include "kerf/graph/option_list.h"
#include "kerf/graph/variable.h"
#include "kerf/ir/api.h"

namespace kerf {

// A metric's totals are variables, so that it is updated inside the compiled step.
class KERF_API Metric : public Module {
 public:
  using Module::Module;

  // Takes in a batch. Steps that the predictions mask count for nothing.
  void Update(const Tensor& y_true, const Tensor& y_pred, const Tensor& sample_weight = {});
  // A scalar.
  virtual Tensor Result() const = 0;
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
  // A variable that starts at zero.
  Variable AddTotal(const std::string& name, const Shape& shape = {});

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

struct ThresholdOptions {
  double thresholds = 0.5;  // Keras's name for it, though one is all that Kerf takes.
  std::optional<std::int64_t> class_id{};
  std::optional<std::string> name{};
};
KERF_API Ref<Metric> Precision(const ThresholdOptions& options = {});
KERF_API Ref<Metric> Recall(const ThresholdOptions& options = {});

struct AUCOptions {
  std::int64_t num_thresholds = 200;
  std::string curve = "ROC";  // Or "PR".
  bool from_logits = false;
  std::string name = "auc";
};
KERF_API Ref<Metric> AUC(const AUCOptions& options = {});

}  // namespace metrics
}  // namespace kerf
