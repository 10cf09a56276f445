// Intersection over union, as segmentation is judged by.
#include <fmt/format.h>

#include <algorithm>

#include "kerf/tensor/ops.h"
#include "training/losses/alignment.h"
#include "training/metrics/built_in_metric.h"

namespace kerf {
namespace training {
namespace {

// Serves Keras's five classes, which differ in the options that they fix.
class Overlap final : public BuiltIn<Metric> {
 public:
  Overlap(const std::string& class_name, bool higher_is_better)
      : BuiltIn(class_name, higher_is_better) {
    o_.sparse_y_true = o_.sparse_y_pred = !is("OneHot");
  }

 private:
  bool is(std::string_view kind) const { return class_name().find(kind) != std::string::npos; }

  void Describe(OptionList& options) override {
    if (is("Binary")) {
      options("threshold", threshold_);
    } else {
      options("num_classes", classes_)("ignore_class", o_.ignore_class)("axis", o_.axis);
      options("sparse_y_pred", o_.sparse_y_pred);
      if (!is("OneHot")) options("sparse_y_true", o_.sparse_y_true);
    }
    if (!is("Mean")) options("target_class_ids", targets_);
    options("dtype", dtype_);
    options.Require(classes_ > 0, "num_classes must be positive");
    const auto is_class = [&](int64_t id) { return id >= 0 && id < classes_; };
    options.Require(is("Mean") || (!targets_.empty() && std::ranges::all_of(targets_, is_class)),
                    "target_class_ids must name some of the classes");
  }

  void Configure(const Config& config) override {
    if (!is("Binary") && !config.Has("num_classes")) throw Error("It needs num_classes.");
    Metric::Configure(config);
  }

  Tensor Labels(const Tensor& x, bool is_sparse) const {
    return Cast(is_sparse ? x : ArgMax(x, o_.axis), DType::kInt32);
  }

  void Accumulate(const Tensor& y_true, const Tensor& y_pred, const Tensor& weight) override {
    const Tensor wanted = Labels(y_true, o_.sparse_y_true);
    const Tensor found = Labels(is("Binary") ? y_pred >= threshold_ : y_pred, o_.sparse_y_pred);
    if (wanted.sizes().product() != found.sizes().product()) {
      throw Error(fmt::format(
          "Labels of shape {} do not fit predicted ones of shape {}. If the predictions are scores "
          "for each class, set sparse_y_pred to false.",
          ShapeToString(wanted.shape()), ShapeToString(found.shape())));
    }
    const Tensor y = Reshape(wanted, {-1, 1});
    const Tensor p = Reshape(found, {-1, 1});
    Tensor counts = LogicalAnd(Minimum(y, p) >= 0, Maximum(y, p) < classes_);
    if (o_.ignore_class) counts = LogicalAnd(counts, NotEqual(y, *o_.ignore_class));
    Tensor w = Cast(counts, DType::kFloat64);
    if (weight) {
      // Keras 3 counts in integers unless it is told otherwise, and so truncates the weights.
      const Tensor given = dtype_.starts_with("int") ? Cast(weight, DType::kInt64) : weight;
      w *= Reshape(Spread(given, Cast(wanted, DType::kFloat64)), {-1, 1});
    }
    const Tensor is_wanted = Equal(y, Arange(classes_));
    const Tensor is_found = Equal(p, Arange(classes_));
    if (!totals_) totals_ = AddTotal("totals", {2, classes_}, DType::kFloat64);
    totals_.AssignAdd(Stack({Sum(Where(LogicalAnd(is_wanted, is_found), w, 0), 0),
                             Sum(Where(LogicalOr(is_wanted, is_found), w, 0), 0)}));
  }

  // Classes that never occurred are left out of the mean.
  Tensor Result() const override {
    if (!totals_) return Zeros({});
    const Array ids({std::ssize(targets_)}, static_cast<const std::vector<int64_t>&>(targets_));
    const Tensor chosen = is("Mean") ? totals_.Read() : Take(totals_, ids, 1);
    const Tensor total = Sum(DivideNoNan(chosen[0], chosen[1]));
    return Cast(DivideNoNan(total, Sum(chosen[1] > 0)), DType::kFloat32);
  }

  metrics::IoUOptions o_;
  int64_t classes_ = 2;
  Ints targets_ = {0, 1};
  double threshold_ = metrics::BinaryIoUOptions().threshold;
  std::string dtype_ = "int64";
  Variable totals_;  // For each class: the intersection, and then the union.
};

Config ToConfig(int64_t num_classes, const metrics::IoUOptions& options) {
  return {{"num_classes", num_classes},
          {"ignore_class", options.ignore_class},
          {"sparse_y_true", options.sparse_y_true},
          {"sparse_y_pred", options.sparse_y_pred},
          {"axis", options.axis},
          {"name", options.name}};
}

}  // namespace

std::vector<MetricCatalog::Entry> OverlapMetrics() {
  return {
      Entry<Overlap>("IoU", "io_u", kUp),
      Entry<Overlap>("BinaryIoU", "binary_io_u", kUp),
      Entry<Overlap>("MeanIoU", "mean_io_u", kUp),
      Entry<Overlap>("OneHotIoU", "one_hot_io_u", kUp),
      Entry<Overlap>("OneHotMeanIoU", "one_hot_mean_io_u", kUp),
  };
}

}  // namespace training

namespace metrics {

Ref<Metric> IoU(int64_t num_classes, const Ints& target_class_ids, const IoUOptions& options) {
  Config config = training::ToConfig(num_classes, options);
  config.Set("target_class_ids", target_class_ids);
  return training::CreateMetric("IoU", std::move(config));
}
Ref<Metric> MeanIoU(int64_t num_classes, const IoUOptions& options) {
  return training::CreateMetric("MeanIoU", training::ToConfig(num_classes, options));
}
Ref<Metric> BinaryIoU(const BinaryIoUOptions& options) {
  return training::CreateMetric("BinaryIoU", {{"target_class_ids", options.target_class_ids},
                                              {"threshold", options.threshold},
                                              {"name", options.name}});
}

}  // namespace metrics
}  // namespace kerf
