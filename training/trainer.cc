#include "training/trainer.h"

#include <fmt/format.h>

#include <set>

namespace kerf::training {
namespace {

// The weights that layers update themselves from their shard, such as moving means.
std::vector<Variable> StatisticsAmong(const std::vector<Variable>& assigned, const Model& model) {
  std::set<const Tensor::Impl*> candidates;
  for (const Variable& weight : model.non_trainable_weights()) candidates.insert(&weight.impl());
  for (const Ref<Module>& module : model.submodules()) {
    if (!module.As<Optimizer>() && !module.As<Metric>()) continue;
    for (const Variable& variable : module->variables()) candidates.erase(&variable.impl());
  }
  std::vector<Variable> statistics = assigned;
  std::erase_if(statistics, [&](const Variable& variable) {
    return !IsFloat(variable.dtype()) || !candidates.contains(&variable.impl());
  });
  return statistics;
}

}  // namespace

void Trainer::Compile(CompileOptions options) {
  if (in_use.use_count() > 1) {
    throw Error(fmt::format(
        "Model \"{}\" cannot be compiled while it is fitted or evaluated. Stop the run first.",
        model_.name()));
  }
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

std::shared_ptr<const tensor::Compiled> Trainer::ProgramFor(Mode mode, const TensorSpecs& batch,
                                                            const Shard& shard, int64_t calls) {
  const std::string variant = fmt::format("{} {} {}", static_cast<int>(mode),
                                          shard.is_shared ? shard.batch_size : 0, shard.is_idle);
  return programs_.Get(shard.is_shared ? ShardedStepFor(mode, batch, shard) : StepFor(mode), batch,
                       model_.runtime_options(), variant,
                       shard.is_shared ? tensor::CompiledCache::kExact : calls);
}

void Trainer::ForgetPrograms() { programs_.Clear(); }

tensor::TracedFunction Trainer::Trace(Mode mode, const TensorSpecs& batch) {
  return tensor::TraceFunction(StepFor(mode), batch);
}

TensorFunction Trainer::TrainOnBatchStep(const TensorSpecs& batch) {
  Outline(Mode::kTrain, batch);  // Metrics make their totals when they first see a batch.
  return [this](const Tensors& tensors) {
    for (const Variable& total : objective().totals()) total.Assign(0);
    StepFor(Mode::kTrain)(tensors);
    return objective().Results();
  };
}

TensorSpecs Trainer::TargetsFor(const TensorSpecs& x) {
  const TensorSpecs predictions = Trace(Mode::kPredict, {x, {}, {}}).outputs;
  const std::vector<Output> outputs = DescribeOutputs(model_, predictions, objective().options());
  std::vector<TensorSpec> targets = predictions.Flatten();
  for (size_t i = 0; i < targets.size(); ++i) {
    const std::optional<Classes>& classes = outputs[i].classes;
    targets[i].dtype = classes ? DType::kInt32 : DType::kFloat32;
    if (classes) targets[i].shape.erase(targets[i].shape.begin() + classes->axis);
  }
  return targets;
}

tensor::Outline Trainer::Outline(Mode mode, const TensorSpecs& batch) {
  return tensor::TraceOutline(StepFor(mode), batch);
}

TensorFunction Trainer::StepFor(Mode mode) {
  return [this, mode](const Tensors& tensors) {
    if (mode == Mode::kPredict) return model_.PredictStep(tensors.at(0));
    objective();
    const Batch batch = {tensors.at(0), tensors.at(1), tensors.at(2)};
    trainable_.With(
        [&] { mode == Mode::kTrain ? model_.TrainStep(batch) : model_.TestStep(batch); });
    return Tensors();
  };
}

// The ranks exchange what the step has added to the metrics, so every rank can read them at any
// time and alone.
TensorFunction Trainer::ShardedStepFor(Mode mode, const TensorSpecs& batch, const Shard& shard) {
  return [=, this](const Tensors& tensors) {
    // This also makes the totals, which some metrics do only when they see a batch.
    const std::vector<Variable> assigned = Outline(mode, batch).assigned;
    const std::vector<Variable> totals = objective().totals();
    std::vector<Tensor> before;
    for (const Variable& total : totals) {
      before.push_back(total.Read());
      total.Assign(0);
    }
    const ShardedStep step(shard);
    StepFor(mode)(tensors);
    std::vector<Variable> statistics;
    trainable_.With([&] { statistics = StatisticsAmong(assigned, model_); });
    step.Combine(totals, before, statistics);
    return Tensors();
  };
}

}  // namespace kerf::training
