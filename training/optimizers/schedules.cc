#include "kerf/training/optimizers/schedules.h"

#include <cmath>
#include <numbers>

#include "kerf/graph/option_list.h"
#include "kerf/tensor/ops.h"
#include "training/catalog.h"

namespace kerf {
namespace {

using Schedule = std::function<Tensor(const Tensor& step)>;

// Where most schedules start, and the number of steps that they take as their unit of time.
struct Span {
  explicit Span(OptionList& options, const char* steps_key = "decay_steps") {
    options("initial_learning_rate", initial)(steps_key, steps);
    options.Require(steps > 0, std::string(steps_key) + " must be positive");
  }
  double initial = 0;
  double steps = 0;
};

template <typename Formula>
Schedule Decay(OptionList& options, Formula formula) {
  const Span span(options);
  double rate = 1;
  schedules::DecayOptions o;
  options("decay_rate", rate)("staircase", o.staircase);
  return [=](const Tensor& step) {
    const Tensor time = step / span.steps;
    return span.initial * formula(rate, o.staircase ? Floor(time) : time);
  };
}

Schedule Exponential(OptionList& options) {
  return Decay(options, [](double rate, const Tensor& time) { return Power(rate, time); });
}

Schedule InverseTime(OptionList& options) {
  return Decay(options, [](double rate, const Tensor& time) { return 1 / (1 + rate * time); });
}

Schedule PiecewiseConstant(OptionList& options) {
  std::vector<double> boundaries;
  std::vector<double> values;
  options("boundaries", boundaries)("values", values);
  options.Require(values.size() == boundaries.size() + 1,
                  "there must be one value more than there are boundaries");
  return [=](const Tensor& step) {
    Tensor rate = Full({}, values[0]);
    for (size_t i = 0; i < boundaries.size(); ++i) {
      rate = Where(step > boundaries[i], values[i + 1], rate);
    }
    return rate;
  };
}

Schedule Polynomial(OptionList& options) {
  const Span span(options);
  schedules::PolynomialDecayOptions o;
  options("end_learning_rate", o.end_learning_rate)("power", o.power)("cycle", o.cycle);
  return [=](const Tensor& step) {
    const Tensor end = o.cycle ? span.steps * Maximum(Ceil(step / span.steps), 1) : span.steps;
    // Unlike 1 - step / end, this is exactly zero at the end however the division is rounded.
    const Tensor left = Maximum(end - step, 0) / end;
    return (span.initial - o.end_learning_rate) * Power(left, o.power) + o.end_learning_rate;
  };
}

// From 1 at time 0 to 0 at time 1.
Tensor HalfCosine(const Tensor& time) { return 0.5 * (1 + Cos(std::numbers::pi * time)); }

Schedule Cosine(OptionList& options) {
  const Span span(options);
  schedules::CosineDecayOptions o;
  options("alpha", o.alpha)("warmup_target", o.warmup_target)("warmup_steps", o.warmup_steps);
  const double peak = o.warmup_target.value_or(span.initial);
  const double warmup = o.warmup_target ? o.warmup_steps : 0;
  return [=](const Tensor& step) {
    const Tensor time = Minimum(step - warmup, span.steps) / span.steps;
    Tensor falling = peak * ((1 - o.alpha) * HalfCosine(time) + o.alpha);
    if (warmup == 0) return falling;
    return Where(step < warmup, span.initial + (peak - span.initial) * (step / warmup), falling);
  };
}

Schedule CosineRestarts(OptionList& options) {
  const Span span(options, "first_decay_steps");
  schedules::CosineDecayRestartsOptions o;
  options("t_mul", o.t_mul)("m_mul", o.m_mul)("alpha", o.alpha);
  options.Require(o.t_mul > 0, "t_mul must be positive");
  return [=](const Tensor& step) {
    Tensor time = step / span.steps;
    Tensor restarts = Floor(time);
    if (o.t_mul == 1) {
      time -= restarts;
    } else {
      // The periods' lengths are a geometric series.
      restarts = Floor(Log(1 - time * (1 - o.t_mul)) / std::log(o.t_mul));
      const Tensor period = Power(o.t_mul, restarts);
      time = (time - (1 - period) / (1 - o.t_mul)) / period;
    }
    return span.initial * ((1 - o.alpha) * Power(o.m_mul, restarts) * HalfCosine(time) + o.alpha);
  };
}

const auto& Schedules() {
  static const training::Catalog<Schedule (*)(OptionList&)> catalog(
      "learning-rate schedule", {
                                    {"CosineDecay", Cosine},
                                    {"CosineDecayRestarts", CosineRestarts},
                                    {"ExponentialDecay", Exponential},
                                    {"InverseTimeDecay", InverseTime},
                                    {"PiecewiseConstantDecay", PiecewiseConstant},
                                    {"PolynomialDecay", Polynomial},
                                });
  return catalog;
}

LearningRate Create(const char* class_name, Config options) {
  return LearningRate(Config{{"class_name", class_name}, {"config", std::move(options)}});
}

}  // namespace

LearningRate::LearningRate(const Config& config) {
  if (config.is_number()) {
    config_ = config.As<double>();
    return;
  }
  const training::Identifier identifier(config);
  const auto entry = Schedules().Find(identifier);
  Config recorded;
  OptionList options(&identifier.options, &recorded);
  schedule_ = entry.factory(options);
  options.Ignore("name").RefuseOthers();
  config_ = training::Serialize(entry.name, recorded, "keras.optimizers.schedules");
}

Tensor LearningRate::operator()(const Tensor& step) const {
  return schedule_ ? schedule_(Cast(step, DType::kFloat32)) : Full({}, config_.As<double>());
}

namespace schedules {

LearningRate ExponentialDecay(double initial_learning_rate, double decay_steps, double decay_rate,
                              const DecayOptions& options) {
  return Create("ExponentialDecay", {{"initial_learning_rate", initial_learning_rate},
                                     {"decay_steps", decay_steps},
                                     {"decay_rate", decay_rate},
                                     {"staircase", options.staircase}});
}

LearningRate InverseTimeDecay(double initial_learning_rate, double decay_steps, double decay_rate,
                              const DecayOptions& options) {
  return Create("InverseTimeDecay", {{"initial_learning_rate", initial_learning_rate},
                                     {"decay_steps", decay_steps},
                                     {"decay_rate", decay_rate},
                                     {"staircase", options.staircase}});
}

LearningRate PiecewiseConstantDecay(const std::vector<double>& boundaries,
                                    const std::vector<double>& values) {
  return Create("PiecewiseConstantDecay", {{"boundaries", boundaries}, {"values", values}});
}

LearningRate PolynomialDecay(double initial_learning_rate, double decay_steps,
                             const PolynomialDecayOptions& options) {
  return Create("PolynomialDecay", {{"initial_learning_rate", initial_learning_rate},
                                    {"decay_steps", decay_steps},
                                    {"end_learning_rate", options.end_learning_rate},
                                    {"power", options.power},
                                    {"cycle", options.cycle}});
}

LearningRate CosineDecay(double initial_learning_rate, double decay_steps,
                         const CosineDecayOptions& options) {
  return Create("CosineDecay", {{"initial_learning_rate", initial_learning_rate},
                                {"decay_steps", decay_steps},
                                {"alpha", options.alpha},
                                {"warmup_target", options.warmup_target},
                                {"warmup_steps", options.warmup_steps}});
}

LearningRate CosineDecayRestarts(double initial_learning_rate, double first_decay_steps,
                                 const CosineDecayRestartsOptions& options) {
  return Create("CosineDecayRestarts", {{"initial_learning_rate", initial_learning_rate},
                                        {"first_decay_steps", first_decay_steps},
                                        {"t_mul", options.t_mul},
                                        {"m_mul", options.m_mul},
                                        {"alpha", options.alpha}});
}

}  // namespace schedules
}  // namespace kerf
