// Slots are added in the order in which Keras's files store them.
#include "kerf/training/optimizers/optimizers.h"

#include <fmt/format.h>

#include "kerf/tensor/ops.h"
#include "training/catalog.h"

namespace kerf {
namespace {

using Weights = std::vector<Variable>;

// Marks the classes that Keras has too.
class BuiltIn : public Optimizer {
  using Optimizer::Optimizer;
};

template <typename Options>
class OptimizerWith : public BuiltIn {
 public:
  explicit OptimizerWith(const Options& options = {})
      : BuiltIn(OptimizerOptions::From(options)), o(options) {}

 protected:
  Options o;
};

// An exponential moving average takes in one more value.
void Blend(const Variable& average, const Tensor& value, const Tensor& weight_of_value) {
  average.AssignAdd((value - average) * weight_of_value);
}

// Up to Keras 2.10, RMSprop and Adagrad added epsilon after taking the root.
Tensor SafeRoot(const Tensor& x, double epsilon, bool is_legacy) {
  return is_legacy ? Sqrt(x) + epsilon : Sqrt(x + epsilon);
}

Tensor Norm(const Tensor& x) { return Sqrt(Sum(Square(x))); }
Tensor RootMeanSquare(const Tensor& x) { return Sqrt(Mean(Square(x))); }

class SGD final : public OptimizerWith<optimizers::SGDOptions> {
  using OptimizerWith::OptimizerWith;

  void Describe(OptionList& options) override {
    options("momentum", o.momentum)("nesterov", o.nesterov);
    options.Require(o.momentum >= 0 && o.momentum <= 1, "momentum must be from 0 to 1");
  }
  void BuildSlots(const Weights& weights) override {
    if (o.momentum != 0) AddSlots(weights, {{"momentum"}});
  }
  void Update(const Variable& weight, const Tensor& gradient, const Step& step) override {
    const Tensor descent = gradient * step.learning_rate;
    if (o.momentum == 0) return weight.AssignSub(descent);
    const Variable& m = Slot(weight, "momentum");
    m.Assign(m * o.momentum - descent);
    weight.AssignAdd(o.nesterov ? m * o.momentum - descent : m.Read());
  }
};

class RMSprop final : public OptimizerWith<optimizers::RMSpropOptions> {
  using OptimizerWith::OptimizerWith;

  void Describe(OptionList& options) override {
    options("rho", o.rho)("momentum", o.momentum)("epsilon", o.epsilon)("centered", o.centered);
    options.IfSet("legacy_epsilon", is_legacy_);
  }
  void BuildSlots(const Weights& weights) override {
    AddSlots(weights, {{"velocity"}});
    if (o.momentum > 0) AddSlots(weights, {{"momentum"}});
    if (o.centered) AddSlots(weights, {{"average_gradient"}});
  }
  void Update(const Variable& weight, const Tensor& gradient, const Step& step) override {
    Blend(Slot(weight, "velocity"), Square(gradient), 1 - o.rho);
    Tensor variance = Slot(weight, "velocity").Read();
    if (o.centered) {
      Blend(Slot(weight, "average_gradient"), gradient, 1 - o.rho);
      variance -= Square(Slot(weight, "average_gradient"));
    }
    const Tensor descent =
        step.learning_rate * gradient / SafeRoot(variance, o.epsilon, is_legacy_);
    if (o.momentum <= 0) return weight.AssignSub(descent);
    const Variable& m = Slot(weight, "momentum");
    m.Assign(o.momentum * m + descent);
    weight.AssignSub(m);
  }

  bool is_legacy_ = false;
};

// Adam and its kin keep averages of the gradient and of its square.
template <typename Options>
class MomentOptimizer : public OptimizerWith<Options> {
 protected:
  using OptimizerWith<Options>::OptimizerWith;
  using OptimizerWith<Options>::o;

  void Describe(OptionList& options) override {
    options("beta_1", o.beta_1)("beta_2", o.beta_2)("epsilon", o.epsilon);
  }
  void BuildSlots(const Weights& weights) override {
    this->AddSlots(weights, {{"momentum"}, {"velocity"}});
  }
  std::pair<Tensor, Tensor> UpdateMoments(const Variable& weight, const Tensor& gradient) const {
    const Variable& m = this->Slot(weight, "momentum");
    const Variable& v = this->Slot(weight, "velocity");
    Blend(m, gradient, 1 - o.beta_1);
    Blend(v, Square(gradient), 1 - o.beta_2);
    return {m.Read(), v.Read()};
  }
};

class Adam : public MomentOptimizer<optimizers::AdamOptions> {
  using MomentOptimizer::MomentOptimizer;

  void Describe(OptionList& options) override {
    MomentOptimizer::Describe(options);
    options("amsgrad", o.amsgrad);
  }
  void BuildSlots(const Weights& weights) override {
    MomentOptimizer::BuildSlots(weights);
    if (o.amsgrad) AddSlots(weights, {{"velocity_hat"}});
  }
  void Update(const Variable& weight, const Tensor& gradient, const Step& step) override {
    auto [m, v] = UpdateMoments(weight, gradient);
    if (o.amsgrad) {
      v = Maximum(Slot(weight, "velocity_hat"), v);
      Slot(weight, "velocity_hat").Assign(v);
    }
    const Tensor alpha = step.learning_rate * Sqrt(1 - Power(o.beta_2, step.number)) /
                         (1 - Power(o.beta_1, step.number));
    weight.AssignSub(m * alpha / (Sqrt(v) + o.epsilon));
  }
};

class AdamW final : public Adam {
 public:
  explicit AdamW(const optimizers::AdamOptions& options = {}) : Adam(WithDecay(options)) {}

 private:
  static optimizers::AdamOptions WithDecay(optimizers::AdamOptions options) {
    options.weight_decay = options.weight_decay.value_or(0.004);
    return options;
  }
};

class Adamax final : public MomentOptimizer<optimizers::MomentOptions> {
  using MomentOptimizer::MomentOptimizer;

  void Update(const Variable& weight, const Tensor& gradient, const Step& step) override {
    const Variable& m = Slot(weight, "momentum");
    const Variable& u = Slot(weight, "velocity");
    Blend(m, gradient, 1 - o.beta_1);
    u.Assign(Maximum(o.beta_2 * u, Abs(gradient)));
    const Tensor correction = 1 - Power(o.beta_1, step.number);
    weight.AssignSub(step.learning_rate * m / (correction * (u + o.epsilon)));
  }
};

class Nadam final : public MomentOptimizer<optimizers::MomentOptions> {
  using MomentOptimizer::MomentOptimizer;

  void Describe(OptionList& options) override {
    MomentOptimizer::Describe(options);
    options.IfSet("legacy_schedule_decay", schedule_decay_);
  }
  Tensor MomentumAt(const Tensor& number) const {
    return o.beta_1 * (1 - 0.5 * Power(0.96, schedule_decay_.value_or(1) * number));
  }
  void BuildSlots(const Weights& weights) override {
    MomentOptimizer::BuildSlots(weights);
    product_ = AddVariable("momentum_product", {}, 1);
  }
  void BeginStep(const Step& step) override { product_.Assign(product_ * MomentumAt(step.number)); }
  void Update(const Variable& weight, const Tensor& gradient, const Step& step) override {
    const auto [m, v] = UpdateMoments(weight, gradient);
    const Tensor now = MomentumAt(step.number);
    const Tensor next = MomentumAt(step.number + 1);
    const Tensor m_hat = next * m / (1 - product_ * next) + (1 - now) * gradient / (1 - product_);
    const Tensor v_hat = v / (1 - Power(o.beta_2, step.number));
    weight.AssignSub(m_hat * step.learning_rate / (Sqrt(v_hat) + o.epsilon));
  }

  std::optional<double> schedule_decay_;  // Up to Keras 2.10.
  Variable product_;
};

class Lamb final : public MomentOptimizer<optimizers::MomentOptions> {
  using MomentOptimizer::MomentOptimizer;

  void Update(const Variable& weight, const Tensor& gradient, const Step& step) override {
    const auto [m, v] = UpdateMoments(weight, gradient);
    const Tensor direction = m / (1 - Power(o.beta_1, step.number)) /
                             (Sqrt(v / (1 - Power(o.beta_2, step.number))) + o.epsilon);
    const Tensor size = Norm(weight);
    const Tensor length = Norm(direction);
    const Tensor trust = Where(LogicalAnd(size > 0, length > 0), size / length, 1);
    weight.AssignSub(trust * step.learning_rate * direction);
  }
};

class Lion final : public OptimizerWith<optimizers::LionOptions> {
  using OptimizerWith::OptimizerWith;

  void Describe(OptionList& options) override {
    options("beta_1", o.beta_1)("beta_2", o.beta_2);
    options.Require(o.beta_1 > 0 && o.beta_1 <= 1, "beta_1 must be above 0 and at most 1");
  }
  void BuildSlots(const Weights& weights) override { AddSlots(weights, {{"momentum"}}); }
  void Update(const Variable& weight, const Tensor& gradient, const Step& step) override {
    const Variable& m = Slot(weight, "momentum");
    weight.AssignSub(step.learning_rate * Sign(m * o.beta_1 + gradient * (1 - o.beta_1)));
    Blend(m, gradient, 1 - o.beta_2);
  }
};

class Adagrad final : public OptimizerWith<optimizers::AdagradOptions> {
  using OptimizerWith::OptimizerWith;

  void Describe(OptionList& options) override {
    options("initial_accumulator_value", o.initial_accumulator_value)("epsilon", o.epsilon);
    options.IfSet("legacy_epsilon", is_legacy_);
  }
  void BuildSlots(const Weights& weights) override {
    AddSlots(weights, {{"accumulator", o.initial_accumulator_value}});
  }
  void Update(const Variable& weight, const Tensor& gradient, const Step& step) override {
    const Variable& squares = Slot(weight, "accumulator");
    squares.AssignAdd(Square(gradient));
    weight.AssignSub(step.learning_rate * gradient / SafeRoot(squares, o.epsilon, is_legacy_));
  }

  bool is_legacy_ = false;
};

class Adadelta final : public OptimizerWith<optimizers::AdadeltaOptions> {
  using OptimizerWith::OptimizerWith;

  void Describe(OptionList& options) override { options("rho", o.rho)("epsilon", o.epsilon); }
  void BuildSlots(const Weights& weights) override {
    AddSlots(weights, {{"accumulated_grad"}, {"accumulated_delta_var"}});
  }
  void Update(const Variable& weight, const Tensor& gradient, const Step& step) override {
    const Variable& gradients = Slot(weight, "accumulated_grad");
    const Variable& deltas = Slot(weight, "accumulated_delta_var");
    Blend(gradients, Square(gradient), 1 - o.rho);
    const Tensor delta = Sqrt(deltas + o.epsilon) * gradient / Sqrt(gradients + o.epsilon);
    Blend(deltas, Square(delta), 1 - o.rho);
    weight.AssignSub(step.learning_rate * delta);
  }
};

class Adafactor final : public OptimizerWith<optimizers::AdafactorOptions> {
  using OptimizerWith::OptimizerWith;

  void Describe(OptionList& options) override {
    options("beta_2_decay", o.beta_2_decay)("epsilon_1", o.epsilon_1)("epsilon_2", o.epsilon_2);
    // Keras limits the rate to 1 / sqrt(step) whether or not relative_step is set.
    options("clip_threshold", o.clip_threshold)("relative_step", o.relative_step);
  }
  void BuildSlots(const Weights& weights) override {
    const auto without = [](Shape shape, int64_t axis) {
      if (shape.size() < 2) return Shape();  // Unused, but Keras's files have it.
      shape.erase(shape.end() + axis);
      return shape;
    };
    for (const Variable& weight : weights) {
      AddSlot(weight, {.name = "rows", .shape = without(weight.shape(), -1)});
      AddSlot(weight, {.name = "columns", .shape = without(weight.shape(), -2)});
      AddSlot(weight, {"velocity"});
    }
  }
  void Update(const Variable& weight, const Tensor& gradient, const Step& step) override {
    const Variable& v = Slot(weight, "velocity");
    const Tensor square = Square(gradient) + o.epsilon_1;
    const Tensor novelty = Power(step.number, o.beta_2_decay);
    if (weight.rank() >= 2) {
      const Variable& rows = Slot(weight, "rows");
      const Variable& columns = Slot(weight, "columns");
      Blend(rows, Mean(square, -1), novelty);
      Blend(columns, Mean(square, -2), novelty);
      v.Assign(ExpandDims(rows / Mean(rows, -1, kKeepDims), -1) * ExpandDims(columns, -2));
    } else {
      Blend(v, square, novelty);
    }
    const Tensor rate = Minimum(step.learning_rate, Rsqrt(step.number));
    const Tensor direction = gradient / Sqrt(v);
    weight.AssignSub(Maximum(o.epsilon_2, RootMeanSquare(weight)) * rate * direction /
                     Maximum(1, RootMeanSquare(direction) / o.clip_threshold));
  }
};

class Ftrl final : public OptimizerWith<optimizers::FtrlOptions> {
  using OptimizerWith::OptimizerWith;

  void Describe(OptionList& options) override {
    options("learning_rate_power", o.learning_rate_power);
    options("initial_accumulator_value", o.initial_accumulator_value);
    options("l1_regularization_strength", o.l1_regularization_strength);
    options("l2_regularization_strength", o.l2_regularization_strength);
    options("l2_shrinkage_regularization_strength", o.l2_shrinkage_regularization_strength);
    options("beta", o.beta);
    options.Require(o.learning_rate_power <= 0, "learning_rate_power must not be positive");
    options.Require(
        std::min({o.initial_accumulator_value, o.l1_regularization_strength,
                  o.l2_regularization_strength, o.l2_shrinkage_regularization_strength}) >= 0,
        "initial_accumulator_value and the regularization strengths must not be negative");
  }
  void BuildSlots(const Weights& weights) override {
    AddSlots(weights, {{"accumulator", o.initial_accumulator_value}, {"linear"}});
  }
  void Update(const Variable& weight, const Tensor& gradient, const Step& step) override {
    const Variable& squares = Slot(weight, "accumulator");
    const Variable& linear = Slot(weight, "linear");
    const Tensor before = Power(squares, -o.learning_rate_power);
    squares.AssignAdd(Square(gradient));
    const Tensor after = Power(squares, -o.learning_rate_power);
    linear.AssignAdd(gradient + 2 * o.l2_shrinkage_regularization_strength * weight -
                     (after - before) / step.learning_rate * weight);
    const double l1 = o.l1_regularization_strength;
    weight.Assign((Clip(linear, -l1, l1) - linear) /
                  ((after + o.beta) / step.learning_rate + 2 * o.l2_regularization_strength));
  }
};

auto& Optimizers() {
  static training::Catalog<std::function<Ref<Optimizer>()>> catalog(
      "optimizer", {
                       {"Adadelta", Make<Adadelta>},
                       {"Adafactor", Make<Adafactor>},
                       {"Adagrad", Make<Adagrad>},
                       {"Adam", Make<Adam>},
                       {"AdamW", Make<AdamW>},
                       {"Adamax", Make<Adamax>},
                       {"Ftrl", Make<Ftrl>},
                       {"Lamb", Make<Lamb>},
                       {"Lion", Make<Lion>},
                       {"Nadam", Make<Nadam>},
                       {"RMSprop", Make<RMSprop>},
                       {"SGD", Make<SGD>},
                   });
  return catalog;
}

}  // namespace

Ref<Optimizer> GetOptimizer(const Config& identifier) {
  const training::Identifier parts(identifier);
  Ref<Optimizer> optimizer = Optimizers().Find(parts).factory();
  try {
    optimizer->Configure(parts.options);
  } catch (const Error& cause) {
    throw Error(fmt::format("Optimizer \"{}\": {}", parts.name, cause.what()));
  }
  return optimizer;
}

Config SerializeOptimizer(const Optimizer& optimizer) {
  const bool is_built_in = dynamic_cast<const BuiltIn*>(&optimizer) != nullptr;
  return training::Serialize(optimizer.class_name(), optimizer.GetConfig(),
                             is_built_in ? "keras.optimizers" : nullptr);
}

void RegisterOptimizer(const std::string& class_name, std::function<Ref<Optimizer>()> make) {
  Optimizers().Register(class_name, std::move(make));
}

namespace optimizers {

Ref<Optimizer> SGD(const SGDOptions& options) { return Make<kerf::SGD>(options); }
Ref<Optimizer> RMSprop(const RMSpropOptions& options) { return Make<kerf::RMSprop>(options); }
Ref<Optimizer> Adam(const AdamOptions& options) { return Make<kerf::Adam>(options); }
Ref<Optimizer> AdamW(const AdamOptions& options) { return Make<kerf::AdamW>(options); }
Ref<Optimizer> Adamax(const MomentOptions& options) { return Make<kerf::Adamax>(options); }
Ref<Optimizer> Nadam(const MomentOptions& options) { return Make<kerf::Nadam>(options); }
Ref<Optimizer> Lamb(const MomentOptions& options) { return Make<kerf::Lamb>(options); }
Ref<Optimizer> Lion(const LionOptions& options) { return Make<kerf::Lion>(options); }
Ref<Optimizer> Adagrad(const AdagradOptions& options) { return Make<kerf::Adagrad>(options); }
Ref<Optimizer> Adadelta(const AdadeltaOptions& options) { return Make<kerf::Adadelta>(options); }
Ref<Optimizer> Adafactor(const AdafactorOptions& options) { return Make<kerf::Adafactor>(options); }
Ref<Optimizer> Ftrl(const FtrlOptions& options) { return Make<kerf::Ftrl>(options); }

}  // namespace optimizers
}  // namespace kerf
