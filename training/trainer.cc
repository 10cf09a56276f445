#include "training/trainer.h"

#include <fmt/format.h>

namespace kerf::training {

void Trainer::Compile(CompileOptions options) {
  if (objective_ && objective_->options().optimizer != options.optimizer) warning.clear();
  objective_.emplace(std::move(options));
  trainable_ = graph::TrainableState(model_);
  programs_.Clear();
}

Objective& Trainer::objective() {
  if (!objective_) {
    throw Error(fmt::format(
        "Model \"{}\" is not compiled, so it has no loss or optimizer. Call Compile first.",
        model_.name()));
  }
  return *objective_;
}

std::shared_ptr<const graph::Program> Trainer::ProgramFor(Mode mode, const TensorSpecs& batch) {
  const char variant = static_cast<char>(mode);
  return programs_.Get(StepFor(mode), batch, model_.runtime_options(), {&variant, 1});
}

std::string Trainer::ProgramText(Mode mode, const TensorSpecs& batch, std::string_view after_pass) {
  return graph::ProgramText(StepFor(mode), batch, model_.runtime_options(), after_pass);
}

graph::TensorFunction Trainer::StepFor(Mode mode) {
  return [this, mode](const Tensors& batch) {
    if (mode == Mode::kPredict) return model_.Apply(batch.at(0), {.training = false});
    objective();
    trainable_.With([&] { Learn(batch, mode == Mode::kTrain); });
    return Tensors();
  };
}

void Trainer::Learn(const Tensors& batch, bool training) {
  const Tensors& x = batch.at(0);
  const Tensors predictions = model_.Apply(x, {.training = training});
  const int64_t batch_size = x.Flatten().at(0).shape(0);
  const Tensor loss =
      objective().Measure(model_, predictions, batch.at(1), batch.at(2), batch_size);
  if (!training) return;
  const Ref<Optimizer>& optimizer = objective().options().optimizer;
  if (!optimizer) {
    throw Error(fmt::format("Model \"{}\" has no optimizer. Give Compile one.", model_.name()));
  }
  const std::vector<Variable> weights = model_.trainable_weights();
  if (weights.empty())
    warning = fmt::format("Model \"{}\" has no trainable weights.", model_.name());
  optimizer->Minimize(loss, weights);
}

}  // namespace kerf::training
