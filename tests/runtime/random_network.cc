// Random graphs of layers. Their programs are long, and have the shapes that kernels are made for.
#include <algorithm>
#include <random>

#include "ir/rewriter.h"
#include "kerf/kerf.h"
#include "runtime/storage.h"
#include "tensor/compiled.h"
#include "tests/runtime/random_program.h"

namespace kerf::runtime {
namespace {

// The interpreter takes some 20 ns for each multiplication, after each pass.
constexpr int64_t kMostElements = 3000;

class NetworkGenerator {
 public:
  explicit NetworkGenerator(uint32_t seed) : random_(seed) { SetRandomSeed(seed); }

  RandomProgram Generate() && {
    const bool takes_tokens = Chance(8);
    const Tensor input = Input(takes_tokens ? Shape{Between(1, 7)} : AnyShape(),
                               {.batch_size = OneOf({1, 1, 2, 3, 4, 5, 6}),
                                .dtype = takes_tokens ? DType::kInt32 : DType::kFloat32});
    pool_ = {takes_tokens
                 ? Add("Embedding",
                       {{"input_dim", 5}, {"output_dim", Width()}, {"mask_zero", Chance(2)}}, input)
                 : input};
    for (int64_t wanted = Between(2, 6); std::ssize(pool_) <= wanted;) {
      try {
        const Tensor y = Step(Chance(5) ? Earlier() : pool_.back());
        const int64_t size = ElementCount(y.shape());
        if (size > 0 && size <= 4 * kMostElements) pool_.push_back(y);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the layer did not fit the tensor.
      }
    }
    Network network(input, pool_.back());
    for (const Variable& weight : network.trainable_weights())
      weight.Assign(Jittered(weight.value()));
    return Trace(network, {input.shape(), input.dtype()});
  }

 private:
  int64_t Between(int64_t low, int64_t high) { return low + random_() % (high - low + 1); }
  bool Chance(int one_in) { return Between(1, one_in) == 1; }
  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Between(0, std::ssize(choices) - 1)];
  }
  int64_t Width() { return OneOf({1, 2, 3, 5, 8, 9, 16, 17, 24, 33}); }
  const char* Activation() {
    return OneOf(
        {"linear", "relu", "relu", "relu6", "tanh", "sigmoid", "gelu", "silu", "elu", "softplus"});
  }
  Tensor Earlier() { return pool_[Between(0, std::ssize(pool_) - 1)]; }

  Shape AnyShape() {
    Shape shape(OneOf({1, 2, 2, 3, 3, 3, 3, 4}));
    do {
      for (int64_t& size : shape) size = Between(1, 13);
      shape.back() = Width();
    } while (ElementCount(shape) > kMostElements / 3);
    return shape;
  }

  // Biases of zero and scales of one would hide mistakes.
  Array Jittered(Array array) {
    for (float& x : array.values<float>())
      x += std::uniform_real_distribution<float>(-0.1, 0.1)(random_);
    return array;
  }

  static Ref<Layer> Make(const std::string& kind, const Config& options) {
    return DeserializeLayer(
        {{"class_name", kind}, {"config", options.is_null() ? Config::Object() : options}});
  }
  static Tensor Add(const std::string& kind, const Config& options, const Tensors& x) {
    return (*Make(kind, options))(x);
  }

  Tensor Windowed(const Tensor& x) {
    const std::string axes = std::to_string(x.rank() - 2) + "D";
    Config options = {{"strides", OneOf({1, 1, 1, 2, 3})},
                      {"padding", OneOf({"same", "same", "valid"})}};
    if (Chance(8)) options.Set("data_format", "channels_first");
    if (Chance(4)) {
      options.Set("pool_size", Between(2, 3));
      return Add(OneOf({"MaxPooling", "AveragePooling"}) + axes, options, x);
    }
    options.Set("kernel_size", OneOf({1, 2, 3, 3, 3}));
    options.Set("activation", Activation());
    options.Set("use_bias", !Chance(3));
    if (Chance(8)) options.Set("dilation_rate", 2);
    if (Chance(4)) return Add("DepthwiseConv" + axes, options, x);
    options.Set("filters", Width());
    if (Chance(3))
      return Add(Chance(2) ? "SeparableConv" + axes : "Conv" + axes + "Transpose", options, x);
    return Add("Conv" + axes, options, x);
  }

  // Expand, filter each channel, project and add, as MobileNet does.
  Tensor InvertedResidual(const Tensor& x) {
    Tensor y = Add("Conv2D",
                   {{"filters", 2 * x.shape(-1)}, {"kernel_size", 1}, {"activation", "relu6"}}, x);
    y = Add("DepthwiseConv2D",
            {{"kernel_size", 3}, {"padding", "same"}, {"activation", Activation()}}, y);
    return x + Add("Conv2D", {{"filters", x.shape(-1)}, {"kernel_size", 1}}, y);
  }

  Tensor Recurrent(const Tensor& x) {
    const Config options = {
        {"units", Width()}, {"return_sequences", !Chance(3)}, {"go_backwards", Chance(4)}};
    const char* const kind = OneOf({"LSTM", "GRU", "SimpleRNN"});
    return Chance(4) ? Add("Bidirectional", {{"layer", SerializeLayer(*Make(kind, options))}}, x)
                     : Add(kind, options, x);
  }

  Tensor Attention(const Tensor& x) {
    const Ref<Layer> attention =
        Make("MultiHeadAttention", {{"num_heads", Between(1, 3)}, {"key_dim", Between(1, 9)}});
    CallOptions options;
    options.arguments.tensors["value"] = Chance(3) ? Earlier() : x;
    options.arguments.values.Set("use_causal_mask", Chance(2));
    return (*attention)(x, options);
  }

  Tensor Rearranged(const Tensor& x) {
    const std::string axes = std::to_string(x.rank() - 2) + "D";
    Shape order = ir::AxesBesides(x.rank(), {0});
    std::ranges::shuffle(order, random_);
    if (Chance(3)) return Add("Permute", {{"dims", order}}, x);
    if (Chance(4)) return Add("Flatten", {}, x);
    return Add(
        OneOf({"ZeroPadding", "UpSampling", "GlobalAveragePooling", "GlobalMaxPooling"}) + axes, {},
        x);
  }

  Tensor Step(const Tensor& x) {
    switch (Between(0, 11)) {
      case 0:
      case 1:
        return Add("Dense", {{"units", Width()}, {"activation", Activation()}}, x);
      case 2:
        return Add("Activation", {{"activation", Activation()}}, Add("BatchNormalization", {}, x));
      case 3:
        if (Chance(2)) return Add("Dropout", {{"rate", 0.3}}, x);
        return Add(OneOf({"LayerNormalization", "RMSNormalization", "Softmax", "PReLU"}), {}, x);
      case 4:
        return Add(OneOf({"Add", "Multiply", "Concatenate", "Concatenate", "Subtract"}), {},
                   {x, Earlier()});
      case 5:
        return Recurrent(x);
      case 6:
        return x.rank() == 3 ? Attention(x) : InvertedResidual(x);
      case 7:
        return Rearranged(x);
      default:
        return Windowed(x);
    }
  }

  RandomProgram Trace(Network& network, const TensorSpec& spec) {
    Array x = Array::Zeros(spec.shape, spec.dtype);
    if (spec.dtype == DType::kInt32) {
      for (int32_t& token : x.values<int32_t>()) token = Between(0, 4);
    } else {
      for (float& number : x.values<float>()) number = std::normal_distribution<float>()(random_);
    }
    const std::vector<Variable> weights = network.trainable_weights();
    const bool trains = !weights.empty() && Chance(2);
    // Adam's first step is the gradient's sign, which its rounding decides, unless epsilon is
    // large.
    const Ref<Optimizer> optimizer = Chance(2)
                                         ? optimizers::SGD({.learning_rate = 1, .momentum = 0.9})
                                         : optimizers::Adam({.learning_rate = 1, .epsilon = 0.1});
    const auto step = [&](const Tensors& given) {
      const Tensor y = network(given, {.training = trains});
      if (!trains) return y;
      const Tensor target = Jittered(Array::Zeros(y.shape()));
      const Tensor loss = Sum(Square(y) * 0.125 + y * target) / std::sqrt(ElementCount(y.shape()));
      optimizer->Minimize(loss, weights);
      return y;
    };
    const tensor::TracedFunction traced = tensor::TraceFunction(step, spec);
    RandomProgram program = {ir::Copy(*traced.function)};
    auto variable = traced.variables.begin();
    for (const ir::Parameter& parameter : program.function->parameters()) {
      program.arguments.push_back(parameter.is_variable ? (*variable++)->contents() : x);
    }
    return program;
  }

  std::mt19937 random_;
  std::vector<Tensor> pool_;
};

}  // namespace

RandomProgram GenerateNetwork(uint32_t seed) { return NetworkGenerator(seed).Generate(); }

}  // namespace kerf::runtime
