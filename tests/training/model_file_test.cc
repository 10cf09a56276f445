// Opening files that hold layers which Kerf lacks: errors, replacements and cuts.
#include "formats/keras/keras_file.h"
#include "kerf/kerf.h"
#include "tests/formats/matchers.h"

namespace kerf {
namespace {

namespace L = layers;
using ::testing::ElementsAre;

Ref<Layer> Times(double factor, const std::string& name) {
  return L::Dense(1, {.use_bias = false, .weights = {Array::Full({1, 1}, factor)}, .name = name});
}

// Saves the model, and then gives each layer that `classes` names another class.
std::string Forge(const Model& model, const std::map<std::string, std::string>& classes) {
  const std::string path = testing::TempDir() + "forged.keras";
  model.Save(path);
  formats::KerasFile file = formats::ReadKerasFile(path);
  const std::function<void(Config&)> visit = [&](Config& layer) {
    Config& options = *layer.Find("config");
    if (const auto found = classes.find(options.Get("name", "")); found != classes.end()) {
      layer.Set("class_name", found->second);
      layer.Set("registered_name", found->second);
      layer.Set("module", nullptr);
    }
    if (options.Has("layer")) visit(*options.Find("layer"));
    if (!options.Has("layers")) return;
    for (Config& inner : options.Find("layers")->items()) visit(inner);
  };
  visit(file.config);
  formats::WriteKerasFile(path, file);
  return path;
}

std::vector<double> Outputs(const Ref<Model>& model, const std::vector<double>& inputs) {
  model->set_runtime_options({.backend = Backend::kReference});
  std::vector<Array> x;
  x.reserve(inputs.size());
  for (const double input : inputs) x.push_back(Array::Full({1, 1}, input));
  std::vector<double> y;
  for (const Array& output : model->PredictAll(x).Flatten()) y.push_back(output.At(0));
  return y;
}

TEST(LoadModel, ListsEveryUnknownLayerAtOnce) {
  const Sequential model(
      {Input({2, 1}), L::Identity({.name = "first"}),
       L::TimeDistributed(L::Identity({.name = "wrapped"})),
       Make<Sequential>(std::vector<Sequential::Item>{L::Identity({.name = "nested"})})});
  const std::string path =
      Forge(model, {{"first", "Lambda"}, {"wrapped", "Lambda"}, {"nested", "Mystery"}});
  EXPECT_THAT([&] { LoadModel(path); },
              Refuses(path, R"(Lambda ("first", "wrapped"), Mystery ("nested"))", "RegisterLayer",
                      "RegisterReplacement<YourLayer>(\"first\")", ".inputs"));
}

TEST(LoadModel, DoesNotTakeAUsersClassForKerassNamesake) {
  const std::string path =
      Forge(Sequential({Input({1}), L::Identity({.name = "mine"})}), {{"mine", "Softmax"}});
  EXPECT_THAT([&] { LoadModel(path); }, Refuses("does not implement: Softmax (\"mine\")"));
}

TEST(LoadModel, GivesReplacementsAndTheLayersAfterThemTheirOwnWeights) {
  class Gain : public Layer {
    void Build(const Shape& /*input*/) override { gain_ = AddWeight("gain", {1, 1}); }
    Tensor Call(const Tensor& x) override { return x * gain_ + 1; }
    Variable gain_;
  };
  const Sequential model(
      {Input({1}), L::Identity({.name = "negated"}), Times(3, "gained"), Times(5, "last")});
  RegisterReplacement("negated", [](const Config&) { return L::Rescaling(-1); });
  RegisterReplacement<Gain>("gained");
  const Ref<Model> loaded = LoadModel(Forge(model, {{"negated", "Lambda"}}));
  EXPECT_THAT(Outputs(loaded, {2}), ElementsAre((-2 * 3 + 1) * 5));
  EXPECT_EQ(loaded->GetLayer(1)->name(), "gained");
}

TEST(LoadModel, CutsAGraph) {
  const Tensor x = Input({1}, {.name = "x"});
  const Ref<Layer> shared = Times(2, "shared");
  const Tensor code = L::Identity({.name = "code"})(shared(x));
  const Tensor inner_input = Input({1});
  const Ref<Model> nested =
      Make<Model>(inner_input, Times(7, "inner")(inner_input), LayerOptions{.name = "nested"});
  const Tensor middle = Times(5, "middle")(shared(Times(3, "early")(code)));
  const Tensor sum = L::Add({.name = "sum"})({nested(middle), x});
  const std::string path =
      Forge(Model(x, L::Identity({.name = "end"})(sum)), {{"code", "Lambda"}, {"end", "Lambda"}});
  const auto cut = [&](std::vector<std::string> inputs, std::vector<std::string> outputs) {
    return LoadModel(path, {.inputs = std::move(inputs), .outputs = std::move(outputs)});
  };
  EXPECT_THAT(Outputs(cut({"code"}, {"nested", "early"}), {1}), ElementsAre(3 * 2 * 5 * 7, 3));
  EXPECT_THAT(Outputs(cut({"middle", "x"}, {"sum"}), {1, 100}), ElementsAre(107));
  EXPECT_THAT(cut({"middle", "x"}, {"sum"})->input_names(), ElementsAre("middle", "x"));
  EXPECT_THAT([&] { cut({"code"}, {"sum"}); }, Refuses("still depend on \"x\""));
  EXPECT_THAT([&] { cut({}, {"shared"}); }, Refuses("called 2 times"));
  EXPECT_THAT([&] { cut({}, {"inner"}); }, Refuses("no layer \"inner\"", "\"nested\""));
  EXPECT_THAT([&] { cut({"code", "code"}, {"early"}); }, Refuses("twice"));
  EXPECT_THAT([&] { cut({"code"}, {"early:1"}); }, Refuses("no layer makes"));
}

TEST(LoadModel, CutsASequentialAndAsksForAShapeOnlyIfItMust) {
  const Sequential model(
      {Input({1}), Times(2, "a"), L::Identity({.name = "text"}), Times(3, "b"), Times(5, "c")});
  const std::string path = Forge(model, {{"text", "TextVectorization"}});
  EXPECT_THAT(Outputs(LoadModel(path, {.outputs = {"a"}}), {1}), ElementsAre(2));
  EXPECT_THAT([&] { LoadModel(path, {.inputs = {"text"}}); }, Refuses(".input_shapes"));
  EXPECT_THAT(
      Outputs(LoadModel(path, {.inputs = {"text"}, .input_shapes = {{"text", {kNone, 1}}}}), {1}),
      ElementsAre(15));
  EXPECT_THAT(Outputs(LoadModel(Forge(model, {}), {.inputs = {"b"}}), {1}), ElementsAre(5));
}

TEST(LoadWeights, RestoresAnOptimizerThatHasTheSameVariables) {
  Sequential model({Input({1}), Times(1, "w")});
  model.set_runtime_options({.backend = Backend::kReference});
  model.Compile({.optimizer = "adam", .loss = "mse"});
  const auto step = [&] {
    model.Fit(Array::Full({1, 1}, 1), Array::Zeros({1, 1}), {.verbose = false});
    return model.GetWeights()[0].At(0);
  };
  const std::string path = testing::TempDir() + "resumed.weights.h5";
  step();
  model.SaveWeights(path);
  const double second = step();
  model.LoadWeights(path);
  EXPECT_EQ(step(), second);
  EXPECT_EQ(model.optimizer()->variables()[0].value().At(0), 2);
}

// Keras on JAX cannot open these again, so no conformance case has them. The values are numpy's.
TEST(Operations, MatchNumpy) {
  const std::tuple<const char*, const char*, std::vector<double>> cases[] = {
      {"Rot90", R"({"k": -1, "axes": [0, 1]})", {3, 1, -4, -2}},
      {"Repeat", R"({"repeats": [0, 2], "axis": 1})", {-2, -2, -4, -4}},
      {"Norm", R"({"axis": [1]})", {2.236068, 5}},
      {"Norm", R"({"ord": 1, "axis": 0})", {4, 6}},
      {"Norm", R"({"ord": -Infinity, "axis": 1})", {1, 3}},
      {"Norm", R"({"ord": "fro"})", {5.477226}},
      {"Threshold", R"({"threshold_value": 2, "value": 9})", {9, 9, 3, 9}},
  };
  for (const auto& [class_name, options, expected] : cases) {
    const Ref<Layer> operation = DeserializeLayer({{"module", "keras.src.ops.numpy"},
                                                   {"class_name", class_name},
                                                   {"config", Config::FromJson(options)}});
    operation->set_runtime_options({.backend = Backend::kReference});
    EXPECT_THAT(Values(operation(Array({2, 2}, {1.0f, -2.0f, 3.0f, -4.0f}))), AreNear(expected))
        << class_name << options;
  }
}

}  // namespace
}  // namespace kerf
