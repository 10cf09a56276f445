#include "kerf/training/metrics.h"

#include <fmt/format.h>

#include <numeric>

#include "kerf/graph/nn.h"
#include "kerf/graph/ops.h"
#include "kerf/training/losses.h"
#include "training/alignment.h"
#include "training/catalog.h"

namespace kerf {

void Metric::Update(const Tensor& y_true, const Tensor& y_pred, const Tensor& sample_weight) {
  const NameScope scope(name());
  const auto [y, p] = training::AsFloats(y_true, y_pred);
  Accumulate(y, p, training::CombineWeights(y_pred.mask(), sample_weight));
}

void Metric::Reset() const {
  for (const Variable& total : variables()) total.Assign(0);
}

Config Metric::Serialize() const {
  Config config = {{"name", name()}};
  OptionList options(nullptr, &config);
  const_cast<Metric*>(this)->Describe(options);  // Without a source, it only reads them.
  return training::Serialize(class_name(), config, nullptr);
}

void Metric::Configure(const Config& config) {
  OptionList options(&config, nullptr);
  Describe(options);
  options.Ignore("name").Ignore("dtype").RefuseOthers();
  set_name(config.Get("name", name()));
}

void Metric::Describe(OptionList& /*options*/) {}

Variable Metric::AddTotal(const std::string& name, const Shape& shape) {
  return Track(name, Variable(name, Array::Zeros(shape), {.trainable = false}));
}

void Metric::Made() {
  Module::Made();
  OptionList checks;
  Describe(checks);
}

MeanMetric::MeanMetric(std::string name, Function function)
    : Metric(std::move(name)), function_(std::move(function)) {}

// As in Keras, each sample counts once however many values it has.
void MeanMetric::Add(const Tensor& values, const Tensor& weight) {
  const Tensor samples = Cast(values.rank() == 0 ? ExpandDims(values, 0) : values, DType::kFloat32);
  const int64_t size = samples.shape(0);
  const Tensor spread = weight ? training::Spread(weight, samples) : Tensor();
  total_.AssignAdd(size * Mean(weight ? samples * spread : samples));
  count_.AssignAdd(weight ? size * Mean(spread) : size);
}

Tensor MeanMetric::Result() const { return DivideNoNan(total_, count_); }

void MeanMetric::Accumulate(const Tensor& y_true, const Tensor& y_pred, const Tensor& weight) {
  if (!function_) {
    throw Error(fmt::format("Metric \"{}\" has no function, so it takes values, by Add.", name()));
  }
  Add(function_(y_true, y_pred), weight);
}

namespace {

// A class that Keras has too. The catalog tells it its name there.
template <typename Base>
class BuiltIn : public Base {
 public:
  explicit BuiltIn(std::string class_name) : class_name_(std::move(class_name)) {}

  std::string class_name() const override { return class_name_; }
  Config Serialize() const override {
    return training::Serialize(class_name_, Base::Serialize()["config"], "keras.metrics");
  }

 private:
  std::string class_name_;
};

// Throughout, `y` is the target and `p` the prediction.

Tensor BitsMatch(const Tensor& y_true, const Tensor& y_pred, double threshold) {
  const auto [y, p] = training::MatchRanks(y_true, y_pred);
  training::CheckComparable(y, p);
  return Equal(y, Cast(p > threshold, y.dtype()));
}

Tensor LabelsOf(const Tensor& y, const Tensor& p, bool is_sparse) {
  if (is_sparse) return training::ClassLabels(y, p);
  training::CheckComparable(y, p);
  return ArgMax(y, -1);
}

class BinaryAccuracy final : public BuiltIn<MeanMetric> {
  using BuiltIn::BuiltIn;

  void Describe(OptionList& options) override { options("threshold", threshold_); }
  void Accumulate(const Tensor& y, const Tensor& p, const Tensor& weight) override {
    Add(BitsMatch(y, p, threshold_), weight);
  }

  double threshold_ = metrics::BinaryAccuracyOptions().threshold;
};

template <bool kIsSparse>
class CategoricalAccuracy final : public BuiltIn<MeanMetric> {
  using BuiltIn::BuiltIn;

  void Accumulate(const Tensor& y, const Tensor& p, const Tensor& weight) override {
    Add(Equal(LabelsOf(y, p, kIsSparse), ArgMax(p, -1)), weight);
  }
};

template <bool kIsSparse>
class TopKAccuracy final : public BuiltIn<MeanMetric> {
  using BuiltIn::BuiltIn;

  void Describe(OptionList& options) override { options("k", k_).Only("from_sorted_ids", false); }
  void Accumulate(const Tensor& y, const Tensor& p, const Tensor& weight) override {
    const Tensor score = TakeAlongAxis(p, ExpandDims(LabelsOf(y, p, kIsSparse), -1), -1);
    Add(Sum(Cast(LogicalNot(p <= score), DType::kInt32), -1) < k_, weight);
  }

  int64_t k_ = metrics::TopKOptions().k;
};

// Keras's class of this name, which wants the very same numbers.
class Accuracy final : public BuiltIn<MeanMetric> {
  using BuiltIn::BuiltIn;

  void Accumulate(const Tensor& y_true, const Tensor& y_pred, const Tensor& weight) override {
    const auto [y, p] = training::MatchRanks(y_true, y_pred);
    training::CheckComparable(y, p);
    Add(Equal(y, p), weight);
  }
};

// What the bare name "accuracy" means.
class AccuracyByShape final : public MeanMetric {
  using MeanMetric::MeanMetric;

  Config Serialize() const override { return name(); }
  void Accumulate(const Tensor& y, const Tensor& p, const Tensor& weight) override {
    if (p.rank() == 1 || p.shape(-1) == 1) return Add(BitsMatch(y, p, 0.5), weight);
    const bool is_sparse = y.rank() < p.rank() || y.shape(-1) == 1;
    Add(Equal(LabelsOf(y, p, is_sparse), ArgMax(p, -1)), weight);
  }
};

// The mean of a loss, which takes the loss's options.
class MeanLoss final : public BuiltIn<MeanMetric> {
 public:
  MeanLoss(const std::string& class_name, const std::string& loss_name, int sign)
      : BuiltIn(class_name), loss_name_(loss_name), loss_(loss_name), sign_(sign) {}

 private:
  Config Serialize() const override {
    Config serialized = BuiltIn::Serialize();
    for (const auto& [key, value] : options_.members()) serialized.Find("config")->Set(key, value);
    return serialized;
  }
  void Configure(const Config& config) override {
    options_ = config;
    set_name(options_.Take("name").As<std::optional<std::string>>().value_or(name()));
    loss_ = Loss(Config{{"class_name", loss_name_}, {"config", options_}});
  }
  void Accumulate(const Tensor& y, const Tensor& p, const Tensor& weight) override {
    const Tensor values = loss_.PerSample(y, p);
    Add(sign_ * values, training::CombineWeights(values.mask(), weight));
  }

  std::string loss_name_;
  Loss loss_;
  int sign_;
  Config options_ = Config::Object();
};

class RootMeanSquaredError final : public BuiltIn<MeanMetric> {
  using BuiltIn::BuiltIn;

  void Accumulate(const Tensor& y, const Tensor& p, const Tensor& weight) override {
    Add(losses::MeanSquaredError().PerSample(y, p), weight);
  }
  Tensor Result() const override { return Sqrt(MeanMetric::Result()); }
};

// How many positive and how many negative targets were predicted above each of some thresholds.
class ThresholdMetric : public BuiltIn<Metric> {
 protected:
  using BuiltIn::BuiltIn;

  void Count(const Tensor& y_true, const Tensor& y_pred, const Tensor& weight,
             const std::vector<float>& thresholds) {
    const auto [y, p] = training::MatchRanks(y_true, y_pred);
    training::CheckComparable(y, p);
    const auto column = [&](const Tensor& x) {
      return Reshape(BroadcastTo(x, p.shape()), {-1, 1});
    };
    const Tensor weights = column(weight ? training::Spread(weight, p) : OnesLike(p));
    const Tensor is_positive = column(NotEqual(y, 0));
    const Tensor is_above = column(p) > Array({std::ssize(thresholds)}, thresholds);
    const auto tally = [&](const Tensor& counts) { return Sum(Where(counts, weights, 0), 0); };
    if (!true_positives) {
      true_positives = AddTotal("true_positives", {std::ssize(thresholds)});
      false_positives = AddTotal("false_positives", {std::ssize(thresholds)});
    }
    true_positives.AssignAdd(tally(LogicalAnd(is_above, is_positive)));
    false_positives.AssignAdd(tally(LogicalAnd(is_above, LogicalNot(is_positive))));
    positives.AssignAdd(tally(is_positive));
    negatives.AssignAdd(tally(LogicalNot(is_positive)));
  }

  virtual Tensor Summarize() const = 0;
  Tensor Result() const override { return true_positives ? Summarize() : Zeros({}); }

  Variable true_positives, false_positives;
  Variable positives = AddTotal("positives", {1});
  Variable negatives = AddTotal("negatives", {1});
};

template <bool kIsRecall>
class PrecisionOrRecall final : public ThresholdMetric {
 public:
  explicit PrecisionOrRecall(std::string class_name) : ThresholdMetric(std::move(class_name)) {}

 private:
  void Describe(OptionList& options) override {
    options("thresholds", o_.thresholds)("class_id", o_.class_id).Only("top_k", nullptr);
    options.Require(o_.thresholds >= 0 && o_.thresholds <= 1, "thresholds must be from 0 to 1");
  }
  void Accumulate(const Tensor& y, const Tensor& p, const Tensor& weight) override {
    const auto pick = [&](const Tensor& x) {
      return o_.class_id ? x[{kEllipsis, *o_.class_id}] : x;
    };
    Count(pick(y), pick(p), weight, {static_cast<float>(o_.thresholds)});
  }
  Tensor Summarize() const override {
    return DivideNoNan(true_positives,
                       kIsRecall ? positives.Read() : true_positives + false_positives)[0];
  }

  metrics::ThresholdOptions o_;
};

class AUC final : public ThresholdMetric {
 public:
  explicit AUC(std::string class_name) : ThresholdMetric(std::move(class_name)) {}

 private:
  void Describe(OptionList& options) override {
    options("num_thresholds", o_.num_thresholds)("curve", o_.curve)("from_logits", o_.from_logits);
    options.Only("summation_method", "interpolation").Only("multi_label", false);
    constexpr int64_t kMostThresholds = 1'000'000;
    options.Require(o_.num_thresholds > 1 && o_.num_thresholds <= kMostThresholds,
                    "num_thresholds must be from 2 to a million");
    options.Require(o_.curve == "ROC" || o_.curve == "PR", "curve must be \"ROC\" or \"PR\"");
  }
  void Accumulate(const Tensor& y, const Tensor& p, const Tensor& weight) override {
    std::vector<float> thresholds(o_.num_thresholds);
    std::iota(thresholds.begin(), thresholds.end(), 0.0f);
    for (float& threshold : thresholds) threshold /= static_cast<float>(o_.num_thresholds - 1);
    thresholds.front() = -INFINITY;
    thresholds.back() = INFINITY;
    Count(y, o_.from_logits ? Sigmoid(p) : p, weight, thresholds);
  }
  Tensor Summarize() const override {
    // The two ends of each interval between thresholds.
    const auto low = [](const Tensor& x) { return x[{Range{0, -1}}]; };
    const auto high = [](const Tensor& x) { return x[{Range{1}}]; };
    if (o_.curve == "ROC") {
      const Tensor recall = DivideNoNan(true_positives, positives);
      const Tensor fallout = DivideNoNan(false_positives, negatives);
      return Sum((low(fallout) - high(fallout)) * (low(recall) + high(recall)) / 2);
    }
    // Davis and Goadrich, 2006: it is the counts that are linear in an interval, not precision.
    const Tensor predicted = true_positives + false_positives;
    const Tensor gain = low(true_positives) - high(true_positives);
    const Tensor slope = DivideNoNan(gain, Maximum(low(predicted) - high(predicted), 0));
    const Tensor intercept = high(true_positives) - slope * high(predicted);
    const Tensor ratio = Where(high(predicted) > 0, low(predicted) / high(predicted), 1);
    return Sum(DivideNoNan(slope * (gain + intercept * Log(ratio)), positives));
  }

  metrics::AUCOptions o_;
};

using MetricCatalog = training::Catalog<std::function<Ref<Metric>()>>;

template <typename T, typename... Parameters>
MetricCatalog::Entry Entry(const char* class_name, const char* default_name, Parameters... others) {
  return {class_name, [=] {
            Ref<Metric> metric = Make<T>(class_name, others...);
            metric->set_name(default_name);
            return metric;
          }};
}

MetricCatalog::Entry LossEntry(const char* class_name, const char* default_name) {
  return Entry<MeanLoss>(class_name, default_name, class_name, 1);
}

MetricCatalog& Metrics() {
  static MetricCatalog catalog(
      "metric",
      {
          Entry<Accuracy>("Accuracy", "accuracy"),
          Entry<AUC>("AUC", "auc"),
          Entry<BinaryAccuracy>("BinaryAccuracy", "binary_accuracy"),
          Entry<CategoricalAccuracy<false>>("CategoricalAccuracy", "categorical_accuracy"),
          Entry<CategoricalAccuracy<true>>("SparseCategoricalAccuracy",
                                           "sparse_categorical_accuracy"),
          Entry<TopKAccuracy<false>>("TopKCategoricalAccuracy", "top_k_categorical_accuracy"),
          Entry<TopKAccuracy<true>>("SparseTopKCategoricalAccuracy",
                                    "sparse_top_k_categorical_accuracy"),
          Entry<PrecisionOrRecall<false>>("Precision", "precision"),
          Entry<PrecisionOrRecall<true>>("Recall", "recall"),
          Entry<RootMeanSquaredError>("RootMeanSquaredError", "root_mean_squared_error"),
          Entry<MeanLoss>("CosineSimilarity", "cosine_similarity", "CosineSimilarity", -1),
          Entry<MeanLoss>("LogCoshError", "logcosh", "LogCosh", 1),
          LossEntry("BinaryCrossentropy", "binary_crossentropy"),
          LossEntry("CategoricalCrossentropy", "categorical_crossentropy"),
          LossEntry("CategoricalHinge", "categorical_hinge"),
          LossEntry("Hinge", "hinge"),
          LossEntry("KLDivergence", "kl_divergence"),
          LossEntry("MeanAbsoluteError", "mean_absolute_error"),
          LossEntry("MeanAbsolutePercentageError", "mean_absolute_percentage_error"),
          LossEntry("MeanSquaredError", "mean_squared_error"),
          LossEntry("MeanSquaredLogarithmicError", "mean_squared_logarithmic_error"),
          LossEntry("Poisson", "poisson"),
          LossEntry("SparseCategoricalCrossentropy", "sparse_categorical_crossentropy"),
          LossEntry("SquaredHinge", "squared_hinge"),
      });
  return catalog;
}

Ref<Metric> Create(const char* class_name, Config options) {
  return GetMetric({{"class_name", class_name}, {"config", std::move(options)}});
}

}  // namespace

Ref<Metric> GetMetric(const Config& identifier) {
  const training::Identifier parts(identifier);
  const std::string key = training::CatalogKey(parts.name);
  if (parts.is_bare && (key == "accuracy" || key == "acc"))
    return Make<AccuracyByShape>(parts.name);
  Ref<Metric> metric = Metrics().Find(parts).factory();
  try {
    metric->Configure(parts.is_bare ? Config{{"name", parts.name}} : parts.options);
  } catch (const Error& cause) {
    throw Error(fmt::format("Metric \"{}\": {}", parts.name, cause.what()));
  }
  return metric;
}

void RegisterMetric(const std::string& class_name, std::function<Ref<Metric>()> make) {
  Metrics().Register(class_name, std::move(make));
}

namespace metrics {

Ref<Metric> BinaryAccuracy(const BinaryAccuracyOptions& options) {
  return Create("BinaryAccuracy", {{"threshold", options.threshold}, {"name", options.name}});
}
Ref<Metric> TopKCategoricalAccuracy(const TopKOptions& options) {
  return Create("TopKCategoricalAccuracy", {{"k", options.k}, {"name", options.name}});
}
Ref<Metric> SparseTopKCategoricalAccuracy(const TopKOptions& options) {
  return Create("SparseTopKCategoricalAccuracy", {{"k", options.k}, {"name", options.name}});
}
Ref<Metric> Precision(const ThresholdOptions& options) {
  return Create(
      "Precision",
      {{"thresholds", options.thresholds}, {"class_id", options.class_id}, {"name", options.name}});
}
Ref<Metric> Recall(const ThresholdOptions& options) {
  return Create(
      "Recall",
      {{"thresholds", options.thresholds}, {"class_id", options.class_id}, {"name", options.name}});
}
Ref<Metric> AUC(const AUCOptions& options) {
  return Create("AUC", {{"num_thresholds", options.num_thresholds},
                        {"curve", options.curve},
                        {"from_logits", options.from_logits},
                        {"name", options.name}});
}

}  // namespace metrics
}  // namespace kerf
