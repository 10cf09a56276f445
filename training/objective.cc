#include "training/objective.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>
#include <ranges>
#include <set>

#include "kerf/tensor/ops.h"

namespace kerf::training {
namespace {

// Says which output an error is about.
template <typename Function>
auto ForOutput(const Output& output, const Tensor& target, std::string_view what,
               const Function& function) {
  try {
    if (!target) throw Error("There is no array of targets for that output.");
    return function();
  } catch (const Error& cause) {
    throw Error(
        fmt::format("Cannot compute the {} of output \"{}\". {}", what, output.name, cause.what()));
  }
}

void CheckLabels(const Array& labels, const Classes& classes, const std::string& output) {
  for (int64_t i = 0; i < labels.size(); ++i) {
    const double label = labels.At(i);
    if (label >= 0 && label < static_cast<double>(classes.count) && label == std::floor(label))
      continue;
    if (label == classes.ignored) continue;
    throw Error(fmt::format(
        "Sample {} of the targets y has the label {}, but output \"{}\" has {} classes, numbered "
        "from 0 to {}.",
        i / (labels.size() / labels.shape()[0]), label, output, classes.count, classes.count - 1));
  }
}

class SumMetric final : public Metric {
 public:
  void Add(const Tensor& values) const { total_.AssignAdd(Sum(Cast(values, DType::kFloat32))); }
  Tensor Result() const override { return total_.Read(); }

 private:
  void Accumulate(const Tensor& /*y_true*/, const Tensor& y_pred,
                  const Tensor& /*weight*/) override {
    Add(y_pred);
  }

  Variable total_ = AddTotal("total");
};

}  // namespace

// Hands out the keys of the logs. One that is taken is numbered: "mae", "mae_1".
class Objective::Keys {
 public:
  bool IsTaken(const std::string& key) const { return taken_.contains(key); }
  std::string Take(const std::string& wanted) {
    std::string key = wanted;
    for (int n = 1; !taken_.insert(key).second; ++n) key = fmt::format("{}_{}", wanted, n);
    return key;
  }

 private:
  std::set<std::string> taken_ = {"loss"};
};

template <typename T>
T& Objective::Reported(const std::string& key) {
  reader_.reset();
  Ref<Metric>& metric = reported_[key];
  if (!metric.As<T>()) metric = Make<T>();
  metric->set_name(key);
  return *metric.As<T>();
}

Tensor Objective::Measure(const Network& model, const Tensors& predictions, const Tensors& targets,
                          const Tensors& sample_weights, const Size& batch_size) {
  // A loss or a metric may call layers itself, after which these would be gone.
  const std::vector<Tensor> added_losses = model.losses();
  const std::vector<AddedMetric> added_metrics = model.added_metrics();

  outputs_ = DescribeOutputs(model, tensor::SpecsOf(predictions), options_);
  const std::vector<Comparison> comparisons = Pair(predictions, targets, sample_weights);
  Keys keys;
  metric_keys_.clear();
  loss_keys_.clear();
  std::vector<Tensor> terms = MeasureLosses(comparisons, batch_size, keys);
  terms.insert(terms.end(), added_losses.begin(), added_losses.end());
  if (terms.empty()) {
    throw Error(fmt::format("Model \"{}\" has no loss. Give Compile one.", model.name()));
  }
  Tensor total = std::accumulate(terms.begin() + 1, terms.end(), terms[0]);

  const NameScope scope("metrics");
  Reported<MeanMetric>("loss").Add(total, batch_size);
  MeasureMetrics(comparisons, /*weighted=*/false, keys);
  MeasureMetrics(comparisons, /*weighted=*/true, keys);
  for (const AddedMetric& added : added_metrics) MeasureAdded(added, keys);
  return total;
}

std::vector<Objective::Comparison> Objective::Pair(const Tensors& predictions,
                                                   const Tensors& targets,
                                                   const Tensors& sample_weights) const {
  const auto arrange = [&](const Tensors& given, std::string_view what) {
    const std::vector<Tensor> flat = given.Flatten();
    std::vector<Tensor> arranged;
    for (const auto& place : Locate(tensor::SpecsOf(given), outputs_, what)) {
      arranged.push_back(place ? flat[*place] : Tensor());
    }
    return arranged;
  };
  const std::vector<Tensor> p = predictions.Flatten();
  const std::vector<Tensor> y = arrange(targets, "targets");
  const std::vector<Tensor> w = sample_weights.is_leaf()
                                    ? std::vector(p.size(), sample_weights.leaf())
                                    : arrange(sample_weights, "sample weights");
  std::vector<Comparison> comparisons;
  for (size_t i = 0; i < p.size(); ++i) comparisons.push_back({&outputs_[i], p[i], y[i], w[i]});
  return comparisons;
}

std::vector<Tensor> Objective::MeasureLosses(const std::vector<Comparison>& comparisons,
                                             const Size& batch_size, Keys& keys) {
  const NameScope scope("loss");
  // Of one layer's outputs, Keras reports the last under the plain key.
  std::map<const Output*, std::string> key_of;
  for (auto c = comparisons.rbegin(); c != comparisons.rend() && CountLosses(outputs_) > 1; ++c) {
    if (c->output->loss) key_of[c->output] = keys.Take(c->output->path + "_loss");
  }
  std::vector<Tensor> terms;
  for (const Comparison& c : comparisons) {
    const Output& output = *c.output;
    if (!output.loss) continue;
    const Tensor loss = ForOutput(output, c.target, "loss", [&] {
      Tensor value = output.loss(c.target, c.prediction, c.weight);
      if (value.rank() > 0) throw Error("Training needs a loss whose reduction is not \"none\".");
      return value;
    });
    if (!key_of.empty())
      Reported<MeanMetric>(loss_keys_.emplace_back(key_of[&output])).Add(loss, batch_size);
    terms.push_back(output.loss_weight == 1 ? loss : output.loss_weight * loss);
  }
  return terms;
}

void Objective::MeasureMetrics(const std::vector<Comparison>& comparisons, bool weighted,
                               Keys& keys) {
  for (const Comparison& c : comparisons) {
    const Output& output = *c.output;
    const std::string prefix = outputs_.size() > 1 ? output.name + "_" : "";
    for (const Ref<Metric>& metric : weighted ? output.weighted_metrics : output.metrics) {
      ForOutput(output, c.target, "metrics",
                [&] { metric->Update(c.target, c.prediction, weighted ? c.weight : Tensor()); });
      const bool clashes = weighted && keys.IsTaken(prefix + metric->name());
      const std::string key = keys.Take(prefix + (clashes ? "weighted_" : "") + metric->name());
      if (key == metric->name()) metric_keys_.push_back(key);
      reported_[key] = metric;
    }
  }
}

// Keras looks for a metric under its own name, so one with a prefix falls among the sorted rest.
std::vector<std::string> Objective::OrderedKeys() const {
  std::vector<std::string> keys;
  if (reported_.contains("loss")) keys.emplace_back("loss");
  keys.insert(keys.end(), metric_keys_.begin(), metric_keys_.end());
  keys.insert(keys.end(), loss_keys_.begin(), loss_keys_.end());
  for (const auto& [key, metric] : reported_) {
    if (std::ranges::count(keys, key) == 0) keys.push_back(key);
  }
  return keys;
}

void Objective::MeasureAdded(const AddedMetric& added, const Keys& keys) {
  if (keys.IsTaken(added.name)) {
    throw Error(fmt::format("A layer adds the metric \"{}\", but Compile has taken that name.",
                            added.name));
  }
  if (added.aggregation == AddedMetric::kSum) {
    Reported<SumMetric>(added.name).Add(added.value);
  } else {
    Reported<MeanMetric>(added.name).Add(Reshape(added.value, {-1}));
  }
}

void Objective::Report(const std::string& key, const Tensor& values) {
  Reported<MeanMetric>(key).Add(values);
}

void Objective::Report(const Ref<Metric>& metric) {
  reader_.reset();
  reported_[metric->name()] = metric;
}

bool Objective::IsSparse() const {
  const PerOutput<Loss>& losses = options_.loss;
  return TakesClassNumbers(losses.for_all.value_or(Loss())) ||
         std::ranges::any_of(losses.in_order, TakesClassNumbers) ||
         std::ranges::any_of(losses.by_name | std::views::values, TakesClassNumbers);
}

void Objective::CheckTargets(const Arrays& targets) const {
  if (std::ranges::none_of(outputs_, [](const Output& o) { return o.classes.has_value(); })) return;
  const std::vector<Array> arrays = targets.Flatten();
  const auto places = Locate(tensor::SpecsOf(targets), outputs_, "targets");
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (places[i] && outputs_[i].classes) {
      CheckLabels(arrays[*places[i]], *outputs_[i].classes, outputs_[i].name);
    }
  }
}

std::vector<Variable> Objective::totals() const {
  std::vector<Variable> totals;
  for (const auto& [key, metric] : reported_) {
    for (const Variable& total : metric->variables()) {
      const auto is_this = [&](const Variable& other) { return other.Is(total); };
      if (std::ranges::none_of(totals, is_this)) totals.push_back(total);
    }
  }
  return totals;
}

void Objective::Reset() const {
  for (const auto& [key, metric] : reported_) metric->Reset();
}

Tensors Objective::Results() const {
  Tensors by_key;
  for (const auto& [key, metric] : reported_) by_key.Set(key, metric->Result());
  return by_key;
}

Logs Objective::Read() {
  if (reported_.empty()) return {};
  const auto results = [&](const Tensors& /*none*/) { return Results(); };
  // A few scalar ops are quicker to interpret than to compile, even for every batch.
  const RuntimeOptions kInterpreted = {.backend = Backend::kReference};
  if (!reader_)
    reader_ = std::make_shared<tensor::Compiled>(tensor::TraceFunction(results, {}), kInterpreted);
  const Arrays values = reader_->Call({});
  Logs logs;
  for (const std::string& key : values.keys()) {
    const Array& value = values[key];
    for (int64_t i = 0; i < value.size(); ++i) {
      logs[value.size() == 1 ? key : fmt::format("{}_{}", key, i)] = value.At(i);
    }
  }
  return logs;
}

}  // namespace kerf::training
