// What all optimizers share: slots, the learning rate, clipping, weight decay and averaging.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/base/config.h"
#include "kerf/graph/module.h"
#include "kerf/graph/option_list.h"
#include "kerf/tensor/variable.h"
#include "kerf/training/optimizers/schedules.h"

// The options that every optimizer has. They end each optimizer's own struct of options.
#define KERF_OPTIMIZER_OPTIONS                               \
  std::optional<double> weight_decay{};                      \
  std::optional<double> clipnorm{};                          \
  std::optional<double> clipvalue{};                         \
  std::optional<double> global_clipnorm{};                   \
  bool use_ema = false;                                      \
  double ema_momentum = 0.99;                                \
  std::optional<std::int64_t> ema_overwrite_frequency{};     \
  std::optional<double> loss_scale_factor{};                 \
  std::optional<std::int64_t> gradient_accumulation_steps{}; \
  std::string name {}

namespace kerf {

struct OptimizerOptions {
  LearningRate learning_rate = 0.001;
  KERF_OPTIMIZER_OPTIONS;

  // The common part of any struct that has a learning_rate and KERF_OPTIMIZER_OPTIONS.
  template <typename Options>
  static OptimizerOptions From(const Options& own) {
    return {own.learning_rate,
            own.weight_decay,
            own.clipnorm,
            own.clipvalue,
            own.global_clipnorm,
            own.use_ema,
            own.ema_momentum,
            own.ema_overwrite_frequency,
            own.loss_scale_factor,
            own.gradient_accumulation_steps,
            own.name};
  }
};

// Give one to Model::Compile, or write the loop yourself:
//
//   auto step = Jit([&](Tensor x, Tensor y) {
//     Tensor loss = Mean(Square(model(x, {.training = true}) - y));
//     optimizer->Minimize(loss, model.trainable_weights());
//     return loss;
//   });
class KERF_API Optimizer : public Module {
 public:
  explicit Optimizer(OptimizerOptions options = {});

  // Makes the slots for these weights. Otherwise the first step does; later ones may update any of
  // the same weights, and no others.
  void Build(const std::vector<Variable>& weights);
  bool built() const { return built_; }

  // Internal. Keras builds the optimizer of a model that it loads, so that one takes the state in a
  // file of weights, and one that was just compiled does not. Kerf builds it only when it must.
  bool is_loaded = false;

  // Before the first step. As in Keras, a file does not record it.
  void ExcludeFromWeightDecay(const std::vector<Variable>& weights);

  // One step down the gradient of `loss`, or down gradients that are given. The latter must
  // include the loss_scale_factor, if there is one.
  void Minimize(const Tensor& loss, const std::vector<Variable>& weights);
  void Apply(std::vector<Tensor> gradients, const std::vector<Variable>& weights);

  // With use_ema, replaces the weights by their averages. Fit does so at its end.
  void Finalize() const;

  // The next step's rate. It is a variable unless it is scheduled: setting it recompiles nothing.
  double learning_rate() const;
  void set_learning_rate(double rate);
  // The number of updates so far. Under gradient accumulation, several steps make one.
  std::int64_t iterations() const;
  // The number of steps so far. As in Keras, this is what a schedule follows and a file stores.
  std::int64_t steps() const;

  // In the order of Keras's files: the step count, the learning rate, and then the slots.
  std::vector<Variable> variables() const override { return variables_; }

  // The options, as Keras writes them.
  virtual Config GetConfig() const;
  // Takes the options of a newly made optimizer from a config.
  void Configure(const Config& config);

 protected:
  // Scalars of the weight's type.
  struct Step {
    Tensor learning_rate;
    Tensor number;  // The first step's is 1.
  };

  // Lists the optimizer's own options, once, for GetConfig and Configure.
  virtual void Describe(OptionList& options);
  // Makes the optimizer's state, with the two functions below.
  virtual void BuildSlots(const std::vector<Variable>& weights);
  // Runs before the updates of a step, for state that all weights share.
  virtual void BeginStep(const Step& step);
  virtual void Update(const Variable& weight, const Tensor& gradient, const Step& step) = 0;

  struct SlotOptions {
    std::string name;
    double initial_value = 0;
    std::optional<Shape> shape{};  // By default the weight's.
  };
  void AddSlot(const Variable& weight, const SlotOptions& slot);
  // Adds all of these to one weight, and then to the next.
  void AddSlots(const std::vector<Variable>& weights, const std::vector<SlotOptions>& slots);
  Variable AddVariable(const std::string& name, const Shape& shape, double initial_value,
                       DType dtype = DType::kFloat32);
  const Variable& Slot(const Variable& weight, std::string_view name) const;

  void Made() override;

 private:
  void DescribeAll(OptionList& options);
  void AddCounters();
  Tensor NextLearningRate() const;
  Tensor CompletedUpdates() const;
  void ClipGradients(std::vector<Tensor>& gradients) const;
  void UpdateAll(std::vector<Tensor> gradients, const std::vector<Variable>& weights);
  void Accumulate(std::vector<Tensor> gradients, const std::vector<Variable>& weights,
                  std::int64_t period);
  void UpdateAverages() const;

  OptimizerOptions options_;
  bool built_ = false;
  bool averages_first_weights_ = false;  // As in Keras 2. Keras 3 starts from the first step's.
  Variable iterations_, learning_rate_;
  std::vector<Variable> weights_, undecayed_, variables_;
  std::map<const Tensor::Impl*, std::map<std::string, Variable, std::less<>>> slots_;
};

// Takes a name such as "adam", or Keras's {"class_name": ..., "config": ...}.
KERF_API Ref<Optimizer> GetOptimizer(const Config& identifier);
KERF_API Config SerializeOptimizer(const Optimizer& optimizer);

// Lets files that name a T be trained. T can be constructed without arguments.
KERF_API void RegisterOptimizer(const std::string& class_name,
                                std::function<Ref<Optimizer>()> make);
template <typename T>
void RegisterOptimizer(const std::string& class_name) {
  RegisterOptimizer(class_name, [] { return Make<T>(); });
}

}  // namespace kerf
