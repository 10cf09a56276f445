// What no file can show of recurrent layers: users' cells, kept states, dropout and the loop
// itself.
#include <algorithm>
#include <memory>

#include "ir/text.h"
#include "kerf/graph/network.h"
#include "kerf/graph/registry.h"
#include "kerf/layers/layers.h"
#include "kerf/tensor/control_flow.h"
#include "kerf/tensor/gradient.h"
#include "kerf/tensor/jit.h"
#include "kerf/tensor/ops.h"
#include "tensor/compiled.h"
#include "tests/graph/expectations.h"

namespace kerf::test {
namespace {

namespace L = layers;

TEST(Scan, CarriesStatesVariablesAndGradientsInBothDirections) {
  const Variable steps("steps", Floats({}, {0}));
  const auto products = [&](const Tensor& xs, bool reverse) {
    const auto step = [&](const Tensors& product, const Tensors& x) {
      steps.AssignAdd(1);
      return Scanned{product.leaf() * x.leaf(), product.leaf() * x.leaf()};
    };
    return Scan(step, Ones({}), xs, reverse).output.leaf();
  };
  const std::vector<Array> results = Jit([&](const Tensor& xs) {
    const Tensor forwards = products(xs, false);
    return std::vector{forwards, products(xs, true), Grad(Sum(forwards), xs)};
  })(Floats({3}, {2, 3, 5}));
  EXPECT_TRUE(Near(results[0], {2, 6, 30}));
  EXPECT_TRUE(Near(results[1], {30, 15, 5}));
  EXPECT_TRUE(Near(results[2], {1 + 3 + 15, 2 + 10, 6}));
  EXPECT_TRUE(Near(steps, Floats({}, {6})));

  const auto widen = [](const Tensors&, const Tensors&) { return Scanned{Zeros({2})}; };
  EXPECT_REFUSED(Jit([&](const Tensor& xs) { Scan(widen, Zeros({}), xs); })(Noise({3})),
                 "must keep the type of state 0");
}

// Keeps a decaying total, and gives its negative.
class Leak : public L::Cell {
 public:
  Ints state_size() const override { return 1; }
  std::shared_ptr<int> token = std::make_shared<int>();

 private:
  void Build(const Shape& /*input*/) override {
    decay_ = AddWeight("decay", {}, initializers::Constant(0.5));
  }
  Stepped Step(const Tensor& x, const States& states) override {
    const Tensor total = states[0] * decay_ + x;
    AddLoss(Sum(x));
    return {-total, {total}};
  }

  Variable decay_;
};

TEST(RNN, RunsMasksTrainsAndSavesACellOfOnesOwn) {
  RegisterLayer<Leak>("Leak");
  const Tensor input = Input({kNone, 1});
  const Ref<Layer> rnn = L::RNN(Make<Leak>(), {.return_sequences = true, .return_state = true});
  const Ref<Network> network = Network(input, rnn->Apply(L::Masking()(input))).Clone();
  const Array x = Floats({1, 4, 1}, {0, 4, 0, 1});
  const Arrays outputs = network->Apply(x);
  EXPECT_TRUE(Near(outputs[0], {0, -4, -4, -3}));
  EXPECT_TRUE(Near(outputs[1], Floats({1, 1}, {3})));
  EXPECT_TRUE(Near(Stack(network->losses()), Floats({1}, {5})));
  const auto gradient = Jit([&](const Tensor& steps) {
    return Grad(Sum(network->Apply(steps)[1]), network->weights()[0]);
  });
  EXPECT_TRUE(Near(gradient(x), Floats({}, {4})));

  const Ref<Layer> stacked = L::RNN(L::StackedRNNCells({Make<Leak>(), Make<Leak>()}));
  EXPECT_TRUE(Near(stacked(Floats({1, 2, 1}, {4, 1})), Floats({1, 1}, {5})));
}

TEST(RNN, FreesItsCellWhenItIsDropped) {
  std::weak_ptr<int> token;
  {
    const Ref<Leak> cell = Make<Leak>();
    token = cell->token;
    const Tensor x = Input({2, 3, 1});
    Network(x, L::TimeDistributed(L::RNN(L::StackedRNNCells({cell})))(x))(Noise({1, 2, 3, 1}));
  }
  EXPECT_TRUE(token.expired());
}

// Sums its steps.
Ref<Layer> Adder(L::SimpleRNNOptions options) {
  options.activation = "linear";
  options.kernel_initializer = options.recurrent_initializer = "ones";
  return L::SimpleRNN(1, options);
}

TEST(RNN, KeepsItsStatesBetweenBatchesUntilTheyAreReset) {
  const Tensor x = Input({2, 1}, {.batch_size = 1});
  Network network(x, Adder({.stateful = true})(x));
  const Array batch = Floats({1, 2, 1}, {1, 2});
  EXPECT_EQ(network(batch).At(0), 3);
  EXPECT_EQ(network(batch).At(0), 6);
  L::KeptStates(network).at(0).Assign(100);
  EXPECT_EQ(network(batch).At(0), 103);
  L::ResetStates(network);
  EXPECT_EQ(network(batch).At(0), 3);
  EXPECT_EQ(network.weights().size(), 3);
  EXPECT_REFUSED(network(Noise({2, 2, 1})), "every batch must have 1 sequences");
  EXPECT_REFUSED(Adder({.stateful = true})(Input({2, 1})), "needs a fixed batch size");
}

// As Keras 3.15 does under TensorFlow.
TEST(RNN, SkipsStepsBesideAnInitialStateOnlyIfItIsGivenTheMask) {
  const Tensor x = Floats({1, 3, 1}, {1, 2, 4});
  const Tensor mask = Array({1, 3}, {false, true, false});
  const Arguments start = {{"initial_state", Floats({1, 1}, {10})}};
  const Ref<Layer> rnn = Adder({.return_sequences = true});
  EXPECT_TRUE(Near(rnn(x, {.mask = mask, .arguments = start}), {0, 12, 12}));
  const auto carried =
      Jit([&](const Tensor& steps) { return rnn(steps.WithMask(mask), {.arguments = start}); });
  EXPECT_TRUE(Near(carried(x.ToArray()), {11, 13, 17}));
}

TEST(RNN, DrawsOneDropoutMaskForEachSequence) {
  const Array ones = Array::Full({400, 3, 1}, 1);
  const auto share = [](const Tensor& y, double value) {
    return Mean(Equal(y, value)).ToArray().At(0);
  };
  const Ref<Layer> inputs = Adder({.dropout = 0.75, .seed = 1});
  EXPECT_EQ(share(inputs(ones), 3), 1);
  const Tensor dropped = inputs(ones, {.training = true});
  EXPECT_NEAR(share(dropped, 0), 0.75, 0.08);
  EXPECT_NEAR(share(dropped, 0) + share(dropped, 3 * 4), 1, 1e-6);

  const Tensor forgetful = Adder({.recurrent_dropout = 0.5, .seed = 1})(ones, {.training = true});
  EXPECT_NEAR(share(forgetful, 1), 0.5, 0.08);
  EXPECT_NEAR(share(forgetful, 1) + share(forgetful, 1 + 2 + 4), 1, 1e-6);
}

// Each gate then has its own mask, and so its own product.
TEST(RNN, TrainsAsItInfersWhenItDropsNextToNothing) {
  constexpr double kRate = 1e-9;
  const std::pair<Ref<Layer>, Shape> kCases[] = {
      {L::LSTM(3, {.dropout = kRate, .recurrent_dropout = kRate}), {2, 4, 2}},
      {L::GRU(3, {.dropout = kRate, .recurrent_dropout = kRate}), {2, 4, 2}},
      {L::GRU(3, {.recurrent_dropout = kRate, .reset_after = false}), {2, 4, 2}},
      {L::ConvLSTM1D(
           3, 2, {.data_format = "channels_first", .dropout = kRate, .recurrent_dropout = kRate}),
       {2, 3, 2, 4}}};
  for (const auto& [layer, shape] : kCases) {
    EXPECT_TRUE(Near(layer(Noise(shape), {.training = true}), layer(Noise(shape))))
        << layer->name();
  }
}

TEST(RNN, IsOneLoopAfterOneProductWhateverTheLength) {
  const Ref<Layer> lstm = L::LSTM(7);
  const auto program = [&](int64_t length) {
    const auto traced = tensor::TraceFunction([&](const Tensors& x) { return lstm(x); },
                                              TensorSpec{{2, length, 3}});
    return ir::Print(*traced.function);
  };
  const std::string text = program(5000);
  EXPECT_EQ(std::ranges::count(text, '\n'), std::ranges::count(program(50), '\n'));
  EXPECT_LT(text.find("dot"), text.find("scan")) << text;
}

TEST(RNN, StartsAnLstmsForgetGateOpen) {
  const Ref<Layer> lstm = L::LSTM(2, {.name = "lstm"});
  lstm->BuildFor({kNone, kNone, 1});
  EXPECT_EQ(Paths(lstm->weights()),
            "lstm/lstm_cell/kernel lstm/lstm_cell/recurrent_kernel lstm/lstm_cell/bias");
  EXPECT_TRUE(Near(lstm->weights()[2], {0, 0, 1, 1, 0, 0, 0, 0}));
}

TEST(RNN, RefusesWhatDoesNotFit) {
  const Tensor x = Input({3, 2});
  EXPECT_REFUSED(L::LSTM(2)(x, {.arguments = {{"initial_state", Input({2})}}}),
                 "It has 2 states, but initial_state has 1");
  EXPECT_REFUSED(L::GRU(2)(x, {.arguments = {{"initial_state", Input({5})}}}),
                 "has shape (None, 2), but that of initial_state has (None, 5)");
  EXPECT_REFUSED(L::GRU(2)(Input({2})), "expects 3 axes");
  EXPECT_REFUSED(L::Bidirectional(L::Dense(1)), "must wrap a recurrent layer");
  EXPECT_REFUSED(L::Bidirectional(L::GRU(1), {.backward_layer = L::GRU(1)}), "go_backwards");
  EXPECT_REFUSED(L::Bidirectional(L::GRU(1), {.merge_mode = "max"}), "merge_mode must be one of");
  EXPECT_REFUSED(L::RNN({}), "must derive from kerf::layers::Cell");
}

}  // namespace
}  // namespace kerf::test
