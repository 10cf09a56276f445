// Layers under the transforms and inside control flow.
#include "kerf/tensor/transforms.h"

#include "kerf/graph/dynamic.h"
#include "kerf/graph/network.h"
#include "kerf/layers/layers.h"
#include "kerf/tensor/control_flow.h"
#include "kerf/tensor/gradient.h"
#include "kerf/tensor/jit.h"
#include "kerf/tensor/linalg.h"
#include "kerf/tensor/ops.h"
#include "kerf/tensor/random.h"
#include "tests/graph/expectations.h"

namespace kerf::test {
namespace {

using X = const Tensor&;

void ExpectPerSampleGradients(Network& network, const Tensor& xs) {
  const auto gradients =
      Jit([&](X x) { return Grad(Sum(Square(network(x[{kNewAxis}]))), network.weights()); });
  const std::vector<Tensor> mapped = Jit(Vmap(gradients))(xs);
  for (int64_t sample = 0; sample < xs.shape(0); ++sample) {
    for (size_t i = 0; const Tensor& want : gradients(xs[sample]))
      EXPECT_TRUE(Near(mapped[i++][sample], want.ToArray())) << sample;
  }
}

TEST(VmapOfLayers, GivesPerSampleGradientsOfAConvolutionalNet) {
  SetRandomSeed(1);
  const Tensor image = Input({8, 8, 2});
  Tensor y = layers::Conv2D(4, 3, {.strides = 2, .padding = "same", .activation = "relu"})(image);
  y = layers::Conv2D(
      6, 2, {.dilation_rate = 2, .groups = 2})(layers::DepthwiseConv2D(2, {.padding = "same"})(y));
  Network network(image, layers::Dense(2)(layers::Flatten()(layers::MaxPooling2D(2)(y))));
  ExpectPerSampleGradients(network, Noise({3, 8, 8, 2}));
}

TEST(VmapOfLayers, GivesPerSampleGradientsOfAMaskedLstm) {
  SetRandomSeed(1);
  const Tensor ids = Input({3}, {.dtype = DType::kInt32});
  Network network(ids, layers::LSTM(3)(layers::Embedding(5, 2, {.mask_zero = true})(ids)));
  ExpectPerSampleGradients(network, Integers({2, 3}, {1, 4, 0, 2, 2, 3}));
}

// Adds the sum of its input as a loss: for each row, or if that sum is positive.
class Penalizing : public Layer {
 public:
  bool by_rows = false;

 private:
  Tensor Call(X x) override {
    const auto penalize = [&](X part) {
      AddLoss(part);
      return part;
    };
    return by_rows ? Vmap(penalize)(x)
                   : Cond(Sum(x) > 0, [&] { return penalize(x); }, [&] { return x; });
  }
};

TEST(Losses, ComeOutOfBranchesAndMaps) {
  for (const bool by_rows : {false, true}) {
    const Ref<Penalizing> layer = Make<Penalizing>();
    layer->by_rows = by_rows;
    EXPECT_EQ(layer(Input({2})).shape(), Shape({kNone, 2}));
    layer(Floats({2, 2}, {1, 2, 3, 4}));
    EXPECT_TRUE(Near(Stack(layer->losses()), {10}));
    layer(Floats({2, 2}, {1, 2, 3, -7}));
    EXPECT_TRUE(Near(Stack(layer->losses()), {by_rows ? -1.0 : 0}));
  }
}

TEST(Losses, StayInSightInsideABranch) {
  const Ref<Penalizing> layer = Make<Penalizing>();
  const auto total = Jit([&](X x) {
    layer(x);
    return Cond(true, [&] { return Sum(Stack(layer->losses())); }, [] { return Zeros({}); });
  });
  EXPECT_TRUE(Near(total(Floats({1, 2}, {1, 2})), {3}));
}

TEST(Masks, ComeOutOfBranchesAndMaps) {
  const auto embedding = layers::Embedding(5, 2, {.mask_zero = true});
  const auto embed = [&](X ids) {
    return Cond(true, [&] { return embedding(ids); }, [&] { return embedding(ids); });
  };
  EXPECT_TRUE(
      Near(Jit([&](X ids) { return Vmap(embed)(ids).mask(); })(Integers({2, 2}, {1, 0, 0, 3})),
           {1, 0, 0, 1}));
}

// Repeats its input, and counts its runs.
class Twice : public Dynamic<Layer> {
 public:
  int runs = 0;

 private:
  TensorSpecs ComputeOutputSpec(const TensorSpecs& /*inputs*/) override { return TensorSpec{{2}}; }
  Arrays Forward(const Arrays& x, const std::vector<Array>& /*weights*/) override {
    ++runs;
    return Array::Full({2}, x.leaf().At(0));
  }
  std::vector<Array> Backward(const Arrays& /*x*/, const std::vector<Array>& /*weights*/,
                              const Arrays& dy) override {
    return {Array::Full({1}, dy.leaf().At(0) + dy.leaf().At(1))};
  }
};

TEST(JacobianOfLayers, RunsADynamicLayerForwardsOnce) {
  const Ref<Twice> twice = Make<Twice>();
  EXPECT_TRUE(Near(Jit(Jacobian([&](X x) { return Square(twice(x)); }))(Floats({1}, {3})), {6, 6}));
  EXPECT_EQ(twice->runs, 1);
}

TEST(LinalgInAGraph, IsSavedAsKerassOps) {
  const auto formula = [](X a) {
    const Tensor l = Cholesky(Matmul(a, SwapAxes(a, 1, 2)) + Eye(3));
    return SolveTriangular(l, Solve(Inv(l), Qr(a).second), true) * Reshape(Det(l), {-1, 1, 1});
  };
  const Tensor input = Input({3, 3});
  const Ref<Network> reloaded = Network(input, formula(input)).Clone();
  EXPECT_TRUE(Near(reloaded(Noise({2, 3, 3})), formula(Noise({2, 3, 3})).ToArray()));
}

}  // namespace
}  // namespace kerf::test
