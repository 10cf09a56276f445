#include "kerf/training/optimizers/optimizer.h"

#include <fmt/format.h>

#include <cmath>

#include "kerf/tensor/gradient.h"
#include "kerf/tensor/ops.h"
#include "training/distributed/shard.h"

namespace kerf {
namespace {

constexpr char kAverage[] = "average";
constexpr char kAccumulator[] = "gradient_accumulator";

// Scales by the same factor as a vector of that squared norm needs to be no longer than `limit`.
Tensor LimitNorm(const Tensor& gradient, const Tensor& squared_norm, double limit) {
  return gradient * (limit / Maximum(Sqrt(squared_norm), limit));
}

}  // namespace

Optimizer::Optimizer(OptimizerOptions options)
    : Module(options.name), options_(std::move(options)) {
  AddCounters();
}

void Optimizer::Build(const std::vector<Variable>& weights) {
  if (std::exchange(built_, true)) return;
  weights_ = weights;
  for (const Variable& weight : weights) slots_[&weight.impl()];
  if (options_.use_ema) AddSlots(weights, {{kAverage}});
  if (options_.gradient_accumulation_steps) AddSlots(weights, {{kAccumulator}});
  BuildSlots(weights);
}

void Optimizer::ExcludeFromWeightDecay(const std::vector<Variable>& weights) {
  if (built_) {
    throw Error(fmt::format("Optimizer \"{}\" is built, so its options are fixed.", name()));
  }
  undecayed_.insert(undecayed_.end(), weights.begin(), weights.end());
}

void Optimizer::Minimize(const Tensor& loss, const std::vector<Variable>& weights) {
  const auto& scale = options_.loss_scale_factor;
  Apply(Grad(scale ? loss * *scale : loss, weights), weights);
}

void Optimizer::Apply(std::vector<Tensor> gradients, const std::vector<Variable>& weights) {
  if (gradients.size() != weights.size()) {
    throw Error(fmt::format("Optimizer \"{}\" got {} gradients for {} weights.", name(),
                            gradients.size(), weights.size()));
  }
  if (weights.empty()) return;
  Build(weights);
  const NameScope scope(name());
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!slots_.contains(&weights[i].impl())) {
      throw Error(fmt::format(
          "Optimizer \"{}\" was built for other weights than \"{}\". Make a new optimizer when the "
          "set of trainable weights grows.",
          name(), weights[i].path()));
    }
    if (gradients[i].shape() != weights[i].shape()) {
      throw Error(fmt::format("Optimizer \"{}\" got a gradient of shape {} for \"{}\" of shape {}.",
                              name(), ShapeToString(gradients[i].shape()), weights[i].path(),
                              ShapeToString(weights[i].shape())));
    }
    gradients[i] = Cast(gradients[i], weights[i].dtype());
  }
  gradients = training::ShardedStep::AverageGradients(std::move(gradients));
  if (const auto& scale = options_.loss_scale_factor) {
    for (Tensor& gradient : gradients) gradient /= *scale;
  }

  if (options_.use_ema && averages_first_weights_) {
    for (const Variable& weight : weights_) {
      const Variable& average = Slot(weight, kAverage);
      average.Assign(Where(Equal(iterations_, 0), weight, average));
    }
  }
  if (const auto& period = options_.gradient_accumulation_steps) {
    Accumulate(std::move(gradients), weights, *period);
  } else {
    UpdateAll(std::move(gradients), weights);
  }
  if (options_.use_ema) UpdateAverages();
  for (const Variable& weight : weights) {
    if (weight.constraint()) weight.Assign(weight.constraint()(weight));
  }
  iterations_.AssignAdd(1);
}

void Optimizer::ClipGradients(std::vector<Tensor>& gradients) const {
  if (const double limit = options_.clipnorm.value_or(0); limit > 0) {
    for (Tensor& gradient : gradients) gradient = LimitNorm(gradient, Sum(Square(gradient)), limit);
  }
  if (const double limit = options_.global_clipnorm.value_or(0); limit > 0) {
    Tensor total = 0.0;
    for (const Tensor& gradient : gradients) total += Sum(Square(gradient));
    for (Tensor& gradient : gradients) gradient = LimitNorm(gradient, total, limit);
  }
  if (const double limit = options_.clipvalue.value_or(0); limit > 0) {
    for (Tensor& gradient : gradients) gradient = Clip(gradient, -limit, limit);
  }
}

void Optimizer::UpdateAll(std::vector<Tensor> gradients, const std::vector<Variable>& weights) {
  ClipGradients(gradients);
  const Tensor rate = NextLearningRate();
  const Tensor number = CompletedUpdates() + 1;
  const auto step_as = [&](DType dtype) { return Step{Cast(rate, dtype), Cast(number, dtype)}; };
  BeginStep(step_as(DType::kFloat32));
  for (size_t i = 0; i < weights.size(); ++i) {
    const Step step = step_as(weights[i].dtype());
    const auto is_this = [&](const Variable& other) { return other.Is(weights[i]); };
    if (options_.weight_decay && std::ranges::none_of(undecayed_, is_this)) {
      weights[i].AssignSub(weights[i] * *options_.weight_decay * step.learning_rate);
    }
    Update(weights[i], gradients[i], step);
  }
}

// A program has no branches: every step computes the update, and most then put the old values back.
void Optimizer::Accumulate(std::vector<Tensor> gradients, const std::vector<Variable>& weights,
                           int64_t period) {
  for (size_t i = 0; i < weights.size(); ++i) {
    Slot(weights[i], kAccumulator).AssignAdd(gradients[i]);
    gradients[i] = Slot(weights[i], kAccumulator) / period;
  }
  std::vector<std::pair<Variable, Tensor>> before;
  for (const Variable& weight : weights) before.emplace_back(weight, weight.Read());
  for (const Variable& own : variables_) before.emplace_back(own, own.Read());

  UpdateAll(std::move(gradients), weights);
  for (const Variable& weight : weights) Slot(weight, kAccumulator).Assign(0);

  const Tensor is_due = Equal(Mod(iterations_ + 1, period), 0);
  for (const auto& [variable, old] : before) variable.Assign(Where(is_due, variable, old));
}

void Optimizer::UpdateAverages() const {
  const Tensor updates = CompletedUpdates();
  const double momentum = options_.ema_momentum;
  for (const Variable& weight : weights_) {
    const Variable& average = Slot(weight, kAverage);
    const Tensor moved = momentum * average + (1 - momentum) * weight;
    average.Assign(averages_first_weights_ ? moved : Where(Equal(updates, 0), weight, moved));
    if (const auto& period = options_.ema_overwrite_frequency) {
      weight.Assign(Where(Equal(Mod(updates + 1, *period), 0), average, weight));
    }
  }
}

void Optimizer::Finalize() const {
  if (!options_.use_ema || steps() == 0) return;
  for (const Variable& weight : weights_) weight.Assign(Slot(weight, kAverage));
}

Tensor Optimizer::NextLearningRate() const {
  return learning_rate_ ? learning_rate_.Read() : options_.learning_rate(iterations_);
}

Tensor Optimizer::CompletedUpdates() const {
  const auto& period = options_.gradient_accumulation_steps;
  return period ? FloorDivide(iterations_, *period) : iterations_.Read();
}

double Optimizer::learning_rate() const { return NextLearningRate().ToArray().At(0); }

void Optimizer::set_learning_rate(double rate) {
  if (!learning_rate_) {
    throw Error(
        fmt::format("Optimizer \"{}\" follows a schedule, so its rate cannot be set.", name()));
  }
  learning_rate_.Assign(rate);
}

int64_t Optimizer::iterations() const {
  return steps() / options_.gradient_accumulation_steps.value_or(1);
}

int64_t Optimizer::steps() const { return iterations_.value().data<int64_t>()[0]; }

Config Optimizer::GetConfig() const {
  Config config = {{"name", name()}};
  OptionList options(nullptr, &config);
  const_cast<Optimizer*>(this)->DescribeAll(options);  // Without a source, it only reads them.
  if (learning_rate_) config.Set("learning_rate", learning_rate());
  return config;
}

void Optimizer::Configure(const Config& config) {
  if (built_)
    throw Error(fmt::format("Optimizer \"{}\" is built, so its options are fixed.", name()));
  OptionList options(&config, nullptr);
  DescribeAll(options);
  options.Ignore("name").RefuseOthers();
  set_name(config.Get("name", name()));
  AddCounters();
}

void Optimizer::Made() {
  Module::Made();
  OptionList checks;
  DescribeAll(checks);
}

void Optimizer::DescribeAll(OptionList& options) {
  OptimizerOptions& o = options_;
  options("learning_rate", o.learning_rate)("weight_decay", o.weight_decay);
  options("clipnorm", o.clipnorm)("global_clipnorm", o.global_clipnorm)("clipvalue", o.clipvalue);
  options("use_ema", o.use_ema)("ema_momentum", o.ema_momentum);
  options("ema_overwrite_frequency", o.ema_overwrite_frequency);
  options.IfSet("legacy_average", averages_first_weights_);
  options("loss_scale_factor", o.loss_scale_factor);
  options("gradient_accumulation_steps", o.gradient_accumulation_steps);
  options.Require(
      o.clipnorm.has_value() + o.global_clipnorm.has_value() + o.clipvalue.has_value() <= 1,
      "only one of clipnorm, global_clipnorm and clipvalue may be set");
  options.Require(o.ema_momentum >= 0 && o.ema_momentum <= 1, "ema_momentum must be from 0 to 1");
  options.Require(o.ema_overwrite_frequency.value_or(1) >= 1,
                  "ema_overwrite_frequency must be positive");
  options.Require(o.gradient_accumulation_steps.value_or(2) >= 2,
                  "gradient_accumulation_steps must be at least 2");
  Describe(options);
}

void Optimizer::Describe(OptionList& /*options*/) {}
void Optimizer::BuildSlots(const std::vector<Variable>& /*weights*/) {}
void Optimizer::BeginStep(const Step& /*step*/) {}

void Optimizer::AddCounters() {
  variables_.clear();
  Track("variables", &variables_);
  iterations_ = AddVariable("iteration", {}, 0, DType::kInt64);
  const Config rate = options_.learning_rate.GetConfig();
  learning_rate_ =
      rate.is_number() ? AddVariable("learning_rate", {}, rate.As<double>()) : Variable();
}

Variable Optimizer::AddVariable(const std::string& name, const Shape& shape, double initial_value,
                                DType dtype) {
  const auto fill = [initial_value](const Shape& sizes, DType type, uint64_t /*seed*/) {
    return Array::Full(sizes, initial_value, type);
  };
  return variables_.emplace_back(
      name, shape, VariableOptions{.initializer = fill, .dtype = dtype, .trainable = false});
}

void Optimizer::AddSlot(const Variable& weight, const SlotOptions& slot) {
  slots_[&weight.impl()][slot.name] =
      AddVariable(weight.path() + "/" + slot.name, slot.shape.value_or(weight.shape()),
                  slot.initial_value, weight.dtype());
}

void Optimizer::AddSlots(const std::vector<Variable>& weights,
                         const std::vector<SlotOptions>& slots) {
  for (const Variable& weight : weights) {
    for (const SlotOptions& slot : slots) AddSlot(weight, slot);
  }
}

const Variable& Optimizer::Slot(const Variable& weight, std::string_view name) const {
  if (const auto slots = slots_.find(&weight.impl()); slots != slots_.end()) {
    if (const auto slot = slots->second.find(name); slot != slots->second.end())
      return slot->second;
  }
  throw Error(fmt::format("Optimizer \"{}\" has no slot \"{}\" for \"{}\". Add it in BuildSlots.",
                          this->name(), name, weight.path()));
}

}  // namespace kerf
