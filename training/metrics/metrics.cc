#include "kerf/training/metrics/metrics.h"

#include <fmt/format.h>

#include "kerf/tensor/nn.h"
#include "kerf/tensor/ops.h"
#include "kerf/training/losses/losses.h"
#include "training/losses/alignment.h"
#include "training/metrics/built_in_metric.h"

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

Variable Metric::AddTotal(const std::string& name, const Shape& shape, DType dtype) {
  return Track(name, Variable(name, Array::Zeros(shape, dtype), {.trainable = false}));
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
  const Tensor size = samples.size(0);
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

using training::BuiltIn, training::Entry, training::kDown, training::kUp;
using training::MetricCatalog;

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
    // As in TensorFlow, a label that names no class is a miss.
    const Tensor is_label = OneHot(LabelsOf(y, p, kIsSparse), p.shape(-1), DType::kBool);
    const Tensor score = Sum(Where(is_label, p, 0), -1, kKeepDims);
    Add(LogicalAnd(Any(is_label, -1), Sum(LogicalNot(p <= score), -1) < k_), weight);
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
  std::optional<bool> higher_is_better() const override { return kUp; }
  void Accumulate(const Tensor& y, const Tensor& p, const Tensor& weight) override {
    if (p.rank() == 1 || p.size(-1) == 1) return Add(BitsMatch(y, p, 0.5), weight);
    const bool is_sparse = y.rank() < p.rank() || y.size(-1) == 1;
    Add(Equal(LabelsOf(y, p, is_sparse), ArgMax(p, -1)), weight);
  }
};

// The mean of a loss, which takes the loss's options.
class MeanLoss final : public BuiltIn<MeanMetric> {
 public:
  MeanLoss(const std::string& class_name, bool negated, const std::string& loss_name)
      : BuiltIn(class_name, negated),
        loss_name_(loss_name),
        loss_(loss_name),
        sign_(negated ? -1 : 1) {}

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

// Totals are doubles here: the variance is the small difference of two large sums.
class R2Score final : public BuiltIn<Metric> {
  using BuiltIn::BuiltIn;

  void Describe(OptionList& options) override {
    options("class_aggregation", o_.class_aggregation)("num_regressors", o_.num_regressors);
    options.Require(
        !o_.class_aggregation || o_.class_aggregation == "uniform_average" ||
            o_.class_aggregation == "variance_weighted_average",
        "class_aggregation must be \"uniform_average\" or \"variance_weighted_average\"");
    options.IfSet("revised_formula", is_revised_);
    options.Require(o_.num_regressors >= 0, "num_regressors cannot be negative");
  }

  void Accumulate(const Tensor& y_true, const Tensor& y_pred, const Tensor& weight) override {
    const auto [targets, predictions] = training::MatchRanks(y_true, y_pred);
    training::CheckComparable(targets, predictions);
    const int64_t columns = predictions.rank() > 1 ? predictions.shape(-1) : 1;
    const auto table = [&](const Tensor& x) {
      return Reshape(Cast(BroadcastTo(x, predictions.sizes()), DType::kFloat64), {-1, columns});
    };
    const Tensor y = table(targets);
    const Tensor w = table(weight ? training::Spread(weight, predictions) : OnesLike(predictions));
    if (!totals_) totals_ = AddTotal("totals", {5, columns}, DType::kFloat64);
    const Tensor count = is_revised_ ? Cast(NotEqual(w, 0), w.dtype()) / columns : OnesLike(y);
    totals_.AssignAdd(
        Sum(Stack({w, w * y, w * y * y, w * Square(y - table(predictions)), count}), 1));
  }

  Tensor Result() const override {
    if (!totals_) return Zeros({});
    const Tensor variance = totals_[2] - Square(totals_[1]) / totals_[0];
    const Tensor raw = 1 - totals_[3] / variance;
    Tensor score = Where(Equal(Abs(raw), INFINITY), 0, raw);
    if (is_revised_) score = Where(Equal(totals_[3], 0), 1, score);
    if (o_.class_aggregation == "uniform_average") {
      score = Mean(score);
    } else if (o_.class_aggregation) {
      score = Sum(score * variance) / Sum(variance);
    }
    const Tensor freedom = Round(Sum(totals_[4])) - 1;
    const Tensor adjusted = 1 - (1 - score) * freedom / (freedom - o_.num_regressors);
    return Cast(Where(freedom > o_.num_regressors, adjusted, score), DType::kFloat32);
  }

  metrics::R2ScoreOptions o_;
  // Keras 3.16 counts samples and not elements, and gives a perfect fit of a constant 1.
  bool is_revised_ = false;
  // For each column: the weights, the targets, their squares, the squared errors, and the count.
  Variable totals_;
};

MetricCatalog::Entry LossEntry(const char* class_name, const char* default_name) {
  return Entry<MeanLoss>(class_name, default_name, kDown, class_name);
}

std::vector<MetricCatalog::Entry> BuiltInMetrics() {
  std::vector<MetricCatalog::Entry> entries = {
      Entry<Accuracy>("Accuracy", "accuracy", kUp),
      Entry<BinaryAccuracy>("BinaryAccuracy", "binary_accuracy", kUp),
      Entry<CategoricalAccuracy<false>>("CategoricalAccuracy", "categorical_accuracy", kUp),
      Entry<CategoricalAccuracy<true>>("SparseCategoricalAccuracy", "sparse_categorical_accuracy",
                                       kUp),
      Entry<TopKAccuracy<false>>("TopKCategoricalAccuracy", "top_k_categorical_accuracy", kUp),
      Entry<TopKAccuracy<true>>("SparseTopKCategoricalAccuracy",
                                "sparse_top_k_categorical_accuracy", kUp),
      Entry<R2Score>("R2Score", "r2_score", kUp),
      Entry<RootMeanSquaredError>("RootMeanSquaredError", "root_mean_squared_error", kDown),
      Entry<MeanLoss>("CosineSimilarity", "cosine_similarity", kUp, "CosineSimilarity"),
      Entry<MeanLoss>("LogCoshError", "logcosh", kDown, "LogCosh"),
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
  };
  std::ranges::move(training::ConfusionMetrics(), std::back_inserter(entries));
  std::ranges::move(training::OverlapMetrics(), std::back_inserter(entries));
  return entries;
}

MetricCatalog& Metrics() {
  static MetricCatalog catalog("metric", BuiltInMetrics());
  return catalog;
}

}  // namespace

Ref<Metric> GetMetric(const Config& identifier) {
  const training::Identifier parts(identifier);
  const std::string key = training::CatalogKey(parts.name);
  if (parts.is_bare && !parts.is_custom && (key == "accuracy" || key == "acc"))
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
  return training::CreateMetric("BinaryAccuracy",
                                {{"threshold", options.threshold}, {"name", options.name}});
}
Ref<Metric> TopKCategoricalAccuracy(const TopKOptions& options) {
  return training::CreateMetric("TopKCategoricalAccuracy",
                                {{"k", options.k}, {"name", options.name}});
}
Ref<Metric> SparseTopKCategoricalAccuracy(const TopKOptions& options) {
  return training::CreateMetric("SparseTopKCategoricalAccuracy",
                                {{"k", options.k}, {"name", options.name}});
}
Ref<Metric> R2Score(const R2ScoreOptions& options) {
  return training::CreateMetric("R2Score", {{"class_aggregation", options.class_aggregation},
                                            {"num_regressors", options.num_regressors},
                                            {"name", options.name}});
}

}  // namespace metrics
}  // namespace kerf
