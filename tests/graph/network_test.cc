// Networks and their summaries. Orders, names, counts and configs are those that Keras 3.15 gives.
#include "kerf/graph/network.h"

#include <memory>

#include "formats/keras/keras_file.h"
#include "graph/weight_paths.h"
#include "kerf/graph/registry.h"
#include "kerf/layers/layers.h"
#include "kerf/tensor/jit.h"
#include "kerf/tensor/ops.h"
#include "tests/graph/expectations.h"

namespace kerf::test {
namespace {

namespace L = layers;

Ref<Network> Branches() {
  ResetDefaultNames();
  const Tensor a = Input({4}, {.name = "a"});
  const Tensor b = Input({4}, {.name = "b"});
  const Ref<Layer> shared = L::Dense(4, {.name = "shared"});
  const Tensor left = L::BatchNormalization({.name = "norm"})(shared(a));
  const Tensor right = shared(L::Dense(4, {.name = "pre"})(b));
  const Tensor out =
      L::Dense(2, {.name = "head"})(L::Concatenate(-1, {.name = "join"})({left, right}));
  return Make<Network>(Tensors{a, b}, Tensors{{"sum", left + right}, {"out", out}},
                       LayerOptions{.name = "branches"});
}

std::string SummaryOf(const Network& network, SummaryOptions options = {}) {
  std::string text = "\n";
  options.print_fn = [&](const std::string& line) { text += line + '\n'; };
  network.Summary(options);
  return text;
}

TEST(Network, OrdersItsLayersNodesAndWeights) {
  const Ref<Network> network = Branches();
  EXPECT_EQ(Names(network->layers()), "a b shared pre norm join head");
  std::string layers;
  for (const auto& level : network->layers_by_depth()) layers += Names(level) + ',';
  EXPECT_EQ(layers, "head add,join,norm,shared pre,a b,");
  std::string nodes;
  for (const Nodes& level : network->nodes_by_depth()) {
    for (const auto& node : level) nodes += node->outbound_layer()->name() + ' ';
    nodes.back() = ',';
  }
  EXPECT_EQ(nodes, "add head,join,norm shared,pre shared,b a,");
  EXPECT_EQ(Paths(network->weights()),
            "shared/kernel shared/bias pre/kernel pre/bias norm/gamma norm/beta norm/moving_mean "
            "norm/moving_variance head/kernel head/bias");
  EXPECT_EQ(network->input_names(), std::vector<std::string>({"a", "b"}));
  EXPECT_EQ(network->output_names(), std::vector<std::string>({"head", "add"}));
  EXPECT_EQ(network->GetLayer("norm"), network->GetLayer(4));
  EXPECT_EQ(network->GetLayer(-1)->name(), "head");
  EXPECT_REFUSED(network->GetLayer("tail"), "no layer \"tail\". It has \"a\", \"b\"");
  EXPECT_REFUSED(network->GetLayer(7), "there are 7");
}

TEST(Network, WritesKerasGraphConfig) {
  const Config config = Branches()->GetConfig();
  EXPECT_EQ(config["input_layers"], Config::FromJson(R"([["a", 0, 0], ["b", 0, 0]])"));
  EXPECT_EQ(config["output_layers"],
            Config::FromJson(R"({"sum": ["add", 0, 0], "out": ["head", 0, 0]})"));
  EXPECT_EQ(config["layers"][2]["inbound_nodes"], Config::FromJson(R"([
      {"args": [{"class_name": "__keras_tensor__", "config": {"shape": [null, 4], "dtype": "float32",
                 "keras_history": ["a", 0, 0]}}], "kwargs": {}},
      {"args": [{"class_name": "__keras_tensor__", "config": {"shape": [null, 4], "dtype": "float32",
                 "keras_history": ["pre", 0, 0]}}], "kwargs": {}}])"));
  EXPECT_EQ(config["layers"][7]["module"], "keras.src.ops.numpy");
}

TEST(Network, TakesInputsInOrderOrByName) {
  const Tensor a = Input({1}, {.name = "minuend"});
  const Tensor b = Input({1}, {.name = "a_subtrahend"});
  Network network({a, b}, a - b, {.name = "difference"});
  const Array five = Floats({1, 1}, {5});
  const Array two = Integers({1}, {2});
  EXPECT_TRUE(Near(network({five, two}), Floats({1, 1}, {3})));
  EXPECT_TRUE(Near(network({{"minuend", five}, {"a_subtrahend", two}}), Floats({1, 1}, {3})));
  EXPECT_REFUSED(network(five), R"(expects 2 inputs ("minuend", "a_subtrahend"), but got 1)");
  EXPECT_REFUSED(network({{"minuend", five}, {"b", two}}), R"(but got "b", "minuend")");
  EXPECT_REFUSED(network({five, Array::Zeros({1, 2})}),
                 "expects shape (None, 1) for its input \"a_subtrahend\", but got (1, 2)");
}

TEST(Network, NestsAndIsCutFromInnerTensors) {
  const Tensor x = Input({1});
  const Tensor doubled = L::Dense(1, {.weights = {Floats({1, 1}, {2}), Floats({1}, {0})}})(x);
  const Tensor raised = L::Dense(1, {.weights = {Floats({1, 1}, {1}), Floats({1}, {5})}})(doubled);
  Network whole(x, raised);
  Network front(whole.input(), whole.GetLayer(1)->output());
  Network back(doubled, raised);
  const Tensor y = Input({1});
  Network twice(y, whole(back(front(y))));
  const Array one = Floats({1, 1}, {1});
  EXPECT_EQ(back(one).At(0), 6);
  EXPECT_EQ(twice(one).At(0), 19);
  EXPECT_EQ(twice.weights().size(), 4);

  const Ref<Network> clone = twice.Clone();
  ASSERT_EQ(clone->weights().size(), 4);
  clone->SetWeights(twice.GetWeights());
  whole.weights()[0].Assign(0);
  EXPECT_EQ(clone(one).At(0), 19);
  EXPECT_EQ(twice(one).At(0), 5);
}

TEST(Network, ReportsANestedLocalThatHasEnded) {
  const Tensor x = Input({1});
  Ref<Network> outer;
  {
    Network inner(x, -x, {.name = "inner"});
    outer = Make<Network>(x, inner(x));
  }
  EXPECT_REFUSED(outer(Array::Zeros({1, 1})), "\"inner\" went out of scope");
}

struct Stack : Network {
  Tensor Call(const Tensor& input) override {
    Tensor x = hidden(input);
    for (const Ref<Layer>& block : blocks) x = block(x);
    return out(x);
  }

  Ref<Layer> hidden = Track("hidden", L::Dense(3));
  std::vector<Ref<Layer>> blocks =
      Track("blocks", std::vector{L::Dense(3), L::BatchNormalization(), L::Dense(3)});
  Ref<Layer> out = Track("out", L::Dense(1));
};

TEST(Network, CanBeSubclassed) {
  ResetDefaultNames();
  Stack stack;
  EXPECT_REFUSED(stack.Summary(), "\"stack\" (Stack) is not built yet");
  stack.BuildFor({kNone, 2});
  EXPECT_EQ(Names(stack.layers()), "dense dense_1 batch_normalization dense_2 dense_3");
  EXPECT_EQ(stack.weights()[4].path(), "stack/batch_normalization/gamma");
  EXPECT_EQ(stack.CountParams(), 49);
  std::string groups;
  for (const auto& [path, array] : graph::ExportWeights(stack)) {
    if (path.ends_with("/vars/0")) groups += path.substr(0, path.size() - 7) + ' ';
  }
  EXPECT_EQ(groups,
            "blocks/batch_normalization blocks/dense blocks/dense_1 hidden layers/dense_3 ");
  EXPECT_NE(
      SummaryOf(stack).find("dense_3 (Dense)                           (None, 1)           4"),
      std::string::npos)
      << SummaryOf(stack);
  EXPECT_REFUSED(stack.ToJson(), "(Stack) is a subclass that has no config");
  EXPECT_REFUSED(stack.inputs(), "is not a graph");
}

TEST(Network, RefusesGraphsThatMakeNoSense) {
  const Tensor a = Input({1}, {.batch_size = 2, .name = "a"});
  const Tensor b = Input({1}, {.batch_size = 3, .name = "b"});
  const Tensor from_b = L::Dense(1, {.name = "twin"})(b);
  EXPECT_REFUSED(Network({a, a}, a), "\"a\" is repeated");
  EXPECT_REFUSED(Network(a, from_b),
                 "disconnected: the outputs depend on \"b\", which feeds \"twin\"");
  EXPECT_REFUSED(Network(-a, from_b), "disconnected");
  EXPECT_REFUSED(Network(b, L::Dense(1, {.name = "twin"})(from_b)),
                 "\"twin\" is used by more than one");
  EXPECT_REFUSED(Network({a, b}, from_b), "\"a\" and \"b\" have conflicting batch sizes, 2 and 3");
  EXPECT_REFUSED(Network(a, Ones({1})), "outputs must be symbolic");
  Tensor leaked;
  Jit([&](const Tensor& x) { leaked = x; })(Array::Zeros({2, 1}));
  EXPECT_REFUSED(L::Add({.name = "sum"})({a, leaked}),
                 "\"sum\" (Add) cannot be called on (2, 1), (2, 1). A tensor of shape (2, 1) comes "
                 "from another trace");
}

TEST(Summary, ShowsConnectionsOfAGraph) {
  EXPECT_EQ(SummaryOf(*Branches()), R"(
Model: "branches"
----------------------------------------------------------------------------
 Layer (type)               Output Shape  Param #  Connected to
----------------------------------------------------------------------------
 a (InputLayer)             (None, 4)           0  -
 b (InputLayer)             (None, 4)           0  -
 shared (Dense)             (None, 4)          20  a[0][0], pre[0][0]
 pre (Dense)                (None, 4)          20  b[0][0]
 norm (BatchNormalization)  (None, 4)          16  shared[0][0]
 join (Concatenate)         (None, 8)           0  norm[0][0], shared[1][0]
 head (Dense)               (None, 2)          18  join[0][0]
 add (Add)                  (None, 4)           0  norm[0][0], shared[1][0]
----------------------------------------------------------------------------
Total params: 74 (296.00 B)
Trainable params: 66 (264.00 B)
Non-trainable params: 8 (32.00 B)
)");
}

TEST(Summary, ExpandsNestedModelsWithinTheGivenColumns) {
  const Tensor x = Input({100}, {.name = "x"});
  Network inner(x, L::Dense(20, {.trainable = false, .name = "wide_and_frozen"})(x),
                {.name = "inner"});
  const Tensor y = Input({100}, {.name = "y"});
  const Network outer(y, inner(y), {.name = "outer"});
  const SummaryOptions options = {.line_length = 60,
                                  .positions = {0.4, 0.65, 0.8, 1},
                                  .expand_nested = true,
                                  .show_trainable = true};
  EXPECT_EQ(SummaryOf(outer, options), R"(
Model: "outer"
------------------------------------------------------------
 Layer (type)            Output Shape   Param #  Trainable
------------------------------------------------------------
 y (InputLayer)          (None, 100)          0  -
 inner (Functional)      (None, 20)       2,020  Y
   | x (InputLayer)      (None, 100)          0  -
   | wide_and_frozen     (None, 20)       2,020  N
 (Dense)
------------------------------------------------------------
Total params: 2,020 (7.89 KB)
Trainable params: 0 (0.00 B)
Non-trainable params: 2,020 (7.89 KB)
)");
  EXPECT_REFUSED(outer.Summary({.line_length = 10}), "too narrow");
}

TEST(Network, FreesEverythingWhenItIsDropped) {
  struct Witness : Layer {
    Tensor Call(const Tensor& x) override {
      AddLoss(Sum(x));
      return x;
    }
    std::shared_ptr<int> token = std::make_shared<int>();
  };
  std::weak_ptr<int> token;
  const Tensor x = Input({1});
  {
    const Ref<Witness> witness = Make<Witness>();
    token = witness->token;
    const Ref<Network> inner = Make<Network>(x, witness(witness(x)));
    inner->AddLoss(Mean(inner->outputs()[0]));
    const Ref<Network> outer = Make<Network>(x, inner(x));
    outer(Array::Zeros({1, 1}));
    EXPECT_EQ(inner->losses().size(), 6);
  }
  EXPECT_TRUE(token.expired());
}

TEST(Network, BuildsSavesLoadsRunsAndDropsAChainOfTenThousandLayers) {
  constexpr int kLength = 10'000;
  const std::string path = testing::TempDir() + "chain.keras";
  {
    const Tensor input = Input({1});
    Tensor x = input;
    for (int i = 0; i < kLength; ++i) {
      x = L::Dense(1, {.kernel_initializer = "ones", .bias_initializer = "ones"})(x);
    }
    Network(input, x).Save(path);
  }
  const formats::KerasFile file = formats::ReadKerasFile(path);
  const Ref<Network> chain = DeserializeLayer(file.config).As<Network>();
  graph::ImportWeights(*chain, *file.weights);
  EXPECT_EQ(chain->CountParams(), 2 * kLength);
  EXPECT_TRUE(Near(chain(Floats({1, 1}, {0.5})), Floats({1, 1}, {kLength + 0.5})));
}

}  // namespace
}  // namespace kerf::test
