#include <cmath>
#include <numeric>

#include "formats/keras/keras_file.h"
#include "kerf/kerf.h"
#include "tests/formats/matchers.h"
#include "tests/training/lines.h"

namespace kerf {
namespace {

namespace L = layers;
using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Key;

std::string Scratch(const std::string& name) { return testing::TempDir() + name; }

TEST(Fit, GivesKerassHistory) {
  const Ref<Model> model = LineModel({.optimizer = optimizers::SGD({.learning_rate = 0.05}),
                                      .loss = "mse",
                                      .metrics = {"mae"},
                                      .weighted_metrics = {"mae"}});
  const History history = model->Fit(Ramp(10), Ramp(10, 0.4, 1),
                                     {.epochs = 2,
                                      .batch_size = 3,
                                      .validation_split = 0.25,
                                      .shuffle = false,
                                      .sample_weight = Ramp(10, 0.25).Reshape({10}),
                                      .verbose = false});
  const History keras = {
      {"loss", {3.4808486, 0.9047762}},         {"val_loss", {6.7284636, 2.0299020}},
      {"mae", {1.8084112, 0.8831567}},          {"val_mae", {1.8137770, 0.9937854}},
      {"weighted_mae", {2.1302254, 1.0803509}}, {"val_weighted_mae", {1.8285351, 1.0032318}}};
  EXPECT_EQ(history.size(), keras.size());
  for (const auto& [key, values] : keras) EXPECT_THAT(history.at(key), AreNear(values)) << key;
}

TEST(Fit, LeavesNothingAliveOnceTheModelIsDropped) {
  auto token = std::make_shared<int>();
  const std::weak_ptr<int> witness = token;
  {
    // The kernel holds the token, so whatever holds the kernel or its layer does.
    const Constraint holder = [token = std::move(token)](const Tensor& w) { return w; };
    Sequential model({Input({1}), L::Dense(1, {.kernel_constraint = holder}), L::Dropout(0.5)});
    model.Compile({.optimizer = "adam", .loss = "mse", .metrics = {"mae"}});
    model.Fit(Ramp(4), Ramp(4), {.verbose = false});
    model.Predict(Ramp(4));
  }
  EXPECT_TRUE(witness.expired());
}

TEST(Fit, WritesALineAnEpochToALog) {
  const Ref<Model> model = LineModel({.loss = "mse"});
  testing::internal::CaptureStderr();
  model->Fit(Ramp(4), Ramp(4), {.epochs = 2, .validation_data = Samples{Ramp(2), Ramp(2)}});
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::MatchesRegex(
                  "(Epoch [12]/2 - [^\n]*/step - loss: [0-9.]+ - val_loss: [0-9.]+\n){2}"));
}

TEST(Fit, IsRepeatableGivenASeed) {
  const auto train = [](uint64_t seed) {
    SetRandomSeed(seed);
    Sequential model({Input({1}), L::Dense(8), L::Dropout(0.5), L::Dense(1)});
    model.Compile({.optimizer = "adam", .loss = "mse"});
    return model.Fit(Ramp(9), Ramp(9), {.epochs = 2, .batch_size = 4, .verbose = false});
  };
  EXPECT_EQ(train(1), train(1));
  EXPECT_NE(train(1), train(2));
}

TEST(Fit, DropsOutButEvaluateAndPredictDoNot) {
  Sequential model({Input({1000}), L::Dropout(0.2),
                    L::Dense(1000, {.kernel_initializer = "identity", .trainable = false}),
                    L::Activation("linear")});
  model.Compile({.loss = [](const Tensor&, const Tensor& p) { return Mean(Equal(p, 0), -1); }});
  const Array ones = Array::Full({4, 1000}, 1);
  testing::internal::CaptureStderr();
  EXPECT_NEAR(model.Fit(ones, ones).at("loss")[0], 0.2, 0.04);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), ContainsRegex("no trainable weights"));
  EXPECT_EQ(model.Evaluate(ones, ones).at("loss"), 0);
  EXPECT_THAT(Values(model.Predict(ones)), Each(1));
}

TEST(Fit, SeesAFrozenLayerOnlyAfterTheNextCompile) {
  const Ref<Model> model = LineModel({.optimizer = "sgd", .loss = "mse"});
  const auto fit_moves_it = [&] {
    const double before = model->GetWeights()[0].At(0);
    testing::internal::CaptureStderr();
    model->Fit(Ramp(4), Ramp(4));
    testing::internal::GetCapturedStderr();
    return model->GetWeights()[0].At(0) != before;
  };
  model->GetLayer(-1)->set_trainable(false);
  EXPECT_TRUE(fit_moves_it());
  model->Compile({.optimizer = "sgd", .loss = "mse"});
  EXPECT_FALSE(fit_moves_it());
}

class Centring : public Model {
  Tensor Call(const Tensor& x) override {
    AddLoss(Mean(Square(x - centre_)));
    AddMetric(x, "mean_input");
    AddMetric(OnesLike(x), "inputs", AddedMetric::kSum);
    return x - centre_;
  }

  Variable centre_ = AddWeight("centre", {}, "zeros");
};

TEST(Fit, TakesASubclassWithOnlyAddedLossesAndMetrics) {
  Centring model;
  model.Compile({.optimizer = optimizers::SGD({.learning_rate = 0.5})});
  const History history = model.Fit(Ramp(5, 1), {}, {.epochs = 2, .verbose = false});
  EXPECT_THAT(history.at("loss"), AreNear({6, 2}));
  EXPECT_THAT(history.at("mean_input"), AreNear({2, 2}));
  EXPECT_THAT(history.at("inputs"), AreNear({5, 5}));
}

TEST(Fit, RefusesBadDataBeforeChangingAnything) {
  Sequential model({Input({1}), L::Dense(3, {.activation = "softmax", .name = "kind"})});
  const Array labels({4}, {0, 1, 2, 0});
  EXPECT_THAT([&] { model.Fit(Ramp(4), labels); }, Refuses("not compiled"));
  model.Compile({});
  EXPECT_THAT([&] { model.Fit(Ramp(4), labels); }, Refuses("no loss"));

  model.Compile({.loss = "sparse_categorical_crossentropy"});
  const std::vector<double> before = Values(model.GetWeights()[0]);
  EXPECT_THAT([&] { model.Fit(Ramp(5), labels); }, Refuses("y has 4 samples", "x has 5"));
  EXPECT_THAT([&] { model.Fit(Ramp(0), labels); }, Refuses("no samples"));
  EXPECT_THAT([&] { model.Fit(Ramp(4), {}); }, Refuses("no array of targets", "\"kind\""));
  EXPECT_THAT([&] { model.Fit(Array::Zeros({4, 2}), labels); }, Refuses("(None, 1)", "(4, 2)"));
  EXPECT_THAT([&] { model.Fit(Ramp(4), labels, {.batch_size = 0}); }, Refuses("batch_size"));
  EXPECT_THAT([&] { model.Fit(Ramp(4), labels, {.validation_split = 0.9}); },
              Refuses("validation_split"));
  EXPECT_THAT([&] { model.Fit(Ramp(4), Array({4}, {0, 1, 3, 0}), {.batch_size = 1}); },
              Refuses("Sample 2", "label 3", "0 to 2"));
  EXPECT_THAT([&] { model.Fit(Ramp(4), Array({4}, {0, 1, 2, -1}), {.validation_split = 0.25}); },
              Refuses("validation", "label -1"));
  EXPECT_EQ(Values(model.GetWeights()[0]), before);
  EXPECT_EQ(model.optimizer()->iterations(), 0);
}

class TwoHeads : public testing::Test {
 protected:
  // For x = 2 the outputs are 1, and so the errors are 1 and 3.
  Logs Evaluate(const CompileOptions& options, const Arrays& y) {
    model.Compile(options);
    return model.Evaluate(Array::Full({3, 1}, 2), y);
  }

  Tensor x = Input({1});
  Model model{x, {Line("b")(x), Line("a")(x)}};
  Array twos = Array::Full({3, 1}, 2);
  Array fours = Array::Full({3, 1}, 4);
};

TEST_F(TwoHeads, TakeLossesAndTargetsInOrderOrByName) {
  const Logs expected = {{"loss", 1 + 0.5 * 9}, {"b_loss", 1}, {"a_loss", 9}, {"a_mae", 3}};
  EXPECT_EQ(Evaluate({.loss = {"mae", "mse"}, .loss_weights = {1, 0.5}, .metrics = {{}, {"mae"}}},
                     {twos, fours}),
            expected);
  EXPECT_EQ(Evaluate({.loss = ByName<Loss>{{"a", "mse"}, {"b", "mae"}},
                      .loss_weights = ByName<double>{{"a", 0.5}},
                      .metrics = ByName<MetricList>{{"a", {"mae"}}}},
                     {{"a", fours}, {"b", twos}}),
            expected);
}

TEST_F(TwoHeads, NeedNoTargetForAnOutputWithoutALoss) {
  EXPECT_EQ(Evaluate({.loss = {Loss(), "mse"}}, fours), (Logs{{"loss", 9}}));
}

TEST_F(TwoHeads, RefuseOptionsThatDoNotFit) {
  const Arrays y = {twos, fours};
  EXPECT_THAT([&] { Evaluate({.loss = {"mse", "mse", "mse"}}, y); },
              Refuses("length 3", "\"b\", \"a\""));
  EXPECT_THAT([&] { Evaluate({.loss = ByName<Loss>{{"c", "mse"}}}, y); }, Refuses("\"c\""));
  EXPECT_THAT([&] { Evaluate({.loss = "mse", .metrics = {"mae"}}, y); }, Refuses("metrics"));
  EXPECT_THAT([&] { Evaluate({.loss = "mse"}, twos); }, Refuses("targets", "length 1"));
  EXPECT_THAT([&] { model.Predict(twos); }, Refuses("PredictAll"));
}

TEST(Predict, JoinsBatchesAndKeepsTheOutputsStructure) {
  const Tensor x = Input({1});
  Model model(x, {{"half", Line()(x)}, {"big", x > 2.5}});
  const Arrays outputs = model.PredictAll(Ramp(5, 1).AsType(DType::kUInt8), {.batch_size = 2});
  EXPECT_THAT(Values(outputs["half"]), ElementsAre(0, 0.5, 1, 1.5, 2));
  EXPECT_THAT(outputs["big"].ToVector<bool>(), ElementsAre(false, false, false, true, true));
}

TEST(Sequential, GrowsAndShrinks) {
  Sequential model;
  model.Add(Input({1}));
  model.Add(Line("first"));
  EXPECT_EQ(model.Predict(Ramp(1, 0, 8)).At(0), 4);
  model.Add(Line("second"));
  EXPECT_EQ(model.Predict(Ramp(1, 0, 8)).At(0), 2);
  EXPECT_THAT([&] { model.Add(Line("first")); }, Refuses("first"));
  EXPECT_THAT([&] { model.Add(L::Conv2D(1, 1)); }, Refuses("Conv2D"));
  EXPECT_THAT([&] { model.Add(Input({1})); }, Refuses("first place"));
  EXPECT_THAT([&] { model.Add(Input({1}) + 1); }, Refuses("no tensor but an Input"));
  EXPECT_EQ(model.Pop()->name(), "second");
  EXPECT_EQ(model.Predict(Ramp(1, 0, 8)).At(0), 4);
}

TEST(Sequential, IsBuiltByItsFirstLayersShapeOrItsFirstCall) {
  Sequential shaped({L::Dense(2, {.input_shape = Shape{3}})});
  EXPECT_EQ(shaped.CountParams(), 8);

  Sequential deferred({L::Dense(2), L::Dense(1)});
  EXPECT_FALSE(deferred.built());
  deferred.Compile({.loss = "mse"});
  deferred.Fit(Ramp(5), Ramp(5), {.batch_size = 4, .verbose = false});
  EXPECT_EQ(deferred.CountParams(), 7);
  EXPECT_EQ(deferred.input().leaf().shape(), (Shape{kNone, 1}));
}

TEST(Files, KeepNestedModelsAndSharedLayers) {
  const Ref<Layer> shared = L::Dense(1);
  Sequential stack({shared, L::Dense(1, {.activation = "tanh"})});
  const Tensor inner = Input({1});
  Model graph(inner, shared(inner));
  const Tensor x = Input({1});
  Model model(x, stack(graph(stack(x))));
  model.Save(Scratch("nested.keras"));

  const Ref<Model> loaded = LoadModel(Scratch("nested.keras"));
  EXPECT_EQ(loaded->CountParams(), 4);
  EXPECT_TRUE(loaded->GetLayer(stack.name()).As<Sequential>());
  EXPECT_TRUE(loaded->GetLayer(graph.name()).As<Model>());
  EXPECT_FALSE(loaded->compiled());
  EXPECT_EQ(Values(loaded->Predict(Ramp(3))), Values(model.Predict(Ramp(3))));
}

TEST(Files, LetTrainingResumeExactly) {
  const auto fit = [](Model& model) {
    return model.Fit(Ramp(7), Ramp(7, 1),
                     {.epochs = 2, .batch_size = 3, .shuffle = false, .verbose = false});
  };
  const Ref<Model> model =
      LineModel({.optimizer = optimizers::Adam(
                     {schedules::ExponentialDecay(0.1, 5, 0.5), 0.8, 0.9, 1e-7, true}),
                 .loss = losses::Huber({.delta = 0.5}),
                 .metrics = {"mae", metrics::AUC({.name = "area"})}});
  fit(*model);
  model->Save(Scratch("resume.keras"));
  const Ref<Model> loaded = LoadModel(Scratch("resume.keras"));
  EXPECT_EQ(loaded->optimizer()->iterations(), 6);
  const History resumed = fit(*loaded);
  EXPECT_THAT(resumed, ElementsAre(Key("area"), Key("loss"), Key("mae")));
  EXPECT_EQ(resumed, fit(*model));
}

// A saved model whose compile_config has one entry replaced.
std::string SavedWith(const std::string& key, const Config& value) {
  const std::string path = Scratch(key + ".keras");
  LineModel({.loss = "mse"})->Save(path);
  formats::KerasFile file = formats::ReadKerasFile(path);
  file.config.Find("compile_config")->Set(key, value);
  formats::WriteKerasFile(path, file);
  return path;
}

TEST(Files, WithSomethingUnknownPredictAndKeepItButDoNotTrain) {
  const Config unknown = {{"class_name", "Exotic"}, {"config", {{"spin", 2}}}};
  for (const auto& [key, value] : Config::Object{
           {"optimizer", unknown}, {"loss", unknown}, {"metrics", Config::List{unknown}}}) {
    const Ref<Model> model = LoadModel(SavedWith(key, value));
    EXPECT_EQ(model->Predict(Ramp(1, 0, 8)).At(0), 4);
    EXPECT_THAT([&] { model->Fit(Ramp(2), Ramp(2)); }, Refuses("\"Exotic\""));
    model->Save(Scratch("copy.keras"));
    EXPECT_EQ(formats::ReadKerasFile(Scratch("copy.keras")).config["compile_config"][key], value);
  }
  EXPECT_EQ(LoadModel(SavedWith("optimizer", unknown))->Evaluate(Ramp(1), Ramp(1, 0, 3)).at("loss"),
            9);
}

TEST(Files, NameALossOfOnesOwnOnceItIsRegistered) {
  const std::string path = SavedWith("loss", {{"class_name", "function"}, {"config", "cubed"}});
  Loss::Register("cubed",
                 [](const Tensor& y, const Tensor& p) { return Mean(Power(y - p, 3), -1); });
  EXPECT_NEAR(LoadModel(path)->Evaluate(Ramp(1), Ramp(1, 0, 3)).at("loss"), 27, 1e-4);
}

TEST(Files, WarnOfOptimizerStateThatNoLongerFits) {
  Sequential model({Input({1}), Line(), Line()});
  model.Compile({.optimizer = "adam", .loss = "mse"});
  model.Fit(Ramp(2), Ramp(2), {.verbose = false});
  model.GetLayer(0)->set_trainable(false);
  model.Save(Scratch("frozen.keras"));
  const Ref<Model> loaded = LoadModel(Scratch("frozen.keras"));
  testing::internal::CaptureStderr();
  loaded->Fit(Ramp(2), Ramp(2), {.verbose = false});
  EXPECT_THAT(testing::internal::GetCapturedStderr(), ContainsRegex("starts afresh"));
  EXPECT_EQ(loaded->optimizer()->iterations(), 1);
}

}  // namespace
}  // namespace kerf
