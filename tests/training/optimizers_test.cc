// The expected numbers are Keras 3.15's.
#include "kerf/training/optimizers/optimizers.h"

#include "kerf/tensor/jit.h"
#include "kerf/tensor/ops.h"
#include "tests/formats/matchers.h"

namespace kerf {
namespace {

Variable Weight(VariableOptions options = {}) {
  return {"w", Array({3}, {1.0f, -2.0f, 3.0f}), std::move(options)};
}

// A compiled step down a bowl whose gradient is w * (1, 2, 3).
auto BowlStep(const Ref<Optimizer>& optimizer, const Variable& w) {
  return Jit([=] { optimizer->Minimize(Sum(Square(w) * (Arange(3) + 1)) / 2, {w}); });
}

TEST(Optimizers, TakeKerassSteps) {
  const struct {
    const char* name;
    const char* options;
    std::vector<double> after_seven_steps;
    size_t variables;
  } cases[] = {
      {"Adadelta", "{}", {0.9989856, -1.998985, 2.998985}, 4},
      {"Adafactor", "{}", {0.1483847, -0.9573457, 1.904599}, 5},
      {"Adagrad", "{}", {0.6407292, -1.614934, 2.608881}, 3},
      {"Adam", "{}", {0.3234267, -1.308205, 2.304859}, 4},
      {"AdamW", "{}", {0.3215914, -1.303528, 2.297374}, 4},
      {"Adamax", "{}", {0.4078209, -1.354662, 2.336149}, 4},
      {"Ftrl", "{}", {0.3901484, -1.466335, 2.507163}, 4},
      {"Lamb", "{}", {-0.09432373, -0.8143384, 1.799107}, 4},
      {"Lion", "{}", {0.2999999, -1.3, 2.300001}, 3},
      {"Nadam", "{}", {0.5074112, -1.480102, 2.471951}, 5},
      {"RMSprop", "{}", {0.1024176, -0.8446493, 1.771189}, 3},
      {"SGD", "{}", {0.4782969, -0.4194303, 0.2470629}, 2},
      {"SGD", R"({"loss_scale_factor": 8.0})", {0.4782969, -0.4194303, 0.2470629}, 2},
      {"SGD", R"({"use_ema": true, "ema_momentum": 0.5})", {0.5363262, -0.5509071, 0.4077507}, 3},
      {"SGD",
       R"({"use_ema": true, "ema_momentum": 0.5, "ema_overwrite_frequency": 3})",
       {0.6053058, -0.7107407, 0.6057485},
       3},
      {"Adam", R"({"gradient_accumulation_steps": 3})", {0.8004144, -1.800168, 2.800104}, 5},
      {"SGD",
       R"({"momentum": 0.5, "gradient_accumulation_steps": 2, "use_ema": true,
                  "ema_momentum": 0.7, "weight_decay": 0.3, "clipnorm": 2.0})",
       {0.8714902, -1.62333, 2.261943},
       5},
  };
  for (const auto& [name, options, expected, variables] : cases) {
    SCOPED_TRACE(std::string(name) + options);
    const Ref<Optimizer> first =
        GetOptimizer({{"class_name", name}, {"config", Config::FromJson(options)}});
    first->set_learning_rate(0.1);
    const Ref<Optimizer> optimizer = GetOptimizer(SerializeOptimizer(*first));
    const Variable w = Weight();
    const auto step = BowlStep(optimizer, w);
    for (int i = 0; i < 7; ++i) step();
    optimizer->Finalize();
    EXPECT_THAT(Values(w.value()), AreNear(expected, 2e-5));
    EXPECT_EQ(optimizer->variables().size(), variables);
    EXPECT_EQ(optimizer->steps(), 7);
  }
}

// The numbers are those of Keras 3.15 and 3.16.
TEST(Optimizer, CountsUpdatesUnderAccumulationButSchedulesAndStoresSteps) {
  const Ref<Optimizer> sgd = optimizers::SGD(
      {.learning_rate = schedules::ExponentialDecay(1, 1, 0.5), .gradient_accumulation_steps = 3});
  const auto step = BowlStep(sgd, Weight());
  for (const int64_t updates : {0, 0, 1, 1, 1, 2, 2}) {
    step();
    EXPECT_EQ(sgd->iterations(), updates);
  }
  EXPECT_NEAR(sgd->learning_rate(), 1.0 / 128, 1e-7);
  EXPECT_EQ(sgd->variables()[0].value().At(0), 7);
}

TEST(Optimizer, TakesANewRateWithoutANewTrace) {
  const Ref<Optimizer> sgd = optimizers::SGD({.learning_rate = 1});
  const Variable w = Weight();
  int traces = 0;
  const auto step = Jit([&](const Tensor& gradient) {
    ++traces;
    sgd->Apply({gradient}, {w});
  });
  step(Array::Full({3}, 1));
  sgd->set_learning_rate(10);
  step(Array::Full({3}, 1));
  EXPECT_THAT(Values(w.value()), AreNear({-10, -13, -8}));
  EXPECT_EQ(traces, 1);
}

TEST(Optimizer, AppliesConstraintsOutsideATraceToo) {
  const Variable w = Weight({.constraint = [](const Tensor& x) { return Maximum(x, 0); }});
  optimizers::SGD({.learning_rate = 0.5})->Apply({Ones({3})}, {w});
  EXPECT_THAT(Values(w.value()), AreNear({0.5, 0, 2.5}));
}

class SignDescent : public Optimizer {
  void Describe(OptionList& options) override { options("boost", boost_); }
  void Update(const Variable& weight, const Tensor& gradient, const Step& step) override {
    weight.AssignSub(boost_ * step.learning_rate * Sign(gradient));
  }

  double boost_ = 1;
};

TEST(Optimizer, OfOnesOwnIsRegisteredAndSerialized) {
  RegisterOptimizer<SignDescent>("SignDescent");
  const Config config = {{"class_name", "SignDescent"}, {"config", {{"boost", 100}}}};
  const Variable w = Weight();
  BowlStep(GetOptimizer(SerializeOptimizer(*GetOptimizer(config))), w)();
  EXPECT_THAT(Values(w.value()), AreNear({0.9, -1.9, 2.9}));
}

TEST(Optimizer, RefusesMisuse) {
  EXPECT_THAT([] { GetOptimizer("muon"); }, Refuses("optimizer \"muon\"", "Adam"));
  EXPECT_THAT([] { GetOptimizer({{"class_name", "SGD"}, {"config", {{"decay", 0.1}}}}); },
              Refuses("SGD", "decay"));
  EXPECT_THAT([] { GetOptimizer({{"class_name", "Adam"}, {"registered_name", "mine>Adam"}}); },
              Refuses("author's own"));
  EXPECT_THAT([] { optimizers::SGD({.clipnorm = 1, .clipvalue = 1}); }, Refuses("only one of"));
  EXPECT_THAT([] { optimizers::SGD({.momentum = 2}); }, Refuses("momentum"));

  const Ref<Optimizer> adam = optimizers::Adam({schedules::CosineDecay(0.1, 10)});
  const Variable w = Weight();
  EXPECT_THAT([&] { adam->set_learning_rate(1); }, Refuses("schedule"));
  EXPECT_THAT([&] { adam->Apply({}, {w}); }, Refuses("0 gradients for 1"));
  EXPECT_THAT([&] { adam->Apply({Ones({2})}, {w}); }, Refuses("(2,)", "(3,)"));
  EXPECT_THAT([&] { adam->Apply({Ones({3})}, {Weight()}); }, Refuses("built for other weights"));
}

TEST(Schedules, GiveKerassRates) {
  const std::pair<LearningRate, std::vector<double>> cases[] = {
      {schedules::ExponentialDecay(0.1, 4, 0.5), {0.1, 0.05946035, 0.03535534, 0.02102241}},
      {schedules::InverseTimeDecay(0.1, 4, 0.5, {.staircase = true}), {0.1, 0.1, 0.06666667, 0.05}},
      {schedules::PiecewiseConstantDecay({3, 6}, {0.3, 0.2, 0.1}), {0.3, 0.3, 0.2, 0.1}},
      {schedules::PolynomialDecay(0.1, 4, {0.01, 0.5, true}), {0.1, 0.055, 0.055, 0.055}},
      {schedules::CosineDecay(0.1, 8, {.alpha = 0.2}), {0.1, 0.07530733, 0.03171573, 0.02}},
      {schedules::CosineDecay(0, 4, {.warmup_target = 0.1, .warmup_steps = 4}),
       {0, 0.075, 0.05, 0}},
      {schedules::CosineDecayRestarts(0.1, 4, {.t_mul = 1, .m_mul = 0.5}),
       {0.1, 0.01464466, 0.025, 0.02133884}},
  };
  for (const auto& [schedule, expected] : cases) {
    const Tensor rates = LearningRate(schedule.GetConfig())(3 * Arange(4));
    EXPECT_THAT(Values(rates.ToArray()), AreNear(expected, 1e-7)) << schedule.GetConfig().ToJson();
  }
}

TEST(Optimizers, SpareSomeWeightsTheirDecay) {
  const Variable kernel("kernel", Array::Full({}, 1));
  const Variable bias("bias", Array::Full({}, 1));
  const Ref<Optimizer> sgd = optimizers::SGD({.learning_rate = 0.5, .weight_decay = 0.5});
  sgd->ExcludeFromWeightDecay({bias});
  sgd->Apply({0.0, 0.0}, {kernel, bias});
  EXPECT_EQ(kernel.value().At(0), 0.75);
  EXPECT_EQ(bias.value().At(0), 1);
}

TEST(Optimizer, MinimizesASecondLossOfTheSameForwardPass) {
  const Variable w("w", Array({2}, {1.0f, 2.0f}));
  const auto actor = optimizers::SGD({.learning_rate = 0.1});
  const auto critic = optimizers::SGD({.learning_rate = 0.1});
  Jit([&] {
    const Tensor first = Sum(w), second = Sum(w * w);
    actor->Minimize(first, {w});
    critic->Minimize(second, {w});
  })();
  EXPECT_THAT(Values(w.value()), AreNear({0.7, 1.5}, 1e-6));
}

}  // namespace
}  // namespace kerf
