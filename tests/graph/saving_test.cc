// Configs, the registry and weight files.
#include <limits>

#include "formats/keras/keras_file.h"
#include "kerf/graph/network.h"
#include "kerf/graph/registry.h"
#include "kerf/layers/layers.h"
#include "kerf/tensor/ops.h"
#include "tests/graph/expectations.h"

namespace kerf::test {
namespace {

namespace L = layers;

std::string TempPath(const std::string& name) { return testing::TempDir() + name; }

// What LoadModel does, short of training.
Ref<Network> Reopen(const Network& network) {
  const std::string path = TempPath("reopened.keras");
  network.Save(path);
  Ref<Network> loaded = DeserializeLayer(formats::ReadKerasFile(path).config).As<Network>();
  loaded->LoadWeights(path);
  return loaded;
}

// inner(x) * factor ^ power + extra, or just x in training.
class Wrapper : public Layer {
 public:
  explicit Wrapper(Ref<Layer> inner = {}, double factor = 1)
      : inner_(std::move(inner)), factor_(factor) {
    Track("layer", &inner_);
  }

 private:
  void Describe(OptionList& options) override { options("layer", inner_)("factor", factor_); }

  Tensors Call(const Tensors& x, const Arguments& arguments) override {
    if (training()) return x;
    const Tensor y = inner_(x) * Power(factor_, arguments.values.Get("power", 1));
    return arguments.tensor("extra") ? y + arguments.tensor("extra") : y;
  }

  Ref<Layer> inner_;
  double factor_;
};

TEST(Config, KeepsEveryDigitOfAnIntegerConstant) {
  using Limits = std::numeric_limits<int64_t>;
  const std::vector<int64_t> wanted = {Limits::max(), Limits::min(), (int64_t{1} << 53) + 1};
  const Tensor x = Input({3}, {.dtype = DType::kInt64});
  const Ref<Network> loaded = Reopen(*Make<Network>(x, x + Array({3}, wanted)));
  const Tensor y = loaded(Tensor(Array::Zeros({1, 3}, DType::kInt64)));
  const Array sum = y.ToArray();
  EXPECT_EQ(std::vector(sum.data<int64_t>(), sum.data<int64_t>() + sum.size()), wanted);
}

TEST(Config, OfALayerIsKeras) {
  const Config config =
      L::Dense(3, {.activation = "relu", .kernel_regularizer = "l2", .name = "d"})->GetConfig();
  const Config keras = Config::FromJson(R"({"name": "d", "trainable": true,
      "dtype": {"module": "keras", "class_name": "DTypePolicy", "config": {"name": "float32"},
                "registered_name": null},
      "units": 3, "activation": "relu", "use_bias": true,
      "kernel_initializer": {"module": "keras.initializers", "class_name": "GlorotUniform",
                             "config": {"seed": null, "input_axes": null, "output_axes": null},
                             "registered_name": null},
      "bias_initializer": {"module": "keras.initializers", "class_name": "Zeros", "config": {},
                           "registered_name": null},
      "kernel_regularizer": {"module": "keras.regularizers", "class_name": "L2",
                             "config": {"l2": 0.01}, "registered_name": null},
      "bias_regularizer": null, "kernel_constraint": null, "bias_constraint": null})");
  EXPECT_EQ(config, keras) << config.ToJson();
}

TEST(Config, RefusesWhatIsNotImplementedByName) {
  const auto load = [](const char* class_name, Config options) {
    options.Set("name", "it");
    DeserializeLayer({{"class_name", class_name}, {"config", options}});
  };
  EXPECT_REFUSED(
      load("Dense", {{"units", 1}, {"sparsity", 4}}),
      "Layer \"it\" (Dense) cannot be loaded. Kerf does not implement the option \"sparsity\"");
  EXPECT_REFUSED(load("CategoryEncoding", {{"sparse", true}}), "\"sparse\" with the value true");
  EXPECT_REFUSED(load("Dense", {{"units", "many"}}), "In the option \"units\"");
  EXPECT_REFUSED(load("Dense", {{"units", 1}, {"activation", "zigzag"}}),
                 "no activation \"zigzag\"");
  const Ref<Layer> nameless = L::Activation([](const Tensor& x) { return x; });
  EXPECT_REFUSED(nameless->GetConfig(), "without a name, so it cannot be saved");
}

TEST(Config, ListsEveryUnknownLayerAtOnce) {
  EXPECT_REFUSED(Network::FromJson(R"({"class_name": "Functional", "config": {"layers": [
      {"class_name": "Alpha", "config": {"name": "one"}},
      {"class_name": "Functional", "config": {"layers": [
          {"class_name": "Alpha", "config": {"name": "two"}},
          {"class_name": "Beta", "module": "keras.src.ops.numpy", "config": {"name": "three"}}]}}]}})"),
                 R"(Alpha ("one", "two"), the op Beta ("three"))");
}

TEST(Config, RefusesAGraphWithALoopOrALooseEnd) {
  const Tensor x = Input({1}, {.name = "source"});
  const std::string json = Network(x, L::ReLU({.name = "b"})(L::ReLU({.name = "a"})(x))).ToJson();
  const auto fed_by = [&](const std::string& name) {
    std::string changed = json;
    return changed.replace(changed.find("source", changed.find("keras_history")), 6, name);
  };
  EXPECT_REFUSED(Network::FromJson(fed_by("b")), "depends on its own output");
  EXPECT_REFUSED(Network::FromJson(fed_by("nothing")), "which no layer makes");
}

TEST(Saving, KeepsAUsersLayerItsArgumentsAndItsTrainingFlag) {
  RegisterLayer<Wrapper>("Wrapper");
  const Tensor x = Input({2});
  const Ref<Layer> wrapper = Make<Wrapper>(L::Dense(2), 3);
  const Tensor bound = wrapper(x, {.training = false, .arguments = {{"power", 2}, {"extra", -x}}});
  Network network(x, {bound, wrapper(x)});
  network.AddLoss(Sum(x));
  network.AddMetric(x, "input", AddedMetric::kSum);

  const Ref<Network> loaded = Reopen(network);
  EXPECT_EQ(loaded->GetConfig(), network.GetConfig());
  const Array batch = Floats({1, 2}, {1, 2});
  const Tensor dense = Matmul(batch, network.weights()[0]);
  const Arrays outputs = loaded->Apply(batch, {.training = true});
  EXPECT_TRUE(Near(outputs[0], (9 * dense - batch).ToArray()));
  EXPECT_TRUE(Near(outputs[1], batch));
  EXPECT_TRUE(Near(Stack(loaded->losses()), Floats({1}, {3})));
  EXPECT_EQ(loaded->added_metrics().at(0).aggregation, AddedMetric::kSum);
}

TEST(Saving, GoesThroughJsonAndYamlWithFrozenLayersAndNewNames) {
  ResetDefaultNames();
  const Tensor x = Input({kNone, 3});
  const Network network(
      {{"steps", x}},
      {L::Conv1D(2, 3, {.padding = "causal", .trainable = false})(x), L::Dense(1)(x[{kAll, -1}])});
  ResetDefaultNames();
  for (const Ref<Network>& loaded :
       {Network::FromJson(network.ToJson()), Network::FromYaml(network.ToYaml())}) {
    EXPECT_EQ(loaded->GetConfig(), network.GetConfig());
    EXPECT_EQ(Paths(loaded->trainable_weights()), "dense/kernel dense/bias");
  }
  EXPECT_EQ(L::Dense(1)->name(), "dense_1");
}

class Lookup : public Network {
 public:
  explicit Lookup(int width = 1) : width_(width) {}

 private:
  void Describe(OptionList& options) override { options("width", width_); }
  void Build(const Shape& /*input*/) override {
    table_ = AddWeight("table", {5, width_});
    head_ = Track("head", L::Dense(2));
  }
  Tensor Call(const Tensor& ids) override { return head_(Take(table_, ids, 0)); }

  int width_;
  Variable table_;
  Ref<Layer> head_;
};

TEST(Saving, ServesSubclassedModels) {
  const Array ids = Integers({2}, {4, 1});
  const std::string path = TempPath("lookup.weights.h5");
  Lookup model(3);
  const Array want = model(ids);
  model.SaveWeights(path);

  Lookup other(3);
  EXPECT_REFUSED(other.LoadWeights(path), "must be built");
  EXPECT_FALSE(Near(other(ids), want));
  other.LoadWeights(path);
  EXPECT_TRUE(Near(other(ids), want));

  RegisterLayer<Lookup>("Lookup");
  EXPECT_TRUE(Near(Reopen(model)(ids), want));
}

// Each layer's kernel is full of the given number.
Ref<Network> Tower(const std::vector<std::tuple<std::string, int, double>>& stages) {
  const Tensor input = Input({2});
  Tensor x = input;
  for (const auto& [name, units, value] : stages) {
    x = L::Dense(units, {.kernel_initializer = initializers::Constant(value), .name = name})(x);
  }
  return Make<Network>(input, x);
}

std::vector<double> Kernels(const Network& network) {
  std::vector<double> values;
  for (const Array& weight : network.GetWeights()) {
    if (weight.rank() == 2) values.push_back(weight.At(0));
  }
  return values;
}

TEST(Saving, LoadsWeightsByOrderOrByNameAndSkipsMismatches) {
  const std::string path = TempPath("tower.weights.h5");
  Tower({{"a", 2, 1}, {"b", 2, 2}, {"c", 2, 3}})->SaveWeights(path);
  const auto load = [&](const Ref<Network>& network, const LoadWeightsOptions& options) {
    network->LoadWeights(path, options);
    return Kernels(*network);
  };
  using Values = std::vector<double>;
  EXPECT_EQ(load(Tower({{"b", 2, 0}, {"a", 2, 0}, {"new", 2, 0}}), {}), Values({1, 2, 3}));
  EXPECT_EQ(load(Tower({{"b", 2, 0}, {"a", 2, 0}, {"new", 2, 0}}), {.by_name = true}),
            Values({2, 1, 0}));

  const Ref<Network> wider = Tower({{"a", 2, 0}, {"b", 2, 0}, {"c", 7, 0}});
  EXPECT_REFUSED(load(wider, {}),
                 "\"c\" (Dense) has a kernel of shape (2, 7), but the file's is (2, 2)");
  EXPECT_EQ(Kernels(*wider), Values({0, 0, 0}));
  EXPECT_EQ(load(wider, {.skip_mismatch = true}), Values({1, 2, 0}));

  const Tensor x = Input({2});
  EXPECT_EQ(load(Make<Network>(x, Tower({{"c", 2, 0}})(x)), {.by_name = true}), Values({3}));
  EXPECT_REFUSED(load(Tower({{"x", 2, 0}}), {.by_name = true}), "None of its layers");
  EXPECT_REFUSED(load(Tower({{"x", 2, 0}}), {}), "more layers");
}

}  // namespace
}  // namespace kerf::test
