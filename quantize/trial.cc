#include "quantize/trial.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "data/samples.h"
#include "ir/type.h"
#include "kerf/base/cancellation.h"
#include "kerf/layers/core.h"
#include "kerf/tensor/ops.h"
#include "training/model_program.h"
#include "training/objective.h"
#include "training/outputs.h"
#include "training/trainer.h"

namespace kerf::quantize {
namespace {

constexpr std::chrono::milliseconds kTimed(300);

// Models and files have their inputs as a list, or by name.
Arrays InOrder(const Arrays& x, const Program& program) {
  const std::vector<std::string>& names = program.input_names();
  if (!x.is_map() || !std::ranges::is_permutation(x.keys(), names)) return x.Flatten();
  std::vector<Array> ordered;
  for (const std::string& name : names) ordered.push_back(x[name]);
  return ordered;
}

bool AreWhole(const Array& targets) {
  return std::ranges::all_of(targets.ToVector<double>(),
                             [](double y) { return y == std::floor(y); });
}

}  // namespace

Batches::Batches(const Data& data, const Program& program, int64_t batch_size)
    : data_(data), program_(program), batch_size_(batch_size) {
  const std::vector<TensorSpec> inputs = program.inputs().Flatten();
  for (const TensorSpec& input : inputs) {
    is_whole_ = is_whole_ || input.shape.empty() || input.shape[0] != inputs[0].shape[0];
    if (!is_whole_ && input.shape[0] != kNone) batch_size_ = fixed_batch_.emplace(input.shape[0]);
  }
  if (const auto* dataset = std::get_if<std::shared_ptr<Dataset>>(&data.source)) {
    count_ = (*dataset)->size();
    is_whole_ = false;
  } else if (const auto* samples = std::get_if<Samples>(&data.source)) {
    if (!is_whole_) count_ = CountSamples(*samples);
  } else {
    throw Error(
        "It goes through the data several times, which a generator need not allow. Give arrays or "
        "a Dataset.");
  }
  if (fixed_batch_ && !is_whole_) count_ -= count_ % *fixed_batch_;
  if (count_ == 0)
    throw Error("The data has too few samples for one batch. A few hundred are usual.");
}

Samples Batches::Get(int64_t first, int64_t wanted) const {
  const int64_t end = std::min(count_, first + fixed_batch_.value_or(wanted));
  const auto* all = std::get_if<Samples>(&data_.source);
  Samples batch =
      all == nullptr
          ? std::get<std::shared_ptr<Dataset>>(data_.source)->Get(ir::AxesBetween(first, end))
      : is_whole_ ? *all
                  : SliceSamples(*all, first, end);
  std::vector<Array> x = InOrder(batch.x, program_).Flatten();
  // As in Keras, a last axis of size 1 may be left out or added.
  const std::vector<TensorSpec> inputs = program_.inputs().Flatten();
  for (size_t i = 0; i < std::min(x.size(), inputs.size()); ++i) {
    Shape shape = x[i].shape();
    const Shape& wanted_shape = inputs[i].shape;
    if (shape.size() == wanted_shape.size() + 1 && shape.back() == 1) shape.pop_back();
    if (shape.size() + 1 == wanted_shape.size() && wanted_shape.back() == 1) shape.push_back(1);
    x[i] = x[i].Reshape(shape);
  }
  batch.x = x;
  return batch;
}

void Batches::ForEach(const std::function<void(const Samples&)>& visit) const {
  for (int64_t first = 0; first < count_; first += batch_size_) {
    CheckCancellation();
    visit(Get(first, batch_size_));
  }
}

double Milliseconds(const OnnxModel& model, const Samples& sample) {
  using Clock = std::chrono::steady_clock;
  const std::vector<Array> x = sample.x.Flatten();
  model.Run(x);
  const Clock::time_point start = Clock::now();
  double calls = 0;
  for (; Clock::now() - start < kTimed; ++calls) model.Run(x);
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count() / calls;
}

void Judge::Begin(const std::vector<Array>& predictions, const Samples& batch) {
  const auto* source = dynamic_cast<const training::ModelSource*>(&program_.source());
  const bool is_compiled =
      source != nullptr && source->model().compiled() && source->model().is_graph();
  const std::vector<training::Output> known =
      is_compiled
          ? training::DescribeOutputs(source->model(), tensor::SpecsOf(source->model().output()),
                                      source->model().compile_options())
          : std::vector<training::Output>();
  const std::vector<Array> targets = batch.y.Flatten();
  std::vector<Tensor> inputs, outputs;
  std::vector<Loss> losses;
  std::vector<double> weights;
  std::vector<MetricList> metrics, weighted;
  for (size_t i = 0; const Array& y : predictions) {
    const Shape free(std::max<int64_t>(y.rank() - 1, 0), kNone);
    inputs.push_back(Input(
        y.rank() < 2 ? free : ir::Join(Shape(free.begin() + 1, free.end()), {y.shape().back()}),
        {.dtype = y.dtype()}));
    training::Output output = {.name = i < program_.source().output_names.size()
                                           ? program_.source().output_names[i]
                                           : fmt::format("y{}", i)};
    if (is_compiled) {
      output = known.at(i);
    } else if (i < targets.size()) {
      output.loss = [](const Tensor& /*y_true*/, const Tensor& y_pred) {
        return Sum(y_pred, -1) * 0;
      };
      output.metrics = AreWhole(targets[i]) ? "accuracy" : "mean_absolute_error";
    }
    if (!metrics_.empty() && output.loss)
      output.metrics.assign(metrics_.begin(), metrics_.end()), output.weighted_metrics.clear();
    std::ranges::replace(output.name, '/', '_');
    outputs.push_back(layers::Identity({.name = output.name})(inputs.back()));
    losses.push_back(output.loss), weights.push_back(output.loss_weight);
    metrics.push_back(output.metrics), weighted.push_back(output.weighted_metrics);
    ++i;
  }
  has_loss_ = is_compiled;
  model_ = Make<Model>(Tensors(inputs), Tensors(outputs));
  model_->Compile({"sgd", losses, weights, metrics, weighted});
}

void Judge::Add(const std::vector<Array>& predictions, const Samples& batch) {
  if (batch.y.Flatten().empty()) return;
  if (!model_) Begin(predictions, batch);
  batches_.push_back({predictions, batch.y, batch.sample_weight});
}

Logs Judge::Verdict() {
  if (batches_.empty()) return {};
  size_t next = 0;
  Logs logs = model_->Evaluate(
      [&] { return next < batches_.size() ? std::optional(batches_[next++]) : std::nullopt; });
  batches_.clear();
  if (!has_loss_)
    std::erase_if(logs, [](const auto& entry) {
      return entry.first == "loss" || entry.first.ends_with("_loss");
    });
  return logs;
}

double Judge::Drop(const Logs& before, const Logs& after) const {
  const std::vector<std::string> keys = model_->metrics_names();
  const auto first = std::ranges::find_if(
      keys, [](const std::string& key) { return key != "loss" && !key.ends_with("_loss"); });
  if (first == keys.end()) return after.at("loss") - before.at("loss");
  const auto& reported = training::Trainer::Of(*model_).objective().reported();
  const std::optional<bool> rises =
      before.contains(*first) ? reported.at(*first)->higher_is_better() : std::nullopt;
  if (!rises)
    throw Error(fmt::format(
        "Kerf cannot tell which way \"{}\" improves. Name another metric first.", *first));
  return (after.at(*first) - before.at(*first)) * (*rises ? -1 : 1);
}

}  // namespace kerf::quantize
