// Metrics of the confusion matrix. Throughout, `y` is the target and `p` the prediction.
#include <fmt/format.h>

#include <cmath>

#include "kerf/tensor/nn.h"
#include "kerf/tensor/ops.h"
#include "training/losses/alignment.h"
#include "training/metrics/built_in_metric.h"

namespace kerf {
namespace training {
namespace {

using Thresholds = metrics::Thresholds;

// Weighted counts, each with a row for each threshold and a column for each label.
struct Confusion {
  Tensor tp, fp, fn, tn;
};

Tensor PrecisionOf(const Confusion& c) { return DivideNoNan(c.tp, c.tp + c.fp); }
Tensor RecallOf(const Confusion& c) { return DivideNoNan(c.tp, c.tp + c.fn); }
Tensor SpecificityOf(const Confusion& c) { return DivideNoNan(c.tn, c.tn + c.fp); }
template <Tensor Confusion::* kCount>
Tensor CountOf(const Confusion& c) {
  return c.*kCount;
}
using Rate = Tensor (*)(const Confusion&);

Thresholds Evenly(int64_t count) {
  Thresholds thresholds;
  for (int64_t i = 0; i < count; ++i) {
    thresholds.push_back(count == 1 ? 0.5
                                    : static_cast<double>(i) / static_cast<double>(count - 1));
  }
  return thresholds;
}

Tensor AsTensor(const std::vector<double>& numbers) {
  return Array({std::ssize(numbers)}, numbers).AsType(DType::kFloat32);
}

// Keras writes one number, a list or null.
void DescribeThresholds(OptionList& options, Thresholds& thresholds, bool always_a_list = false) {
  Config config = std::vector<double>(thresholds);
  if (thresholds.size() == 1 && !always_a_list) config = thresholds[0];
  if (thresholds.empty()) config = nullptr;
  options("thresholds", config);
  thresholds = config.is_number()
                   ? Thresholds(config.As<double>())
                   : config.As<std::optional<std::vector<double>>>().value_or(Thresholds());
  options.Require(std::ranges::all_of(thresholds, [](double t) { return t >= 0 && t <= 1; }),
                  "thresholds must be from 0 to 1");
}

void DescribeCount(OptionList& options, int64_t& count, int64_t least) {
  constexpr int64_t kMost = 1'000'000;
  options("num_thresholds", count);
  options.Require(count >= least && count <= kMost,
                  fmt::format("num_thresholds must be from {} to a million", least));
}

// Whether each is among the k largest on its last axis. Of equal ones, the first count.
Tensor IsInTop(const Tensor& p, int64_t k) {
  const Tensor own = ExpandDims(p, -1);
  const Tensor other = ExpandDims(p, -2);
  const Tensor places = Arange(p.shape(-1));
  const Tensor is_ahead = Where(places<ExpandDims(places, -1), other >= own, other> own);
  return Sum(Cast(is_ahead, DType::kInt32), -1) < k;
}

class ConfusionMetric : public BuiltIn<Metric> {
 public:
  using BuiltIn::BuiltIn;

 protected:
  // With one shape, which the weights have too.
  struct Aligned {
    Tensor y, p, weight;

    Aligned OfClass(std::optional<int64_t> id) const {
      if (!id) return *this;
      if (p.rank() < 2) throw Error("class_id needs predictions that have an axis of classes.");
      return {y[{kEllipsis, *id}], p[{kEllipsis, *id}], weight[{kEllipsis, *id}]};
    }
  };
  static Aligned Align(const Tensor& y_true, const Tensor& y_pred, const Tensor& weight) {
    const auto [y, p] = MatchRanks(y_true, y_pred);
    CheckComparable(y, p);
    return {BroadcastTo(y, p.sizes()), p, weight ? Spread(weight, p) : OnesLike(p)};
  }

  void Count(const Aligned& batch, const Thresholds& thresholds, int64_t labels = 1) {
    const auto rows = [&](const Tensor& x) { return Reshape(x, {-1, 1, labels}); };
    const Tensor is_positive = rows(NotEqual(batch.y, 0));
    const Tensor is_above = rows(batch.p) > ExpandDims(AsTensor(thresholds), -1);
    const auto tally = [&](const Tensor& counts) {
      return Sum(Where(counts, rows(batch.weight), 0), 0);
    };
    if (!true_positives_) {
      true_positives_ = AddTotal("true_positives", {std::ssize(thresholds), labels});
      false_positives_ = AddTotal("false_positives", {std::ssize(thresholds), labels});
      positives_ = AddTotal("positives", {1, labels});
      negatives_ = AddTotal("negatives", {1, labels});
    }
    true_positives_.AssignAdd(tally(LogicalAnd(is_above, is_positive)));
    false_positives_.AssignAdd(tally(LogicalAnd(is_above, LogicalNot(is_positive))));
    positives_.AssignAdd(tally(is_positive));
    negatives_.AssignAdd(tally(LogicalNot(is_positive)));
  }

  virtual Tensor Summarize(const Confusion& counts) const = 0;

 private:
  Tensor Result() const final {
    if (!true_positives_) return Zeros({});
    return Summarize({true_positives_, false_positives_, positives_ - true_positives_,
                      negatives_ - false_positives_});
  }

  Variable true_positives_, false_positives_, positives_, negatives_;
};

// A count or a ratio at each of some thresholds. Only the ratios take top_k and class_id.
template <Rate kRate, bool kIsRatio>
class AtThresholds final : public ConfusionMetric {
  using ConfusionMetric::ConfusionMetric;

  void Describe(OptionList& options) override {
    DescribeThresholds(options, o_.thresholds);
    if (kIsRatio) options("top_k", o_.top_k)("class_id", o_.class_id);
    options.Require(o_.top_k.value_or(1) >= 1, "top_k must be positive");
  }
  void Accumulate(const Tensor& y, const Tensor& p, const Tensor& weight) override {
    Aligned batch = Align(y, p, weight);
    if (o_.top_k) batch.p = Where(IsInTop(batch.p, *o_.top_k), batch.p, -INFINITY);
    const Thresholds fallback = o_.top_k ? -INFINITY : 0.5;
    Count(batch.OfClass(o_.class_id), o_.thresholds.empty() ? fallback : o_.thresholds);
  }
  Tensor Summarize(const Confusion& counts) const override {
    return Reshape(kRate(counts), o_.thresholds.size() > 1 ? Shape{-1} : Shape{});
  }

  metrics::ThresholdOptions o_;
};

// The best of one rate among the thresholds at which another is good enough.
class BestGiven final : public ConfusionMetric {
 public:
  BestGiven(std::string class_name, bool direction, Rate best, Rate given, std::string key)
      : ConfusionMetric(std::move(class_name), direction),
        best_(best),
        given_(given),
        key_(std::move(key)) {}

 private:
  void Describe(OptionList& options) override {
    DescribeCount(options, o_.num_thresholds, 1);
    options(key_, least_)("class_id", o_.class_id);
    options.Require(least_.value_or(0) >= 0 && least_.value_or(0) <= 1,
                    key_ + " must be from 0 to 1");
  }
  void Accumulate(const Tensor& y, const Tensor& p, const Tensor& weight) override {
    if (!least_) throw Error(fmt::format("{} needs the option \"{}\".", class_name(), key_));
    Count(Align(y, p, weight).OfClass(o_.class_id), Evenly(o_.num_thresholds));
  }
  Tensor Summarize(const Confusion& counts) const override {
    return Max(Where(given_(counts) >= *least_, best_(counts), 0));
  }

  Rate best_, given_;
  std::string key_;
  std::optional<double> least_;
  metrics::SweepOptions o_;
};

class AUC final : public ConfusionMetric {
  using ConfusionMetric::ConfusionMetric;

  void Describe(OptionList& options) override {
    DescribeCount(options, o_.num_thresholds, 2);
    DescribeThresholds(options, o_.thresholds, /*always_a_list=*/true);
    options("curve", o_.curve)("summation_method", o_.summation_method);
    options("multi_label", o_.multi_label)("label_weights", o_.label_weights);
    options("from_logits", o_.from_logits).Ignore("num_labels");
    options.Require(o_.curve == "ROC" || o_.curve == "PR", "curve must be \"ROC\" or \"PR\"");
    const std::string& method = o_.summation_method;
    options.Require(method == "interpolation" || method == "minoring" || method == "majoring",
                    "summation_method must be \"interpolation\", \"minoring\" or \"majoring\"");
  }

  void Accumulate(const Tensor& y, const Tensor& p, const Tensor& weight) override {
    Thresholds thresholds = o_.thresholds;
    std::ranges::sort(thresholds);
    thresholds.insert(thresholds.begin(), 0);
    thresholds.push_back(1);
    if (o_.thresholds.empty()) thresholds = Evenly(o_.num_thresholds);
    thresholds.front() = -INFINITY;
    thresholds.back() = INFINITY;
    Aligned batch = Align(y, o_.from_logits ? Sigmoid(p) : p, weight);
    if (o_.label_weights && std::ssize(*o_.label_weights) != batch.p.shape(-1)) {
      throw Error(fmt::format("There are {} label_weights for {} labels.", o_.label_weights->size(),
                              batch.p.shape(-1)));
    }
    if (o_.label_weights && !o_.multi_label) batch.weight *= AsTensor(*o_.label_weights);
    Count(batch, thresholds, o_.multi_label ? batch.p.shape(-1) : 1);
  }

  // The two ends of each interval between thresholds.
  static Tensor Low(const Tensor& x) { return x[{Range{0, -1}}]; }
  static Tensor High(const Tensor& x) { return x[{Range{1}}]; }

  Tensor Summarize(const Confusion& counts) const override {
    const Tensor areas = Sum(Strips(counts), 0);
    if (!o_.multi_label || !o_.label_weights) return Mean(areas);
    const Tensor weights = AsTensor(*o_.label_weights);
    return DivideNoNan(Sum(areas * weights), Sum(weights));
  }

  Tensor Strips(const Confusion& c) const {
    const bool is_roc = o_.curve == "ROC";
    const Tensor x = is_roc ? DivideNoNan(c.fp, c.fp + c.tn) : RecallOf(c);
    const Tensor y = is_roc ? RecallOf(c) : PrecisionOf(c);
    if (o_.summation_method == "minoring") return (Low(x) - High(x)) * Minimum(Low(y), High(y));
    if (o_.summation_method == "majoring") return (Low(x) - High(x)) * Maximum(Low(y), High(y));
    if (is_roc) return (Low(x) - High(x)) * (Low(y) + High(y)) / 2;
    // Davis and Goadrich, 2006: it is the counts that are linear in an interval, not precision.
    const Tensor predicted = c.tp + c.fp;
    const Tensor gain = Low(c.tp) - High(c.tp);
    const Tensor slope = DivideNoNan(gain, Maximum(Low(predicted) - High(predicted), 0));
    const Tensor intercept = High(c.tp) - slope * High(predicted);
    const Tensor ratio = Where(High(predicted) > 0, Low(predicted) / High(predicted), 1);
    return DivideNoNan(slope * (gain + intercept * Log(ratio)), High(c.tp + c.fn));
  }

  metrics::AUCOptions o_;
};

template <bool kHasBeta>
class FScore final : public ConfusionMetric {
  using ConfusionMetric::ConfusionMetric;

  void Describe(OptionList& options) override {
    options("average", o_.average)("threshold", o_.threshold);
    if (kHasBeta) options("beta", beta_);
    const std::string average = o_.average.value_or("macro");
    options.Require(average == "micro" || average == "macro" || average == "weighted",
                    "average must be \"micro\", \"macro\" or \"weighted\"");
    options.Require(beta_ > 0, "beta must be positive");
    options.Require(o_.threshold.value_or(1) > 0 && o_.threshold.value_or(1) <= 1,
                    "threshold must be above 0, and at most 1");
  }

  // A target between 0 and 1 counts in part as a positive, and in part as a negative.
  void Accumulate(const Tensor& y_true, const Tensor& y_pred, const Tensor& weight) override {
    const auto [y, p] = MatchRanks(y_true, y_pred);
    if (y.sizes() != p.sizes() || p.rank() != 2) {
      throw Error(
          fmt::format("{} needs one-hot targets and predictions of one shape, (samples, classes), "
                      "but they have "
                      "{} and {}.",
                      class_name(), ShapeToString(y.shape()), ShapeToString(p.shape())));
    }
    constexpr double kNoPrediction = 1e-9;
    const Tensor chosen =
        Cast(o_.threshold ? p > *o_.threshold
                          : LogicalAnd(p >= Max(p, -1, kKeepDims), Abs(p) > kNoPrediction),
             p.dtype());
    const Tensor weights = weight ? Spread(weight, p) : OnesLike(p);
    const int64_t labels = o_.average == "micro" ? 1 : p.shape(-1);
    Count({OnesLike(y), chosen, weights * y}, 0.5, labels);
    Count({ZerosLike(y), chosen, weights * (1 - y)}, 0.5, labels);
  }

  Tensor Summarize(const Confusion& c) const override {
    const Tensor precision = c.tp / (c.tp + c.fp + kEpsilon);
    const Tensor recall = c.tp / (c.tp + c.fn + kEpsilon);
    const double square = beta_ * beta_;
    const Tensor scores =
        (1 + square) * precision * recall / (square * precision + recall + kEpsilon);
    if (!o_.average) return scores[0];
    const Tensor support = c.tp + c.fn;
    return o_.average == "weighted" ? Sum(scores * support) / (Sum(support) + kEpsilon)
                                    : Mean(scores);
  }

  metrics::FScoreOptions o_;
  double beta_ = 1;
};

Config ThresholdConfig(const metrics::ThresholdOptions& o) {
  return {{"thresholds", std::vector<double>(o.thresholds)},
          {"top_k", o.top_k},
          {"class_id", o.class_id},
          {"name", o.name}};
}

Ref<Metric> Sweep(const char* class_name, const char* key, double least,
                  const metrics::SweepOptions& o) {
  return CreateMetric(class_name, {{key, least},
                                   {"num_thresholds", o.num_thresholds},
                                   {"class_id", o.class_id},
                                   {"name", o.name}});
}

}  // namespace

std::vector<MetricCatalog::Entry> ConfusionMetrics() {
  return {
      Entry<AtThresholds<CountOf<&Confusion::tp>, false>>("TruePositives", "true_positives", kUp),
      Entry<AtThresholds<CountOf<&Confusion::tn>, false>>("TrueNegatives", "true_negatives", kUp),
      Entry<AtThresholds<CountOf<&Confusion::fp>, false>>("FalsePositives", "false_positives",
                                                          kDown),
      Entry<AtThresholds<CountOf<&Confusion::fn>, false>>("FalseNegatives", "false_negatives",
                                                          kDown),
      Entry<AtThresholds<PrecisionOf, true>>("Precision", "precision", kUp),
      Entry<AtThresholds<RecallOf, true>>("Recall", "recall", kUp),
      Entry<BestGiven>("PrecisionAtRecall", "precision_at_recall", kUp, PrecisionOf, RecallOf,
                       "recall"),
      Entry<BestGiven>("RecallAtPrecision", "recall_at_precision", kUp, RecallOf, PrecisionOf,
                       "precision"),
      Entry<BestGiven>("SensitivityAtSpecificity", "sensitivity_at_specificity", kUp, RecallOf,
                       SpecificityOf, "specificity"),
      Entry<BestGiven>("SpecificityAtSensitivity", "specificity_at_sensitivity", kUp, SpecificityOf,
                       RecallOf, "sensitivity"),
      Entry<AUC>("AUC", "auc", kUp),
      Entry<FScore<false>>("F1Score", "f1_score", kUp),
      Entry<FScore<true>>("FBetaScore", "fbeta_score", kUp),
  };
}

}  // namespace training

namespace metrics {

using training::CreateMetric;

Ref<Metric> Precision(const ThresholdOptions& options) {
  return CreateMetric("Precision", training::ThresholdConfig(options));
}
Ref<Metric> Recall(const ThresholdOptions& options) {
  return CreateMetric("Recall", training::ThresholdConfig(options));
}
Ref<Metric> TruePositives(const ThresholdOptions& options) {
  return CreateMetric("TruePositives", training::ThresholdConfig(options));
}
Ref<Metric> TrueNegatives(const ThresholdOptions& options) {
  return CreateMetric("TrueNegatives", training::ThresholdConfig(options));
}
Ref<Metric> FalsePositives(const ThresholdOptions& options) {
  return CreateMetric("FalsePositives", training::ThresholdConfig(options));
}
Ref<Metric> FalseNegatives(const ThresholdOptions& options) {
  return CreateMetric("FalseNegatives", training::ThresholdConfig(options));
}

Ref<Metric> PrecisionAtRecall(double recall, const SweepOptions& options) {
  return training::Sweep("PrecisionAtRecall", "recall", recall, options);
}
Ref<Metric> RecallAtPrecision(double precision, const SweepOptions& options) {
  return training::Sweep("RecallAtPrecision", "precision", precision, options);
}
Ref<Metric> SensitivityAtSpecificity(double specificity, const SweepOptions& options) {
  return training::Sweep("SensitivityAtSpecificity", "specificity", specificity, options);
}
Ref<Metric> SpecificityAtSensitivity(double sensitivity, const SweepOptions& options) {
  return training::Sweep("SpecificityAtSensitivity", "sensitivity", sensitivity, options);
}

Ref<Metric> AUC(const AUCOptions& options) {
  return CreateMetric("AUC", {{"num_thresholds", options.num_thresholds},
                              {"curve", options.curve},
                              {"summation_method", options.summation_method},
                              {"thresholds", std::vector<double>(options.thresholds)},
                              {"multi_label", options.multi_label},
                              {"label_weights", options.label_weights},
                              {"from_logits", options.from_logits},
                              {"name", options.name}});
}

Ref<Metric> F1Score(const FScoreOptions& options) {
  return CreateMetric(
      "F1Score",
      {{"average", options.average}, {"threshold", options.threshold}, {"name", options.name}});
}
Ref<Metric> FBetaScore(double beta, const FScoreOptions& options) {
  return CreateMetric("FBetaScore", {{"beta", beta},
                                     {"average", options.average},
                                     {"threshold", options.threshold},
                                     {"name", options.name}});
}

}  // namespace metrics
}  // namespace kerf
