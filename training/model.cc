#include "kerf/training/model.h"

#include <fmt/format.h>

#include "data/samples.h"
#include "formats/mapped_file.h"
#include "tensor/ranks.h"
#include "training/pass.h"

namespace kerf {
namespace {

using training::Mode;

Array OnlyOutput(const Arrays& outputs, const Model& model) {
  const std::vector<Array> flat = outputs.Flatten();
  if (flat.size() == 1) return flat[0];
  throw Error(
      fmt::format("Model \"{}\" has {} outputs. Use PredictAll.", model.name(), flat.size()));
}

// It reads a dataset, and so comes before anything prefetches.
void CheckRanksHave(const Data& data) {
  training::Identity identity;
  identity.AddData("data's", data);
  training::CheckRanksAgree(identity);
}

// Null unless the data is arrays that all have no rows.
const Arrays* EmptyInputs(const Data& data) {
  const auto* samples = std::get_if<Samples>(&data.source);
  if (samples == nullptr || samples->x.empty()) return nullptr;
  bool is_empty = true;
  samples->x.ForEach([&](const Array& x) { is_empty &= x.rank() > 0 && x.shape()[0] == 0; });
  return is_empty ? &samples->x : nullptr;
}

// A trace for one sample gives the shapes, and runs nothing.
Arrays PredictNothing(training::Trainer& trainer, const Arrays& x) {
  const TensorSpecs sample = tensor::SpecsOf(x).Map([](TensorSpec spec) {
    spec.shape[0] = 1;
    return spec;
  });
  return trainer.Trace(Mode::kPredict, {sample, {}, {}}).outputs.Map([](TensorSpec spec) {
    if (spec.shape.empty()) spec.shape.emplace_back();
    spec.shape[0] = 0;
    return Array::Zeros(spec.shape, spec.dtype);
  });
}

void SynchronizeFor(training::Pass& pass) {
  if (tensor::Ranks::Current() == nullptr) return;
  training::Synchronize(pass.State(), fmt::format("{} batches", pass.feed().steps().value_or(0)));
}

Logs StepOnce(training::Trainer& trainer, Mode mode, const Samples& samples,
              const ClassWeights& class_weight) {
  training::Objective& objective = trainer.objective();
  training::AsOneOfTheRanks([&] {
    if (tensor::Ranks::Current() != nullptr) CheckRanksHave(samples);
    training::Pass pass(trainer, mode, samples,
                        {CountSamples(samples), /*shuffle=*/false, class_weight});
    SynchronizeFor(pass);
    objective.Reset();
    pass.Step();
  });
  return objective.Read();
}

}  // namespace

Model::Model(const Tensors& inputs, const Tensors& outputs, LayerOptions options)
    : Network(inputs, outputs, std::move(options)),
      trainer_(std::make_unique<training::Trainer>(*this)) {}

Model::Model(LayerOptions options)
    : Network(std::move(options)), trainer_(std::make_unique<training::Trainer>(*this)) {}

Model::~Model() = default;

void Model::Compile(CompileOptions options) { trainer_->Compile(std::move(options)); }

bool Model::compiled() const { return trainer_->compiled(); }

const CompileOptions& Model::compile_options() const { return trainer_->objective().options(); }

History Model::Fit(const Arrays& x, const Arrays& y, const FitOptions& options) {
  return Fit(Data(Samples{x, y}), options);
}

Logs Model::Evaluate(const Arrays& x, const Arrays& y, const EvaluateOptions& options) {
  return Evaluate(Data(Samples{x, y}), options);
}

Logs Model::Evaluate(const Data& data, const EvaluateOptions& options) {
  Logs logs;
  training::AsOneOfTheRanks([&] {
    const Data weighted = WithSampleWeights(data, options.sample_weight);
    if (tensor::Ranks::Current() != nullptr) CheckRanksHave(weighted);
    training::Pass pass(*trainer_, Mode::kTest, weighted, {options.batch_size});
    SynchronizeFor(pass);
    logs = pass.Test(options.steps, {options.callbacks, *this, {.steps = pass.feed().steps()}});
  });
  return logs;
}

Array Model::Predict(const Arrays& x, const PredictOptions& options) {
  return OnlyOutput(PredictAll(x, options), *this);
}

Array Model::Predict(const Data& data, const PredictOptions& options) {
  return OnlyOutput(PredictAll(data, options), *this);
}

Arrays Model::PredictAll(const Arrays& x, const PredictOptions& options) {
  const Array* only = x.is_leaf() && x.leaf().rank() > 0 ? &x.leaf() : nullptr;
  const int64_t rows = only != nullptr ? only->shape()[0] : 0;
  if (rows == 0 || rows > options.batch_size || options.steps || !options.callbacks.empty() ||
      !names.input_keys.empty() || formats::MappedFile::Behind(*only) != nullptr)
    return PredictAll(Data(Samples{x}), options);
  // One batch needs no feed, which would take longer than a small model does.
  const void* const input = only->bytes();
  const TensorSpecs batch = {TensorSpec{only->shape(), only->dtype()}, {}, {}};
  return trainer_->ProgramFor(Mode::kPredict, batch, training::Shard::Whole(rows), /*calls=*/1)
      ->Compute({&input, 1});
}

Arrays Model::PredictAll(const Data& data, const PredictOptions& options) {
  if (const Arrays* x = EmptyInputs(data)) return PredictNothing(*trainer_, *x);
  training::Pass pass(*trainer_, Mode::kPredict, data, {options.batch_size});
  return pass.Predict(options.steps, {options.callbacks, *this, {.steps = pass.feed().steps()}});
}

Logs Model::TrainOnBatch(const Arrays& x, const Arrays& y, const BatchOptions& options) {
  return StepOnce(*trainer_, Mode::kTrain, {x, y, options.sample_weight}, options.class_weight);
}

Logs Model::TestOnBatch(const Arrays& x, const Arrays& y, const BatchOptions& options) {
  return StepOnce(*trainer_, Mode::kTest, {x, y, options.sample_weight}, options.class_weight);
}

Arrays Model::PredictOnBatch(const Arrays& x) { return PredictAll(x, {.batch_size = INT64_MAX}); }

void Model::StopTraining(bool stop) {
  using training::Halt;
  Halt other = stop ? Halt::kNo : Halt::kStop;  // An interrupt outranks both.
  trainer_->halt.compare_exchange_strong(other, stop ? Halt::kStop : Halt::kNo);
}

bool Model::stop_training() const { return trainer_->halt == training::Halt::kStop; }

void Model::Interrupt() { trainer_->halt = training::Halt::kInterrupt; }

std::vector<std::string> Model::metrics_names() const {
  return compiled() ? trainer_->objective().OrderedKeys() : std::vector<std::string>();
}

std::vector<Ref<Metric>> Model::metrics() const {
  std::vector<Ref<Metric>> metrics;
  for (const std::string& key : metrics_names()) {
    metrics.push_back(trainer_->objective().reported().at(key));
  }
  return metrics;
}

Logs Model::GetMetricsResult() const { return trainer_->objective().Read(); }

void Model::ResetMetrics() {
  if (compiled()) trainer_->objective().Reset();
}

void Model::TrainStep(const Batch& batch) {
  const Tensor loss = Measure(batch, Apply(batch.x, {.training = true}));
  if (!optimizer()) {
    throw Error(fmt::format("Model \"{}\" has no optimizer. Give Compile one.", name()));
  }
  const std::vector<Variable> weights = trainable_weights();
  if (weights.empty()) {
    trainer_->warning = fmt::format("Model \"{}\" has no trainable weights.", name());
  }
  optimizer()->Minimize(loss, weights);
}

void Model::TestStep(const Batch& batch) { Measure(batch, Apply(batch.x, {.training = false})); }

Tensors Model::PredictStep(const Tensors& x) { return Apply(x, {.training = false}); }

Tensor Model::Measure(const Batch& batch, const Tensors& predictions) {
  return trainer_->objective().Measure(*this, predictions, batch.y, batch.sample_weight,
                                       batch.x.Flatten().at(0).size(0));
}

void Model::Report(const std::string& key, const Tensor& values) {
  trainer_->objective().Report(key, values);
}

void Model::Report(const Ref<Metric>& metric) { trainer_->objective().Report(metric); }

}  // namespace kerf
