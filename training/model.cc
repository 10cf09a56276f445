#include "kerf/training/model.h"

#include <fmt/format.h>

#include <cstdio>

#include "kerf/graph/random.h"
#include "training/batches.h"
#include "training/progress.h"
#include "training/trainer.h"

namespace kerf {
namespace {

using training::Mode;

// Samples in batches, with the programs for a full batch and for the last one. Making it compiles
// them and checks the data, so bad input is found before any weight changes.
class Pass {
 public:
  Pass(training::Trainer& trainer, Mode mode, const Samples& samples, int64_t batch_size)
      : batches_(samples, batch_size),
        full_(trainer.ProgramFor(mode, batches_.SpecsOf(0))),
        last_(batches_.SizeOf(0) == batches_.SizeOf(steps() - 1)
                  ? full_
                  : trainer.ProgramFor(mode, batches_.SpecsOf(steps() - 1))) {
    if (mode != Mode::kPredict) trainer.objective().CheckTargets(samples.y);
  }

  int64_t steps() const { return batches_.count(); }
  const graph::Program& program(int64_t step) const { return step + 1 < steps() ? *full_ : *last_; }

  void Shuffle() { batches_.Shuffle(NextRandomSeed()); }
  void Run(int64_t step, std::span<void* const> outputs = {}) {
    program(step).Run(batches_.Get(step), outputs);
  }

 private:
  training::Batches batches_;
  std::shared_ptr<const graph::Program> full_, last_;
};

Logs Test(Pass& pass, const training::Objective& objective) {
  objective.Reset();
  for (int64_t step = 0; step < pass.steps(); ++step) pass.Run(step);
  return objective.Read();
}

Logs Train(Pass& pass, const training::Objective& objective, training::ProgressLine* progress) {
  objective.Reset();
  for (int64_t step = 0; step < pass.steps(); ++step) {
    pass.Run(step);
    if (progress != nullptr && progress->IsStale()) progress->Redraw(step + 1, objective.Read());
  }
  if (progress != nullptr) progress->EndSteps();
  return objective.Read();
}

// The samples to train on, and those to validate on.
std::pair<Samples, std::optional<Samples>> HoldOut(const Samples& all, const FitOptions& options) {
  if (options.validation_split == 0) return {all, options.validation_data};
  if (options.validation_data)
    throw Error("Give Fit validation_split or validation_data, not both.");
  const int64_t count = training::CountSamples(all);
  const double kept = static_cast<double>(count) * (1 - options.validation_split);
  if (!(kept >= 1 && kept < static_cast<double>(count))) {
    throw Error(
        fmt::format("A validation_split of {} leaves none of the {} samples to train on, or none "
                    "to validate on.",
                    options.validation_split, count));
  }
  const auto boundary = static_cast<int64_t>(kept);
  return {training::SliceSamples(all, 0, boundary), training::SliceSamples(all, boundary, count)};
}

// The shape of one output's batches, laid end to end.
Shape JoinedShape(const Shape& full, const Shape& last, int64_t steps) {
  if (steps == 1) return last;
  if (last.empty() || !std::equal(full.begin() + 1, full.end(), last.begin() + 1, last.end())) {
    throw Error(fmt::format(
        "An output of shape {} has no axis of samples, so its batches cannot be joined. Use a "
        "batch size that holds all the samples.",
        ShapeToString(full)));
  }
  Shape shape = last;
  shape[0] += full[0] * (steps - 1);
  return shape;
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
  const training::Objective& objective = trainer_->objective();
  if (options.epochs < 0) throw Error(fmt::format("Cannot fit for {} epochs.", options.epochs));
  const auto [samples, held_out] = HoldOut({x, y, options.sample_weight}, options);
  Pass training(*trainer_, Mode::kTrain, samples, options.batch_size);
  std::optional<Pass> validation;
  try {
    if (held_out) validation.emplace(*trainer_, Mode::kTest, *held_out, options.batch_size);
  } catch (const Error& cause) {
    throw Error(fmt::format("The validation data is unusable. {}", cause.what()));
  }
  if (!trainer_->warning.empty()) {
    std::fputs(("Warning: " + std::exchange(trainer_->warning, "") + "\n").c_str(), stderr);
  }

  History history;
  for (int64_t epoch = 0; epoch < options.epochs; ++epoch) {
    training::ProgressLine progress(epoch, options.epochs, training.steps());
    if (options.shuffle) training.Shuffle();
    Logs logs = Train(training, objective, options.verbose ? &progress : nullptr);
    if (validation) {
      for (const auto& [key, value] : Test(*validation, objective)) logs["val_" + key] = value;
    }
    for (const auto& [key, value] : logs) history[key].push_back(value);
    if (options.verbose) progress.Finish(logs);
  }
  optimizer()->Finalize();
  return history;
}

Logs Model::Evaluate(const Arrays& x, const Arrays& y, const EvaluateOptions& options) {
  Pass pass(*trainer_, Mode::kTest, {x, y, options.sample_weight}, options.batch_size);
  return Test(pass, trainer_->objective());
}

Array Model::Predict(const Arrays& x, const PredictOptions& options) {
  const std::vector<Array> outputs = PredictAll(x, options).Flatten();
  if (outputs.size() != 1) {
    throw Error(
        fmt::format("Model \"{}\" has {} outputs. Use PredictAll.", name(), outputs.size()));
  }
  return outputs[0];
}

Arrays Model::PredictAll(const Arrays& x, const PredictOptions& options) {
  Pass pass(*trainer_, Mode::kPredict, {x}, options.batch_size);
  const std::vector<TensorSpec> full = pass.program(0).outputs().Flatten();
  const std::vector<TensorSpec> last = pass.program(pass.steps() - 1).outputs().Flatten();
  std::vector<Array> results;
  for (size_t i = 0; i < full.size(); ++i) {
    const Shape shape = JoinedShape(full[i].shape, last.at(i).shape, pass.steps());
    results.push_back(Array::Uninitialized(shape, full[i].dtype));
  }
  std::vector<void*> places(results.size());
  for (int64_t step = 0; step < pass.steps(); ++step) {
    for (size_t i = 0; i < results.size(); ++i) {
      places[i] = results[i].bytes() + step * ElementCount(full[i].shape) * ByteSize(full[i].dtype);
    }
    pass.Run(step, places);
  }
  return pass.program(0).outputs().Unflatten(results);
}

}  // namespace kerf
