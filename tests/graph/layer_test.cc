// Module, Layer and Node.
#include <algorithm>
#include <map>
#include <stdexcept>

#include "graph/trainable_state.h"
#include "ir/text.h"
#include "kerf/graph/dynamic.h"
#include "kerf/graph/network.h"
#include "kerf/layers/layers.h"
#include "kerf/tensor/gradient.h"
#include "kerf/tensor/jit.h"
#include "kerf/tensor/ops.h"
#include "tensor/compiled.h"
#include "tests/graph/expectations.h"

namespace kerf::test {
namespace {

namespace L = layers;
using X = const Tensor&;

struct Tree : Module {
  explicit Tree(std::string name) : Module(std::move(name)) {
    Track("children", &children);
    Track("named", &named);
  }
  Variable NewVariable(const std::string& name, bool trainable) {
    return WithNameScope([&] { return Variable(name, Shape{1}, {.trainable = trainable}); });
  }

  Variable z = Track("z", NewVariable("z", true));
  Variable a = Track("a", NewVariable("a", false));
  std::vector<Ref<Module>> children;
  std::map<std::string, std::vector<Variable>> named;
};

std::string Routes(const std::vector<Member>& members) {
  std::string text;
  for (const Member& member : members) {
    for (const std::string& step : member.path) text += step + '.';
    text.back() = ' ';
  }
  return text;
}

bool IsVariable(const Member& member) { return static_cast<bool>(member.variable); }

// The orders are tf.Module's.
TEST(Module, ListsItsOwnMembersByNameAndThenItsChildrens) {
  Tree root("root");
  root.children = {Make<Tree>("left"), Make<Tree>("right")};
  root.named["key"] = {root.NewVariable("nested", true)};
  EXPECT_EQ(Paths(root.variables()), "root/a root/nested root/z left/a left/z right/a right/z");
  EXPECT_EQ(Paths(root.trainable_variables()), "root/nested root/z left/z right/z");
  EXPECT_EQ(root.submodules(), root.children);
  EXPECT_EQ(Routes(root.Flatten({.recursive = false})), "a children.0 children.1 named.key.0 z ");
  const auto z_first = [](const std::string& name) { return name == "z" ? "" : name; };
  EXPECT_EQ(Routes(root.Flatten({.recursive = false, .predicate = IsVariable, .key = z_first})),
            "z a named.key.0 ");
}

TEST(Module, ReportsASharedMemberOnceOrUnderEachPathAndSurvivesCycles) {
  Tree root("root");
  Tree shared("shared");
  root.children = {shared, shared};
  shared.children = {root};
  EXPECT_EQ(Routes(root.Flatten({.predicate = IsVariable})), "a z children.0.a children.0.z ");
  EXPECT_EQ(Routes(root.Flatten({.predicate = IsVariable, .with_path = true})),
            "a z children.0.a children.0.z children.1.a children.1.z ");
  EXPECT_EQ(root.submodules().size(), 1);
}

TEST(Module, NameScopesNestAndNameVariablesAndOps) {
  const Tree outer("outer");
  const Ref<Tree> inner = outer.WithNameScope([] { return Make<Tree>("inner"); });
  EXPECT_EQ(inner->name_scope(), "outer/inner");
  EXPECT_EQ(inner->z.path(), "outer/inner/z");
  EXPECT_EQ(inner->z.name(), "z");
  const auto function = [&](const Tensors& x) {
    return inner->WithNameScope([&] { return L::Activation("tanh", {.name = "squash"})(x); });
  };
  const std::string text = ir::Print(*tensor::TraceFunction(function, TensorSpec{{2}}).function);
  EXPECT_NE(text.find("outer/inner/squash"), std::string::npos) << text;
}

class Scale : public Layer {
 public:
  using Layer::Layer;
  int builds = 0;

 private:
  void Build(const Shape& input) override {
    ++builds;
    calls_ = AddWeight("calls", {}, "zeros", {.trainable = false});
    gain_ = AddWeight("gain", {input.back()}, initializers::Constant(2),
                      {.regularizer = regularizers::L1(0.5), .constraint = "non_neg"});
    set_input_spec({.dtype = dtype(), .max_ndim = 3, .axes = {{-1, input.back()}}});
  }
  Tensor Call(X x) override {
    if (training()) AddUpdate(calls_, calls_ + 1);
    return x * gain_;
  }

  Variable calls_, gain_;
};

TEST(Layer, HasKerasDefaultNames) {
  ResetDefaultNames();
  EXPECT_EQ(Names({L::Dense(1), L::Dense(1), L::Conv2DTranspose(1, 1), L::LeakyReLU(), L::PReLU(),
                   Make<Scale>(), L::Dense(1, {.name = "own"})}),
            "dense dense_1 conv2d_transpose leaky_re_lu p_re_lu scale own");
}

TEST(Layer, BuildsOnceAndGivesArraysForArrays) {
  Scale scale({.name = "scale"});
  EXPECT_REFUSED(scale.CountParams(), "not built");
  EXPECT_TRUE(Near(scale(Floats({1, 2}, {1, 2})), Floats({1, 2}, {2, 4})));
  EXPECT_TRUE(Near(scale(Array::Full({2, 2}, 1, DType::kFloat64)), Array::Full({2, 2}, 2)));
  EXPECT_EQ(scale(Input({5, 2})).shape(), Shape({kNone, 5, 2}));
  EXPECT_EQ(scale.builds, 1);
  EXPECT_EQ(scale.CountParams(), 3);
  EXPECT_EQ(Paths(scale.weights()), "scale/gain scale/calls");
  EXPECT_EQ(Paths(scale.non_trainable_weights()), "scale/calls");
  EXPECT_TRUE(Near(scale.weights()[0].constraint()(Tensor(Floats({2}, {-1, 1}))), {0, 1}));
}

TEST(Layer, ChecksItsInputSpec) {
  const Ref<Layer> dense = L::Dense(1, {.name = "dense_2"});
  dense->BuildFor({kNone, 784});
  EXPECT_REFUSED(dense(Input({28, 28})),
                 "Layer \"dense_2\" (Dense) expects 784 features on its last axis, but got shape "
                 "(None, 28, 28). Add Flatten before it.");
  EXPECT_REFUSED(dense({Input({784}), Input({784})}), "expects 1 input, but got 2");
  EXPECT_REFUSED(Make<Scale>()(Input({1, 1, 1})), "expects at most 3 axes");
  EXPECT_REFUSED(Make<Scale>()(Input({1}, {.dtype = DType::kInt32})),
                 "float32 values, but got int32");
  EXPECT_REFUSED(Make<Scale>()(Input({kNone})), "every size must be known");
}

TEST(Layer, TakesTheCommonOptions) {
  const Ref<Layer> dense = L::Dense(1, {.input_shape = Shape{2},
                                        .batch_size = 8,
                                        .dtype = DType::kFloat64,
                                        .weights = {Floats({2, 1}, {1, 10}), Floats({1}, {100})}});
  EXPECT_EQ(dense->batch_input_shape(), Shape({8, 2}));
  EXPECT_TRUE(Near(dense(Floats({1, 2}, {1, 2})), Array({1, 1}, {121.0})));
  EXPECT_EQ(L::Dense(1, {.batch_input_shape = Shape{4, 2}})->batch_input_shape(), Shape({4, 2}));
}

TEST(Layer, SetsAllOfItsWeightsOrNone) {
  const Ref<Layer> dense = L::Dense(1, {.kernel_initializer = "ones"});
  const Array x = Floats({1, 1}, {3});
  EXPECT_TRUE(Near(dense(x), Floats({1, 1}, {3})));
  EXPECT_REFUSED(dense->SetWeights({x, x}), "needs the shape (1,)");
  EXPECT_TRUE(Near(dense->GetWeights()[0], Floats({1, 1}, {1})));
  dense->SetWeights({x, Floats({1}, {1})});
  EXPECT_TRUE(Near(dense(x), Floats({1, 1}, {10})));
}

struct Block : Layer {
  using Layer::Layer;
  Tensor Call(X x) override { return norm(scale(x)); }

  Ref<Layer> scale = Track("scale", Make<Scale>(LayerOptions{.name = "scale"}));
  Ref<Layer> norm = Track("norm", L::BatchNormalization({.momentum = 0.5, .name = "norm"}));
};

TEST(Layer, FreezesAllThatIsInsideIt) {
  Block block({.name = "b"});
  block.BuildFor({kNone, 1});
  EXPECT_EQ(Paths(block.trainable_weights()), "b/scale/gain b/norm/gamma b/norm/beta");
  const graph::TrainableState compiled(block);

  block.set_trainable(false);
  EXPECT_FALSE(block.norm->trainable());
  EXPECT_EQ(block.non_trainable_weights().size(), 6);
  const Array x = Floats({2, 1}, {1, 3});
  const Variable moving_mean = block.norm->weights()[2];
  block(x, {.training = true});
  EXPECT_TRUE(Near(moving_mean, Floats({1}, {0})));

  compiled.With([&] { EXPECT_EQ(block.trainable_weights().size(), 3); });
  EXPECT_TRUE(block.trainable_weights().empty());

  block.set_trainable(true);
  block(x, {.training = true});
  EXPECT_TRUE(Near(moving_mean, Floats({1}, {2})));
  EXPECT_EQ(block.trainable_weights().size(), 3);

  Block frozen({.trainable = false});
  frozen.BuildFor({kNone, 1});
  EXPECT_FALSE(frozen.scale->weights()[0].trainable());
}

TEST(Layer, PassesTrainingDownUnlessACallIsBound) {
  const Ref<Layer> free = Make<Scale>();
  const Ref<Layer> never = Make<Scale>();
  const Ref<Layer> always = Make<Scale>();
  const Tensor x = Input({1});
  Network network(x, always(never(free(x), {.training = false}), {.training = true}));
  network(Array::Zeros({1, 1}));
  network(Array::Zeros({1, 1}), {.training = true});
  EXPECT_EQ(free->GetWeights()[1].At(0), 1);
  EXPECT_EQ(never->GetWeights()[1].At(0), 0);
  EXPECT_EQ(always->GetWeights()[1].At(0), 2);
}

TEST(Layer, RefusesASublayerThatIsNotTracked) {
  struct Forgetful : Layer {
    Tensor Call(X x) override { return dense(x); }
    Ref<Layer> dense = L::Dense(1, {.name = "lost"});
  };
  EXPECT_REFUSED(Make<Forgetful>()(Input({1})), "calls \"lost\", which has weights");
}

struct Mix : Layer {
  Tensors Call(const Tensors& inputs, const Arguments& arguments) override {
    const Tensor sum = inputs["a"] + inputs.at("rest")[0] * arguments.values.Get("gain", 1.0);
    return {{"sum", sum + arguments.tensor("offset")}, {"pair", {inputs["a"], sum}}};
  }
};

TEST(Layer, TakesNestedInputsAndFurtherArguments) {
  Mix mix;
  const Array one = Floats({1, 1}, {1});
  const Arrays inputs = {{"rest", {one, one}}, {"a", Floats({1, 1}, {5})}};
  for (const double gain : {2.0, 3.0}) {
    const Arrays outputs = mix.Apply(inputs, {.arguments = {{"gain", gain}, {"offset", one}}});
    EXPECT_EQ(outputs["sum"].At(0), 6 + gain);
    EXPECT_EQ(outputs.at("pair")[1].At(0), 5 + gain);
  }
  EXPECT_REFUSED(mix(inputs, {.arguments = {{"offset", one}}}), "has 3 outputs. Call its Apply");
  EXPECT_REFUSED(L::Dense(1)(one, {.arguments = {{"gain", 2}}}), "takes no argument \"gain\"");
}

TEST(Layer, PassesMasksThroughLayersThatSupportThem) {
  const Tensor ids = Input({3}, {.dtype = DType::kInt32});
  const Ref<Layer> dense = L::Dense(1, {.weights = {Floats({1, 1}, {2}), Floats({1}, {1})}});
  const Tensor steps =
      dense(L::Embedding(3, 1, {.mask_zero = true, .weights = {Floats({3, 1}, {50, 1, 2})}})(ids));
  EXPECT_EQ(dense->input_mask()[0].shape(), Shape({kNone, 3}));
  EXPECT_FALSE(L::Conv1D(1, 1)(steps).mask());

  Network network(ids, {L::GlobalAveragePooling1D()(steps), dense->output_mask()});
  const Arrays outputs = network.Apply(Integers({1, 3}, {1, 2, 0}));
  EXPECT_TRUE(Near(outputs[0], Floats({1, 1}, {4})));
  EXPECT_TRUE(Near(outputs[1], {1, 1, 0}));
  const Tensor given = Array({1, 2}, {false, true});
  EXPECT_TRUE(Near(L::GlobalAveragePooling1D()(Floats({1, 2, 1}, {1, 9}), {.mask = given}),
                   Floats({1, 1}, {9})));
}

struct Penalized : Layer {
  Tensor Call(X x) override {
    AddLoss(x);
    AddMetric(x, "seen", AddedMetric::kSum);
    return x;
  }
};

TEST(Layer, CollectsLossesAndMetricsOfTheLatestCall) {
  const Tensor x = Input({2});
  const Ref<Layer> scale = Make<Scale>(LayerOptions{.activity_regularizer = regularizers::L2(1)});
  const Tensor y = scale(Make<Penalized>()(x));
  Network network(x, y);
  network.AddLoss(Mean(y));
  network.AddLoss([&] { return 100 * Sum(scale->weights()[0]); });
  network.AddMetric(Max(y, 1), "largest");
  const Array batch = Floats({2, 2}, {1, 2, 3, 4});
  // Penalized's, the activity's over the batch size, the graph's, the function's and the gain's.
  const std::vector<double> want = {10, 60, 5, 400, 2};

  const Arrays traced = Jit([&](X input) {
    network(-input);
    network(input);
    const std::vector<AddedMetric> metrics = network.added_metrics();
    EXPECT_EQ(metrics.at(0).name + " " + metrics.at(1).name, "seen largest");
    EXPECT_EQ(metrics[0].aggregation, AddedMetric::kSum);
    EXPECT_EQ(scale->losses().size(), 2);
    return Tensors{Stack(network.losses()), metrics[1].value};
  })(batch);
  EXPECT_TRUE(Near(traced[0], want));
  EXPECT_TRUE(Near(traced[1], {4, 8}));

  network(batch);
  EXPECT_TRUE(Near(Stack(network.losses()), want));
  EXPECT_REFUSED(scale->AddLoss(Sum(scale->weights()[0])), "pass a function");
}

TEST(Layer, FindsLossesAndUpdatesByWhatTheyDependOn) {
  const Tensor a = Input({1});
  const Tensor b = Input({1});
  const Ref<Layer> block = Make<Block>(LayerOptions{.activity_regularizer = "l1", .name = "b"});
  const Tensors outputs = {block(Exp(a)), block(a + b)};
  EXPECT_EQ(block->losses().size(), 3);
  EXPECT_EQ(block->GetLossesFor(a).size(), 2);
  ASSERT_EQ(block->GetLossesFor(b).size(), 1);
  EXPECT_TRUE(block->GetLossesFor(b)[0].Is(block->losses()[1]));
  EXPECT_TRUE(block->GetLossesFor(outputs[0]).empty());
  EXPECT_TRUE(Near(Stack(block->GetLossesFor({})), Floats({1}, {1})));

  const auto targets = [](const std::vector<Update>& updates) {
    std::vector<Variable> variables;
    variables.reserve(updates.size());
    for (const Update& update : updates) variables.push_back(update.variable);
    return Paths(variables);
  };
  EXPECT_EQ(block->updates().size(), 6);
  EXPECT_EQ(targets(block->GetUpdatesFor(b)), "b/norm/moving_mean b/norm/moving_variance");
  EXPECT_EQ(targets(block->GetUpdatesFor({})), "b/scale/calls b/scale/calls");
  EXPECT_EQ(Network({a, b}, outputs).GetUpdatesFor(a).size(), 4);
}

// Each row's largest element times a weight.
struct Peak : Dynamic<> {
  void Build(const Shape& /*input*/) override { AddWeight("gain", {}, initializers::Constant(3)); }
  TensorSpecs ComputeOutputSpec(const TensorSpecs& inputs) override {
    return TensorSpec{{inputs.leaf().shape[0], 1}};
  }
  static int64_t Position(const Array& x, int64_t row) {
    const float* begin = x.data<float>() + row * x.shape()[1];
    return std::max_element(begin, begin + x.shape()[1]) - x.data<float>();
  }
  Arrays Forward(const Arrays& inputs, const std::vector<Array>& weights) override {
    const Array& x = inputs.leaf();
    Array y = Array::Zeros({x.shape()[0], 1});
    for (int64_t row = 0; row < y.size(); ++row) {
      y.data<float>()[row] = static_cast<float>(x.At(Position(x, row)) * weights[0].At(0));
    }
    return y;
  }
  std::vector<Array> Backward(const Arrays& inputs, const std::vector<Array>& weights,
                              const Arrays& dy) override {
    const Array& x = inputs.leaf();
    std::vector<Array> gradients = {Array::Zeros(x.shape()), Array::Zeros({})};
    for (int64_t row = 0; row < x.shape()[0]; ++row) {
      const int64_t peak = Position(x, row);
      gradients[0].data<float>()[peak] = static_cast<float>(dy[0].At(row) * weights[0].At(0));
      gradients[1].data<float>()[0] += static_cast<float>(dy[0].At(row) * x.At(peak));
    }
    return gradients;
  }
};

TEST(Dynamic, RunsAndDifferentiatesInTheMiddleOfAProgram) {
  const Tensor x = Input({2});
  Network network(x, Make<Peak>()(2 * x) * 10);
  EXPECT_EQ(network.output_shape().leaf(), Shape({kNone, 1}));
  const Array batch = Floats({2, 2}, {1, 2, 4, 3});
  EXPECT_TRUE(Near(network(batch), {120, 240}));
  const std::vector<Array> gradients =
      Jit([&](X input) { return Grad(Sum(network(input)), {input, network.weights()[0]}); })(batch);
  EXPECT_TRUE(Near(gradients[0], {0, 60, 60, 0}));
  EXPECT_TRUE(Near(gradients[1], Floats({}, {120})));
}

TEST(Dynamic, ServesANetworkAndReportsItsFailures) {
  struct Picky : Dynamic<Network> {
    Arrays Forward(const Arrays& inputs, const std::vector<Array>& /*weights*/) override {
      if (inputs[0].At(0) < 0) throw std::domain_error("negative");
      return inputs[0].Clone();
    }
  } picky;
  EXPECT_TRUE(Near(picky(Floats({1, 1}, {4})), Floats({1, 1}, {4})));
  EXPECT_REFUSED(picky(Floats({1, 1}, {-4})), "(Picky) failed. negative");
  EXPECT_REFUSED(Jit(Grad([&](X x) { return Sum(picky(x)); }))(Floats({1, 1}, {4})), "no gradient");
}

TEST(Node, RecordsEachCallOfASharedLayer) {
  const Ref<Layer> shared = L::Dense(4, {.name = "shared"});
  const Ref<Layer> join = L::Concatenate(1, {.name = "join"});
  const Tensor a = Input({3}, {.name = "a"});
  const Tensor b = Input({2, 3}, {.name = "b"});
  EXPECT_REFUSED(shared->output(), "has not been called");
  const Tensor first = shared(a);
  EXPECT_TRUE(shared->output()[0].Is(first));
  const std::vector<Tensor> halves = Split(shared(b), 2, 1);
  const Tensor joined = join({halves[1], shared(b)});

  ASSERT_EQ(shared->inbound_nodes().size(), 3);
  EXPECT_EQ(shared->outbound_nodes().size(), 2);
  const Node& node = *join->inbound_nodes().at(0);
  EXPECT_EQ(node.outbound_layer(), join);
  EXPECT_EQ(node.inbound_layers().at(1), shared);
  EXPECT_EQ(node.node_indices(), std::vector({0, 2}));
  EXPECT_EQ(node.tensor_indices(), std::vector({1, 0}));
  EXPECT_TRUE(node.input_tensors()[0].Is(halves[1]));
  EXPECT_TRUE(node.output_tensors()[0].Is(joined));

  EXPECT_TRUE(shared->input(1)[0].Is(b));
  EXPECT_EQ(shared->input_shape(0)[0], Shape({kNone, 3}));
  EXPECT_EQ(shared->output_shape(1)[0], Shape({kNone, 2, 4}));
  EXPECT_REFUSED(shared->input(), "called 3 times, so its input is ambiguous");
  EXPECT_REFUSED(shared->output_mask(), "ambiguous");
  EXPECT_REFUSED(shared->output_shape(), "different shapes, so its output_shape is ambiguous");
  EXPECT_REFUSED(shared->output(3), "has no call 3");
}

}  // namespace
}  // namespace kerf::test
