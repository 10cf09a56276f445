// What the conformance cases cannot show: the C++ constructors, randomness, and bad options.
#include "kerf/layers/layers.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>
#include <map>
#include <set>
#include <sstream>

#include "ir/type.h"
#include "kerf/graph/network.h"
#include "kerf/graph/registry.h"
#include "kerf/tensor/ops.h"
#include "kerf/tensor/random.h"
#include "tensor/free_sizes.h"
#include "tests/graph/expectations.h"

namespace kerf::test {
namespace {

namespace L = layers;

double Number(const Tensor& scalar) { return scalar.ToArray().At(0); }

struct LayerCase {
  Ref<Layer> layer;
  Shape input, output;
  int64_t params = 0;
};

// The shapes and counts are Keras's.
std::vector<LayerCase> LayerCases() {
  const std::string first = "channels_first";
  // clang-format off
  return {
    {L::Dense(3, {.use_bias = false}), {5, 2}, {5, 3}, 6},
    {L::EinsumDense("abc,cde->abde", {kNone, 2, 4}, {.bias_axes = "d"}), {5, 3}, {5, 2, 4}, 26},
    {L::TernaryDense(3, {.threshold = 0.1}), {5, 2}, {5, 3}, 9},
    {L::Embedding(7, 2), {3}, {3, 2}, 14},
    {L::Rescaling(Floats({2}, {2, 3}), -1), {2}, {2}},
    {L::Masking(), {3, 2}, {3, 2}},
    {L::Conv1D(4, 2, {.padding = "causal", .dilation_rate = 2, .groups = 2}), {5, 2}, {5, 4}, 12},
    {L::Conv2D(2, {3, 1}, {.strides = 2, .padding = "same", .data_format = first}), {3, 5, 4}, {2, 3, 2}, 20},
    {L::Conv3D(1, 2), {3, 3, 3, 1}, {2, 2, 2, 1}, 9},
    {L::Conv2DTranspose(2, 3, {.strides = 2, .padding = "same", .output_padding = {0, 1}}), {3, 3, 1}, {5, 6, 2}, 20},
    {L::DepthwiseConv2D(2, {.depth_multiplier = 3}), {3, 3, 2}, {2, 2, 6}, 30},
    {L::SeparableConv1D(4, 3), {5, 2}, {3, 4}, 18},
    {L::MaxPooling2D(), {5, 4, 1}, {2, 2, 1}},
    {L::AveragePooling1D(3, {.strides = 1, .padding = "same"}), {4, 2}, {4, 2}},
    {L::GlobalMaxPooling3D({.data_format = first, .keepdims = true}), {3, 2, 2, 2}, {3, 1, 1, 1}},
    {L::Flatten({.data_format = first}), {2, 3, 2}, {12}},
    {L::Reshape({-1, 2}), {6}, {3, 2}},
    {L::Permute({2, 1}), {2, 3}, {3, 2}},
    {L::RepeatVector(3), {2}, {3, 2}},
    {L::ZeroPadding1D({1, 2}), {2, 1}, {5, 1}},
    {L::ZeroPadding2D({1, 2}), {2, 2, 1}, {4, 6, 1}},
    {L::Cropping2D({{1, 0}, {1, 2}}), {3, 4, 1}, {2, 1, 1}},
    {L::UpSampling1D(3), {2, 1}, {6, 1}},
    {L::UpSampling2D({2, 3}, {.interpolation = "bilinear"}), {2, 2, 1}, {4, 6, 1}},
    {L::ReLU({.max_value = 0.5, .negative_slope = 0.1}), {4}, {4}},
    {L::ELU(2), {4}, {4}},
    {L::PReLU({.alpha_initializer = "uniform", .shared_axes = 1}), {3, 2}, {3, 2}, 2},
    {L::Softmax({1, 2}), {3, 2}, {3, 2}},
    {L::SpatialDropout2D(0.5), {2, 2, 3}, {2, 2, 3}},
    {L::BatchNormalization({.axis = 1, .center = false}), {3, 2}, {3, 2}, 9},
    {L::LayerNormalization({.axis = {1, 2}}), {3, 2}, {3, 2}, 12},
    {L::GroupNormalization({.groups = 2}), {3, 4}, {3, 4}, 8},
    {L::RMSNormalization(), {4}, {4}, 4},
    {L::Normalization({.mean = Floats({2}, {1, 2}), .variance = Floats({2}, {4, 9})}), {2}, {2}},
    {L::BatchNormalization({.renorm = true, .renorm_clipping = {{"rmax", 2}}}), {2}, {2}, 14},
    {L::SpectralNormalization(L::Dense(3)), {2}, {3}, 12},
    {L::Dense(3, {.activation = ActivationFunction(SerializeLayer(*L::PReLU({.alpha_initializer = "uniform"})))}), {2}, {3}, 12},
    {L::ReversibleEmbedding(7, 2, {.tie_weights = false}), {3}, {3, 2}, 28},
    {L::AdaptiveMaxPooling2D({2, 3}), {5, 4, 1}, {2, 3, 1}},
    {L::AdaptiveAveragePooling1D(2, {.data_format = first}), {3, 5}, {3, 2}},
    {L::SimpleRNN(3, {.use_bias = false}), {4, 2}, {3}, 15},
    {L::GRU(3, {.return_sequences = true, .reset_after = false}), {4, 2}, {4, 3}, 54},
    {L::Bidirectional(L::LSTM(3)), {4, 2}, {6}, 144},
    {L::RNN(L::StackedRNNCells({L::GRUCell(2), L::LSTMCell(1), L::SimpleRNNCell(3)})), {4, 2}, {3}, 67},
    {L::ConvLSTM2D(2, 2, {.strides = 2}), {2, 4, 5, 1}, {2, 2, 2}, 104},
    {L::TimeDistributed(L::Conv1D(2, 2)), {3, 4, 1}, {3, 3, 2}, 6},
    {L::Pipeline({L::Resizing(4, 6, {.antialias = true}), L::CenterCrop(2, 3)}), {5, 5, 1}, {2, 3, 1}},
    {L::RandomRotation(0.1, {.fill_mode = "wrap"}), {3, 3, 1}, {3, 3, 1}},
    {L::CategoryEncoding(4, "count"), {3}, {4}},
    {L::Discretization({.bin_boundaries = {-0.5, 0.5}, .output_mode = "one_hot"}), {2}, {2, 3}},
  };
  // clang-format on
}

TEST(Layers, HaveKerasShapesAndComeBackFromTheirConfigs) {
  for (const LayerCase& test : LayerCases()) {
    SCOPED_TRACE(test.layer->name());
    const Tensor input = Input(test.input);
    Network network(input, test.layer(input));
    const Shape output = network.output_shape().leaf();
    EXPECT_EQ(Shape(output.begin() + 1, output.end()), test.output);
    EXPECT_EQ(network.CountParams(), test.params);

    const Ref<Network> clone = network.Clone();
    EXPECT_EQ(clone->GetConfig(), network.GetConfig());
    clone->SetWeights(network.GetWeights());
    clone->set_runtime_options({.backend = Backend::kReference});
    Shape batch = input.shape();
    batch[0] = 2;
    EXPECT_TRUE(Near(network(Noise(batch)), clone(Noise(batch))));
  }
}

TEST(Layers, LeaveTheBatchFree) {
  for (const LayerCase& test : LayerCases()) {
    for (const bool training : {false, true}) {
      const auto call = [&](const Tensors& x) {
        return test.layer->Apply(x, {.training = training});
      };
      const tensor::FreeTrace trace = tensor::TraceWithFreeSizes(
          call, TensorSpec{ir::Join({2}, test.input)},
          tensor::DeclaredSizes(TensorSpec{ir::Join({UpTo(64)}, test.input)}));
      EXPECT_TRUE(trace.fixed.empty()) << test.layer->name() << (training ? " in training" : "");
    }
  }
}

// The cases, some that keep more state, and each class that needs no options.
std::vector<Ref<Layer>> UnbuiltLayers() {
  std::vector<Ref<Layer>> all = {L::MultiHeadAttention(2, 2),
                                 L::GroupQueryAttention(2, 2, 1),
                                 L::Attention({.use_scale = true}),
                                 L::Dot(1),
                                 L::LSTMCell(2),
                                 L::StackedRNNCells({L::GRUCell(2)}),
                                 L::LSTM(2, {.stateful = true})};
  for (const LayerCase& test : LayerCases()) all.push_back(test.layer);
  for (const std::string& name : RegisteredLayers()) {
    try {
      all.push_back(DeserializeLayer({{"class_name", name}, {"config", {{"name", "plain"}}}}));
    } catch (const Error&) {
      continue;
    }
  }
  return all;
}

// Build sees shapes before Call can refuse them. The sanitizers catch its reading past their end.
TEST(Layers, TakeAnyNumberOfAxesOrRefuseItByName) {
  for (const size_t rank : {0, 1, 2, 3, 6}) {
    const TensorSpec one = {Shape(rank, 2)};
    for (const TensorSpecs& inputs : {TensorSpecs(one), TensorSpecs(std::vector{one, one})}) {
      for (const Ref<Layer>& layer : UnbuiltLayers()) {
        SCOPED_TRACE(layer->class_name() + " on " + ShapeToString(one.shape));
        try {
          layer->BuildFor(inputs);
          EXPECT_TRUE(layer->built());
        } catch (const Error& error) {
          const std::string message = error.what();
          const auto is_named = [&](const auto& module) {
            return message.starts_with("Layer \"" + module->name() + "\"");
          };
          EXPECT_TRUE(is_named(layer) || std::ranges::any_of(layer->submodules(), is_named))
              << message;
        }
      }
    }
  }
}

TEST(Attention, HasKerasShapesAndWeights) {
  const Tensor query = Input({3, 4});
  const Tensor value = Input({5, 4});
  const Ref<Layer> grouped = L::GroupQueryAttention(2, 4, 2, {.use_gate = true, .name = "g"});
  const Ref<Layer> additive = L::AdditiveAttention({.name = "a"});
  const Ref<Layer> luong = L::Attention({.use_scale = true, .score_mode = "concat", .name = "l"});
  Network network({query, value}, {grouped(query, {.arguments = {{"value", value}}}),
                                   additive({query, value}), luong({query, value})});
  for (const Tensor& output : network.outputs()) EXPECT_EQ(output.shape(), Shape({kNone, 3, 4}));
  EXPECT_EQ(Paths(network.weights()),
            "g/query/kernel g/query/bias g/key/kernel g/key/bias g/gate/kernel g/gate/bias "
            "g/value/kernel g/value/bias g/attention_output/kernel g/attention_output/bias a/scale "
            "l/scale l/concat_score_weight");
  EXPECT_EQ(network.CountParams(), 162);
  EXPECT_EQ(network.Clone()->GetConfig(), network.GetConfig());
}

TEST(SpectralNormalization, BringsTheLargestSingularValueToOneInTraining) {
  const Ref<Layer> dense =
      L::Dense(2, {.use_bias = false, .weights = {Floats({2, 2}, {0, 4, 1, 0})}});
  const Ref<Layer> layer = L::SpectralNormalization(dense, 10);
  const Array x = Floats({1, 2}, {1, 1});
  EXPECT_TRUE(Near(layer(x), {1, 4}));
  EXPECT_TRUE(Near(layer(x, {.training = true}), {0.25, 1}));
  EXPECT_TRUE(Near(dense(x), {0.25, 1}));
}

TEST(Lambda, RunsButCannotBeSaved) {
  const Ref<Layer> twice = L::Lambda([](const Tensor& x) { return 2 * x; });
  EXPECT_TRUE(Near(twice(Floats({1, 2}, {1, 3})), {2, 6}));
  EXPECT_REFUSED(twice->GetConfig(), "(Lambda) is C++ code");
}

// The classes in the tables under each heading of the page.
std::map<std::string, std::set<std::string>> DocumentedLayers() {
  std::map<std::string, std::set<std::string>> sections;
  std::ifstream page("docs/layers.md");
  std::string heading;
  for (std::string line; std::getline(page, line);) {
    if (line.starts_with("## ")) heading = line.substr(3);
    std::istringstream words(line.starts_with('|') ? line : "");
    for (std::string word; words >> word;) {
      if (word.starts_with('`')) sections[heading].insert(word.substr(1, word.size() - 2));
    }
  }
  return sections;
}

TEST(Layers, AreDocumentedAsTheRegistryHasThem) {
  const auto sections = DocumentedLayers();
  std::set<std::string> documented = sections.at("Supported");
  for (const std::string& name : sections.at("Inference only")) {
    EXPECT_TRUE(documented.insert(name).second) << name;
    const Ref<Layer> layer = DeserializeLayer({{"class_name", name}, {"config", Config::Object()}});
    EXPECT_TRUE(Near(layer(Noise({1, 2, 2, 3})), Noise({1, 2, 2, 3}))) << name;
    EXPECT_REFUSED(layer(Noise({1, 2, 2, 3}), {.training = true}), "for inference only");
  }
  for (const std::string& name : sections.at("Not supported")) {
    EXPECT_FALSE(documented.contains(name)) << name;
  }
  // Files name these too, but keras.layers does not.
  documented.insert({"Functional", "GroupedQueryAttention", "TFDConcat", "TFDIdentity"});
  for (const std::string& name : RegisteredLayers()) {
    EXPECT_EQ(documented.erase(name), 1) << name << " is not on the page";
  }
  EXPECT_EQ(documented, std::set<std::string>());
}

TEST(Layers, RefuseBadOptionsAndInputsByName) {
  EXPECT_REFUSED(L::Dense(0, {.name = "d"}),
                 "\"d\" (Dense) cannot be made. units must be positive");
  EXPECT_REFUSED(L::Conv2D(1, {3, 3, 3}), "kernel_size needs one positive number, or 2");
  EXPECT_REFUSED(L::Conv2D(1, 3, {.padding = "causal"}), "padding must be");
  EXPECT_REFUSED(L::Conv2D(1, 3, {.activation = "rleu"}), "no activation \"rleu\"");
  EXPECT_REFUSED(L::Permute({0, 1}), "dims must hold");
  EXPECT_REFUSED(L::Dropout(1.5), "between 0 and 1");
  EXPECT_REFUSED(L::ZeroPadding2D(-1), "none negative");
  EXPECT_REFUSED(L::UpSampling2D(2, {.interpolation = "cubic"}), "no interpolation \"cubic\"");
  EXPECT_REFUSED(L::Conv2D(1, 3)(Input({28, 28})), "expects 4 axes");
  EXPECT_REFUSED(L::Conv2D(1, 3)(Input({2, 2, 1})), "cannot be called on (None, 2, 2, 1)");
  EXPECT_REFUSED(L::Reshape({4})(Input({6})), "(6,) cannot be reshaped to (4,)");
  EXPECT_REFUSED(L::Cropping1D(2)(Input({4, 1})), "Nothing would be left");
  EXPECT_REFUSED(L::Add()({Input({2}), Input({3})}), "cannot be broadcast");
  EXPECT_REFUSED(
      L::Add()->BuildFor(TensorSpecs(std::vector(2, TensorSpecs(std::vector<TensorSpec>())))),
      "a list of tensors");
  EXPECT_REFUSED(L::MultiHeadAttention(1, 1)(Input({2, 2})), "needs a value");
  EXPECT_REFUSED(L::AdditiveAttention()->BuildFor(Shape()), "steps and features");
  EXPECT_REFUSED(L::GRUCell(2)->BuildFor(Shape()), "expects 2 axes");
}

TEST(Layers, RefuseSizesThatWouldOverflow) {
  constexpr int64_t kVast = std::numeric_limits<int64_t>::max();
  EXPECT_REFUSED(L::Cropping1D({1, kVast}), "cropping holds 9223372036854775807");
  EXPECT_REFUSED(L::LSTMCell(kVast), "units holds 9223372036854775807");
  EXPECT_REFUSED(L::SeparableConv1D(1, 1, {.depth_multiplier = kVast})(Input({2, 2})),
                 "too many elements");
}

TEST(Dropout, DropsAtItsRateInTrainingOnly) {
  const Array ones = Array::Full({100, 100}, 1);
  const Ref<Layer> dropout = L::Dropout(0.2, {.seed = 1});
  EXPECT_TRUE(Near(dropout(ones), ones));
  const Array dropped = dropout(ones, {.training = true});
  EXPECT_NEAR(Number(Mean(Equal(dropped, 0))), 0.2, 0.02);
  EXPECT_EQ(Number(Max(dropped)), 1.25);
  EXPECT_FALSE(Near(dropout(ones, {.training = true}), dropped));
  EXPECT_TRUE(Near(L::Dropout(0.2, {.seed = 1})(ones, {.training = true}), dropped));
  EXPECT_TRUE(dropout->weights().empty());
  EXPECT_EQ(dropout->variables().size(), 1);
}

TEST(Dropout, SharesDrawsAlongAxes) {
  const Array ones = Array::Full({4, 5, 6}, 1);
  for (const Ref<Layer>& layer : {L::Dropout(0.5, {.noise_shape = {kNone, 1, kNone}, .seed = 1}),
                                  L::SpatialDropout1D(0.5, {.seed = 1})}) {
    const Tensor dropped = layer(ones, {.training = true});
    EXPECT_EQ(Number(Max(Var(dropped, 1))), 0);
    EXPECT_GT(Number(Max(Var(dropped, 2))), 0);
  }
}

TEST(Dropout, ItsNoisyKinHaveTheirMoments) {
  SetRandomSeed(1);
  const Array normal = RandomNormal({100, 100}).ToArray();
  const Array ones = Array::Full({100, 100}, 1);
  const std::tuple<Ref<Layer>, Array, double, double> kCases[] = {
      {L::AlphaDropout(0.3), normal, 0, 1},
      {L::GaussianNoise(0.5), ones, 1, 0.5},
      {L::GaussianDropout(0.2), ones, 1, 0.5}};
  for (const auto& [layer, input, mean, stddev] : kCases) {
    const Tensor output = layer(input, {.training = true});
    EXPECT_FALSE(Near(output, input));
    EXPECT_NEAR(Number(Mean(output)), mean, 0.04) << layer->name();
    EXPECT_NEAR(Number(Std(output)), stddev, 0.04) << layer->name();
  }
}

TEST(BatchNormalization, LeavesMaskedStepsOutOfItsStatistics) {
  const Ref<Layer> norm = L::BatchNormalization({.momentum = 0, .epsilon = 0});
  const Tensor mask = Array({1, 3}, {true, true, false});
  EXPECT_TRUE(
      Near(norm(Floats({1, 3, 1}, {1, 5, 101}), {.training = true, .mask = mask}), {-1, 1, 49}));
  EXPECT_TRUE(Near(norm->weights()[3], Floats({1}, {4})));
}

TEST(Initializers, HaveTheirMomentsAndBounds) {
  struct Case {
    Initializer initializer;
    double mean, stddev, bound;
  };
  constexpr double kIn = 2 * 40;
  constexpr double kOut = 2 * 120;
  const double cut = 2 / 0.8796;
  const Case kCases[] = {
      {"glorot_uniform", 0, std::sqrt(2 / (kIn + kOut)), std::sqrt(3)},
      {"glorot_normal", 0, std::sqrt(2 / (kIn + kOut)), cut},
      {"he_uniform", 0, std::sqrt(2 / kIn), std::sqrt(3)},
      {initializers::HeNormal(), 0, std::sqrt(2 / kIn), cut},
      {"lecun_normal", 0, std::sqrt(1 / kIn), cut},
      {initializers::VarianceScaling({3, "fan_out", "untruncated_normal"}), 0, std::sqrt(3 / kOut),
       6},
      {initializers::RandomUniform(1, 2), 1.5, std::sqrt(1 / 12.), std::sqrt(3)},
      {initializers::RandomNormal(1, 2), 1, 2, 6},
      {initializers::TruncatedNormal(0, 1), 0, 0.8796, cut},
  };
  for (const auto& [initializer, mean, stddev, bound] : kCases) {
    SCOPED_TRACE(initializer.GetConfig().ToJson());
    const Tensor z = (initializer(Shape{2, 40, 120}, DType::kFloat32, 1) - Tensor(mean)) / stddev;
    EXPECT_NEAR(Number(Mean(z)), 0, 0.04);
    EXPECT_NEAR(Number(Std(z)), 1, 0.03);
    EXPECT_LE(Number(Max(Abs(z))), bound + 1e-5);
  }
}

TEST(Initializers, FollowTheirOwnSeedOrElseTheProcesss) {
  const auto draw = [](const Initializer& initializer) {
    return Variable("v", {3}, {.initializer = initializer}).value();
  };
  EXPECT_TRUE(Near(draw(initializers::HeNormal(7)), draw(initializers::HeNormal(7))));
  SetRandomSeed(1);
  const Array first = draw("he_normal");
  EXPECT_FALSE(Near(draw("he_normal"), first));
  SetRandomSeed(1);
  EXPECT_TRUE(Near(draw("he_normal"), first));
}

TEST(Initializers, MakeOrthogonalAndIdentityMatrices) {
  const Variable wide("wide", {2, 5}, {.initializer = initializers::Orthogonal(2)});
  const Variable tall("tall", {5, 2}, {.initializer = Initializer("orthogonal")});
  const Variable eye("eye", {2, 2}, {.initializer = initializers::Identity(4)});
  EXPECT_TRUE(Near(eye, {4, 0, 0, 4}));
  EXPECT_TRUE(Near(Matmul(wide, Transpose(wide)), eye.value()));
  EXPECT_TRUE(Near(Matmul(Transpose(tall), tall), {1, 0, 0, 1}));
}

TEST(Initializers, MakeKerassFourierKernels) {
  const auto kernel = [](const initializers::STFTOptions& options, int64_t bins) {
    return initializers::STFT(options)(Shape{4, 1, bins}, DType::kFloat32, 0);
  };
  EXPECT_TRUE(Near(kernel({}, 2), {0, 0, 0.707107, -0.707107, 0.707107, 0.707107, 0, 0}));
  EXPECT_TRUE(Near(kernel({"imag", "hamming", "spectrum", true}, 3),
                   {0, 0, 0, 0, -0.25, 0, 0, 0, 0, 0, 0.25, 0}));
  EXPECT_TRUE(Near(kernel({"real", "blackman", {}}, 2), {0, 0, 0.63, -0.63, 0.63, 0.63, 0, 0}));
}

TEST(Regularizers, AndConstraintsGiveKerasValues) {
  const Tensor w = Floats({2, 3}, {1, -2, 3, -4, 5, -6.5});
  EXPECT_TRUE(Near(regularizers::L1L2(0.1, 0.01)(w), Floats({}, {3.1225})));
  EXPECT_TRUE(Near(regularizers::Orthogonal(1)(w), Floats({}, {0.9812703})));
  EXPECT_TRUE(Near(constraints::MaxNorm(5)(w), {1, -1.856953, 2.095291, -4, 4.642384, -4.539797}));
  EXPECT_TRUE(Near(constraints::MinMaxNorm(4, 5, 0.5, 1)(w),
                   {1.034522, -2.069045, 3.103567, -3.095993, 3.869992, -5.030989}));
  EXPECT_TRUE(Near(Constraint("unit_norm")(w),
                   {0.2425356, -0.3713907, 0.4190581, -0.9701425, 0.9284767, -0.9079593}));
}

}  // namespace
}  // namespace kerf::test
