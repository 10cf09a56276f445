// A model means in Kerf what it meant in Keras, and after saving what it meant before. These are
// the cases that the conformance archives cannot show.
#include <set>

#include "formats/file.h"
#include "formats/keras/keras_file.h"
#include "formats/zip_archive.h"
#include "kerf/kerf.h"
#include "tests/formats/matchers.h"

namespace kerf {
namespace {

namespace L = layers;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using X = const Tensor&;

std::string Path() { return testing::TempDir() + "meaning.keras"; }
Array One() { return Array::Full({1, 1}, 1); }

// Saves the model, and then edits the file.
std::string Forge(const Model& model, const std::function<void(formats::KerasFile&)>& edit) {
  model.Save(Path());
  formats::KerasFile file = formats::ReadKerasFile(Path());
  edit(file);
  formats::WriteKerasFile(Path(), file);
  return Path();
}

Config& OptionsOfLayer(formats::KerasFile& file, size_t position) {
  return file.config.At("config").At("layers").At(position).At("config");
}

// What Keras would read.
Config StoredConfig(const Model& model) {
  model.Save(Path());
  const formats::ZipReader archive(formats::ReadFile(Path()));
  return Config::FromJson(formats::AsText(archive.Read("config.json")));
}

Config Function(const char* module, const char* name) {
  return {{"module", module},
          {"class_name", "function"},
          {"config", name},
          {"registered_name", "function"}};
}

// The slopes are those of Keras 3.15 on TensorFlow 2.19.
TEST(Kinks, HaveTensorFlowsSlopes) {
  const auto named = [](const char* name) {
    return [name](X x) { return ActivationFunction(name)(x); };
  };
  const auto layer = [](const Ref<Layer>& made) { return [made](X x) { return made(x); }; };
  const std::tuple<const char*, std::function<Tensor(X)>, double, double> cases[] = {
      {"relu", named("relu"), 0, 0},
      {"relu6", named("relu6"), 6, 0},
      {"leaky_relu", named("leaky_relu"), 0, 0.2},
      {"selu", named("selu"), 0, 1.050701},
      {"celu", named("celu"), 0, 2},
      {"hard_tanh", named("hard_tanh"), -1, 1},
      {"hard_sigmoid", named("hard_sigmoid"), 3, 0},
      {"sparse_sigmoid", named("sparse_sigmoid"), 1, 0},
      {"soft_shrink", named("soft_shrink"), 0.5, 0},
      {"ELU", layer(L::ELU(0.5)), 0, 0.5},
      {"ReLU", layer(L::ReLU({.max_value = 2})), 2, 1},
      {"clip", [](X x) { return Clip(x, 0, 1); }, 0, 1},
      {"maximum", [](X x) { return Maximum(x, 3 * x); }, 0, 1},
      {"minimum", [](X x) { return Minimum(0, x); }, 0, 0},
      {"max", [](X x) { return Max(Concatenate({x, 3 * x}, 0)); }, 0, 2},
  };
  for (const auto& [name, function, at, slope] : cases) {
    const auto gradient = Jit([&](X x) { return Grad(Sum(function(x)), x); });
    EXPECT_NEAR(gradient(Array::Full({1, 1}, at)).At(0), slope, 1e-6) << name;
  }
}

TEST(Kinks, CostNothingInInference) {
  Sequential model({Input({4}), L::Activation("hard_tanh")});
  const Samples batch = {Array::Zeros({2, 4})};
  EXPECT_THAT(inspect::ProgramText(model, batch, {}), testing::Not(HasSubstr("select")));
}

// Keras 3.15 gives the mean of the unmasked steps, though the attention has taken the mask away.
TEST(Masks, ReachAPoolingThatWasBuiltAfterAnAttention) {
  const Tensor ids = Input({3});
  const Array table({3, 1}, {50.0f, 1.0f, 2.0f});
  const Tensor x = L::Embedding(3, 1, {.mask_zero = true, .weights = {table}})(ids);
  const Tensor nothing = L::MultiHeadAttention(1, 1, {.kernel_initializer = "zeros"})(
      x, {.arguments = {{"value", x}}});
  const Tensor sum = L::Add()({x, nothing});
  const Array tokens({1, 3}, {1.0f, 2.0f, 0.0f});
  EXPECT_THAT(Values(Model(ids, L::GlobalAveragePooling1D()(sum)).Predict(tokens)), AreNear({1.5}));

  Model tagger(ids, sum);
  tagger.Compile({.loss = "mae"});
  EXPECT_NEAR(tagger.Evaluate(tokens, Array::Zeros({1, 3, 1})).at("loss"), 53.0 / 3, 1e-5);
}

TEST(UsersFunctions, AreNotTakenForKerassNamesakes) {
  const auto with = [](const char* key, const Config& value) {
    return Forge(Sequential({Input({1}), L::Dense(1, {.kernel_initializer = "ones"})}),
                 [&](formats::KerasFile& file) { OptionsOfLayer(file, 1).Set(key, value); });
  };
  const Config penalty = {{"module", "mine"},
                          {"class_name", "L2"},
                          {"config", Config::Object()},
                          {"registered_name", "L2"}};
  for (const auto& [key, value] : Config::Object{{"activation", Function("builtins", "Mine>gelu")},
                                                 {"activation", Function("builtins", "swish")},
                                                 {"activation", "Mine>gelu"},
                                                 {"kernel_regularizer", penalty}}) {
    EXPECT_THAT([&] { LoadModel(with(key.c_str(), value)); }, Refuses("author's own", "register"));
  }

  ActivationFunction::Register("Mine>gelu", [](X x) { return 100 * x; });
  LoadModel(with("activation", Function("builtins", "Mine>gelu")))->Save(Path());
  EXPECT_EQ(LoadModel(Path())->Predict(One()).At(0), 100);
  EXPECT_NEAR(LoadModel(with("activation", "gelu"))->Predict(One()).At(0), 0.8413447, 1e-6);
}

TEST(UsersFunctions, AreNotTakenForKerassLossesAndMetrics) {
  Sequential model({Input({1}), L::Identity()});
  model.Compile({.loss = "mse"});
  const auto evaluate = [&](const char* key, const Config& value) {
    const auto edit = [&](formats::KerasFile& file) {
      file.config.At("compile_config").Set(key, value);
    };
    return LoadModel(Forge(model, edit))->Evaluate(One(), Array::Full({1, 1}, 3)).at("loss");
  };
  EXPECT_EQ(evaluate("loss", Function("builtins", "mean_squared_error")), 4);
  EXPECT_THAT([&] { evaluate("loss", Function("__main__", "mean_squared_error")); },
              Refuses("author's own"));
  Config in_no_module = Function("", "mean_squared_error");  // As Keras 3.16 writes it.
  in_no_module.Set("module", nullptr);
  EXPECT_THAT([&] { evaluate("loss", in_no_module); }, Refuses("author's own"));
  EXPECT_THAT([&] { evaluate("metrics", Function("__main__", "accuracy")); },
              Refuses("author's own"));
}

TEST(Int8, RoundsInputsPassesGradientsAndIsSavedAsItWas) {
  const Ref<Layer> dense = DeserializeLayer(
      {{"class_name", "Dense"}, {"config", {{"units", 1}, {"dtype", "int8_from_float32"}}}});
  Sequential model({Input({2}), dense});
  // The bias, the kernel and its scale.
  model.SetWeights({Array({1}, {0.5f}), Array({2, 1}, {10.0f, 100.0f}), Array({1}, {4.0f})});
  const Array x({1, 2}, {127.0f, 1.4f});
  EXPECT_THAT(Values(Jit([&](X input) { return Grad(Sum(model(input)), input); })(x)),
              AreNear({2.5, 25}));
  model.Save(Path());
  EXPECT_THAT(Values(LoadModel(Path())->Predict(x)), AreNear({(1270 + 100) / 4.0 + 0.5}, 1e-4));

  Sequential wide(
      {Input({256}),
       DeserializeLayer({{"class_name", "Dense"},
                         {"config", {{"units", 256}, {"dtype", "int8_from_float32"}}}})});
  wide.Save(Path());
  EXPECT_LT(formats::ReadFile(Path()).size(), 2 * 256 * 256);
}

TEST(Embedding, OfKeras1DropsWholeWordsInTraining) {
  const Config options = {{"input_dim", 200},
                          {"output_dim", 2},
                          {"embeddings_initializer", "ones"},
                          {"legacy_dropout", 0.75}};
  SetRandomSeed(1);
  const Ref<Layer> table = DeserializeLayer({{"class_name", "Embedding"}, {"config", options}});
  const Array ids = Stack({Arange(200), Arange(200)}).ToArray();
  const Array rows = table(ids, {.training = true});
  const std::vector<double> values = Values(rows);
  EXPECT_EQ(std::set(values.begin(), values.end()), std::set<double>({0, 4}));
  EXPECT_EQ(Values(rows.Rows(0, 1)), Values(rows.Rows(1, 2)));
  EXPECT_NEAR(Mean(rows).ToArray().At(0), 1, 0.4);
  EXPECT_THAT(Values(table(ids)), testing::Each(1));
}

TEST(RandomCrop, OfKeras3ResizesInInferenceOnlyIfTheModelNeedsThat) {
  const auto size_after = [](const Ref<Layer>& last) {
    const Sequential model({Input({4, 4, 1}), L::RandomCrop(2, 2), L::Flatten(), last});
    const auto edit = [](formats::KerasFile& file) {
      OptionsOfLayer(file, 1).Take("legacy_resizing");
    };
    return LoadModel(Forge(model, edit))->Predict(Array::Zeros({1, 4, 4, 1})).size();
  };
  EXPECT_EQ(size_after(L::Identity()), 16);
  EXPECT_EQ(size_after(L::LayerNormalization()), 4);
}

TEST(Adapt, FitsAnInvertedNormalizationToTheTargets) {
  Sequential model({Input({1}), L::Normalization(), L::Normalization({.invert = true})});
  const Array x({2, 1}, {1.0f, 3.0f});
  model.Adapt(Samples{x, Array({2}, {900.0f, 1100.0f})});
  EXPECT_THAT(Values(model.Predict(x)), AreNear({900, 1100}, 1e-3));
  EXPECT_THAT([&] { model.Adapt(Samples{x}); }, Refuses("inverted", "targets"));

  const Ref<Layer> inner = L::Normalization({.invert = true});
  Sequential({Input({1}), L::Normalization(), inner, L::Dense(1)}).Adapt(Samples{x, x});
  EXPECT_EQ(inner->GetWeights()[0].At(0), 0);
}

TEST(OptimizerState, IsTakenFromInsideALossScaleOptimizer) {
  const Ref<Model> model = LoadModel("tests/formats/data/loss_scaling.keras");
  std::vector<double> state;
  for (const Variable& own : model->optimizer()->variables()) state.push_back(own.value().At(0));
  EXPECT_THAT(state, ElementsAre(1, 0.25, -0.5));  // The gradient was 2.
}

TEST(OptimizerState, OfAMixedPrecisionModelIsWhereKerasKeepsIt) {
  const Config options = {{"units", 1}, {"dtype", "mixed_float16"}};
  Sequential model({Input({1}), DeserializeLayer({{"class_name", "Dense"}, {"config", options}})});
  model.Compile({.optimizer = "adam", .loss = "mse"});
  model.TrainOnBatch(One(), One());
  const Config stored = StoredConfig(model);
  EXPECT_EQ(stored["config"]["layers"][1]["config"]["dtype"]["config"]["name"], "mixed_float16");
  EXPECT_EQ(stored["compile_config"]["optimizer"]["class_name"], "LossScaleOptimizer");
  // Keras itself records the optimizer that it was given, and not the one that it wrapped that in.
  const auto unwrap = [](formats::KerasFile& file) {
    Config& optimizer = file.config.At("compile_config").At("optimizer");
    optimizer = Config(optimizer["config"]["inner_optimizer"]);
  };
  EXPECT_EQ(LoadModel(Forge(model, unwrap))->optimizer()->iterations(), 1);
}

TEST(OptimizerState, InAFileOfWeightsReachesALoadedModelButNotANewlyCompiledOne) {
  Sequential model({Input({1}), L::Dense(1)});
  model.Compile({.optimizer = "adam", .loss = "mse"});
  model.Save(Path());
  model.TrainOnBatch(One(), One());
  const std::string weights = testing::TempDir() + "meaning.weights.h5";
  model.SaveWeights(weights);
  const Ref<Model> loaded = LoadModel(Path());
  loaded->LoadWeights(weights);
  EXPECT_EQ(loaded->optimizer()->iterations(), 1);
  loaded->Compile({.optimizer = "adam", .loss = "mse"});
  loaded->LoadWeights(weights);
  EXPECT_EQ(loaded->optimizer()->iterations(), 0);
}

// Its options are `gain` and `shift`, and it describes the first `kDescribed` of them.
template <int kDescribed>
class Affine : public Layer {
 public:
  explicit Affine(double gain = 1, double shift = 0) : gain_(gain), shift_(shift) {}

 private:
  void Describe(OptionList& options) override {
    if (kDescribed > 0) options("gain", gain_);
    if (kDescribed > 1) options("shift", shift_);
  }
  void Build(const Shape& /*input*/) override {
    AddLoss([this] { return Full({}, gain_); });
  }
  Tensor Call(X x) override { return x * gain_ + shift_; }

  double gain_, shift_;
};

TEST(Saving, RefusesALayerThatWouldComeBackAsAnother) {
  const auto save = [](const Ref<Layer>& layer) { Sequential({Input({1}), layer}).Save(Path()); };
  EXPECT_THAT([&] { save(Make<Affine<0>>(6)); }, Refuses("cannot be saved", "Describe"));
  RegisterLayer<Affine<0>>("Affine0");
  RegisterLayer<Affine<1>>("Affine1");
  RegisterLayer<Affine<2>>("Affine2");
  EXPECT_THAT([&] { save(Make<Affine<0>>(6)); }, Refuses("Affine0", "Describe"));
  EXPECT_THAT([&] { save(Make<Affine<1>>(6, 1)); }, Refuses("Affine1", "Describe"));
  const std::pair<Ref<Layer>, double> whole[] = {
      {Make<Affine<0>>(1), 1}, {Make<Affine<1>>(6), 6}, {Make<Affine<2>>(6, 1), 7}};
  for (const auto& [layer, want] : whole) {
    save(layer);
    EXPECT_EQ(LoadModel(Path())->Predict(One()).At(0), want);
  }
}

TEST(Saving, RefusesALossThatIsAFunction) {
  RegisterLayer<Affine<2>>("Affine2");
  for (const int holder : {0, 1, 2}) {
    const Ref<Sequential> model =
        Make<Sequential>(std::vector<Sequential::Item>{Input({1}), L::Dense(1), Make<Affine<2>>()});
    (holder < 2 ? model->GetLayer(holder) : Ref<Layer>(model))->AddLoss([] { return Ones({}); });
    EXPECT_THAT([&] { model->Save(Path()); }, Refuses("cannot be saved", "Build"));
    EXPECT_THAT([&] { model->Clone(); }, Refuses("cannot be saved"));
  }
}

TEST(Saving, RefusesAnOptimizerWhoseArgumentsItCannotName) {
  class Damped : public Optimizer {
   public:
    explicit Damped(double factor = 1) : factor_(factor) {}

   private:
    void Update(const Variable& weight, X gradient, const Step& /*step*/) override {
      weight.AssignSub(factor_ * gradient);
    }
    double factor_;
  };
  Sequential model({Input({1}), L::Dense(1)});
  model.Compile({.optimizer = Make<Damped>(0.5), .loss = "mse"});
  EXPECT_THAT([&] { model.Save(Path()); }, Refuses("cannot be saved", "Describe"));
}

TEST(Saving, KeepsMonteCarloDropoutInAFormThatKerasObeys) {
  const Tensor x = Input({100});
  const Model model(x, L::Dropout(0.5, {.seed = 1, .name = "drop"})(x, {.training = true}));
  const Config layer = StoredConfig(model)["config"]["layers"][1];
  EXPECT_EQ(layer["class_name"], "Lambda");
  EXPECT_EQ(layer["config"]["function"]["class_name"], "Dropout");
  EXPECT_EQ(layer["config"]["arguments"], Config({{"training", true}}));
  const Ref<Model> loaded = LoadModel(Path());
  EXPECT_EQ(loaded->GetLayer("drop")->class_name(), "Dropout");
  const std::vector<double> values = Values(loaded->Predict(Array::Full({1, 100}, 1)));
  EXPECT_EQ(std::set(values.begin(), values.end()), std::set<double>({0, 2}));
}

TEST(Saving, KeepsKerasFromOpeningWhatItWouldMisread) {
  const Tensor x = Input({1});
  const Tensor y = L::BatchNormalization()(x, {.training = true});
  Model model(x, y);
  model.AddLoss(Mean(x) * 5);
  model.Compile({.loss = "mse"});
  const Config stored = StoredConfig(model);
  EXPECT_EQ(stored["module"], "kerf");
  EXPECT_THAT(stored.ToJson(), HasSubstr("always_training"));
  // A batch of one is normalized to zero.
  EXPECT_NEAR(LoadModel(Path())->Evaluate(One(), One()).at("loss"), 1 + 5, 1e-5);
}

TEST(Saving, TellsKerasToBuildASequential) {
  const auto inner = Make<Sequential>(std::vector<Sequential::Item>{Input({2}), L::Dense(1)});
  const Config stored = StoredConfig(Sequential({Input({3}), L::Dense(2), inner}));
  EXPECT_EQ(stored["build_config"]["input_shape"], Config::FromJson("[null, 3]"));
  EXPECT_EQ(stored["config"]["layers"][2]["build_config"]["input_shape"],
            Config::FromJson("[null, 2]"));
}

TEST(Saving, KeepsAnOldFormulaWhereKerasDoesNotLook) {
  const Config options = {
      {"learning_rate", 1.0}, {"rho", 0.0}, {"epsilon", 2.0}, {"legacy_epsilon", true}};
  Sequential model({Input({1}), L::Dense(1, {.use_bias = false, .kernel_initializer = "ones"})});
  model.Compile(
      {.optimizer = GetOptimizer({{"class_name", "RMSprop"}, {"config", options}}), .loss = "mse"});
  EXPECT_FALSE(StoredConfig(model)["compile_config"]["optimizer"]["config"].Has("legacy_epsilon"));
  const Ref<Model> loaded = LoadModel(Path());
  loaded->TrainOnBatch(One(), Array::Zeros({1, 1}));
  EXPECT_NEAR(loaded->GetWeights()[0].At(0), 1 - 2 / (2.0 + 2), 1e-6);  // The gradient is 2.
}

}  // namespace
}  // namespace kerf
