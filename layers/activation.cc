#include "kerf/layers/activation.h"

#include <algorithm>
#include <utility>

#include "graph/naming.h"
#include "layers/builtin.h"

namespace kerf::layers {
namespace {

// Compares all pairs in place of sorting. An element is in the support if the larger ones exceed it
// by less than 1 in all. The paper's threshold sums the support's elements, as Keras does from
// 3.16. Before, it summed their running totals, which is the sum of the larger of each pair, and
// that is what those models learnt with.
Tensor Sparsemax(const Tensor& x, bool is_revised) {
  const Tensor larger = Maximum(ExpandDims(x, -1), ExpandDims(x, -2));
  const Tensor supported = Sum(larger - ExpandDims(x, -1), -1) < 1;
  const Tensor terms =
      is_revised ? x : (Sum(Where(ExpandDims(supported, -2), larger, 0), -1) + x) / 2;
  const Tensor total = Sum(Where(supported, terms, 0), -1, kKeepDims);
  return Relu(x - (total - 1) / Sum(supported, -1, kKeepDims));
}

bool RegisterActivations() {
  const graph::BuiltInScope scope;
  using X = const Tensor&;
  // clang-format off
  const std::pair<const char*, Tensor (*)(X)> kFunctions[] = {
      {"celu",           [](X x) { return Celu(x); }},
      {"elu",            [](X x) { return Elu(x); }},
      {"exponential",    Exp},
      {"gelu",           [](X x) { return Gelu(x, /*approximate=*/false); }},
      {"glu",            [](X x) { return Glu(x); }},
      {"hard_shrink",    [](X x) { return Where(Abs(x) > 0.5, x, 0); }},
      {"hard_sigmoid",   HardSigmoid},
      {"hard_silu",      HardSilu},
      {"hard_swish",     HardSilu},
      {"hard_tanh",      [](X x) { return Clip(x, -1, 1); }},
      {"leaky_relu",     [](X x) { return LeakyRelu(x); }},
      {"linear",         [](X x) { return x; }},
      {"log_sigmoid",    LogSigmoid},
      {"log_softmax",    [](X x) { return LogSoftmax(x); }},
      {"mish",           [](X x) { return x * Tanh(Softplus(x)); }},
      {"relu",           Relu},
      {"relu6",          Relu6},
      {"selu",           Selu},
      {"sigmoid",        Sigmoid},
      {"silu",           Silu},
      {"soft_shrink",    [](X x) { return x - Clip(x, -0.5, 0.5); }},
      {"softmax",        [](X x) { return kerf::Softmax(x); }},
      {"softplus",       Softplus},
      {"softsign",       Softsign},
      {"sparse_plus",    [](X x) { return Where(x >= 1, x, Square(Relu(x + 1)) / 4); }},
      {"sparse_sigmoid", [](X x) { return Where(x <= -1, 0, Where(x >= 1, 1, (x + 1) / 2)); }},
      {"sparsemax",      [](X x) { return Sparsemax(x, /*is_revised=*/false); }},
      {"squareplus",     [](X x) { return (x + Sqrt(x * x + 4)) / 2; }},
      {"swish",          Silu},
      {"tanh",           Tanh},
      {"tanh_shrink",    [](X x) { return x - Tanh(x); }},
      {"revised_sparsemax", [](X x) { return Sparsemax(x, /*is_revised=*/true); }},
  };
  // clang-format on
  for (const auto& [name, function] : kFunctions) ActivationFunction::Register(name, function);
  return true;
}

template <typename Options = LayerOptions>
class PointwiseLayer : public Builtin<Options> {
 public:
  explicit PointwiseLayer(const char* class_name, const Options& options = {})
      : Builtin<Options>(class_name, options) {
    this->set_supports_masking(true);
  }
};

class ActivationLayer : public PointwiseLayer<> {
 public:
  explicit ActivationLayer(const char* class_name, ActivationFunction activation = {},
                           const LayerOptions& options = {})
      : PointwiseLayer(class_name, options), function_(std::move(activation)) {}

 private:
  void Describe(OptionList& options) override { DescribeActivation(options, function_); }
  Tensor Call(const Tensor& x) override { return Activated(x); }

  ActivationFunction function_;
};

class ReLULayer : public PointwiseLayer<ReLUOptions> {
 public:
  using PointwiseLayer::PointwiseLayer;

 private:
  void Describe(OptionList& options) override {
    options("max_value", options_.max_value)("negative_slope", options_.negative_slope);
    options("threshold", options_.threshold);
    options.Require(std::min({options_.max_value.value_or(0), options_.negative_slope,
                              options_.threshold}) >= 0,
                    "max_value, negative_slope and threshold cannot be negative");
  }

  Tensor Call(const Tensor& x) override {
    const double slope = options_.negative_slope;
    const double threshold = options_.threshold;
    if (slope != 0 && threshold == 0 && !options_.max_value) return LeakyRelu(x, slope);
    // Keras singles it out too, and it has no gradient at its maximum.
    const bool is_relu6 = threshold == 0 && options_.max_value == 6;
    Tensor y = is_relu6 ? Relu6(x) : (threshold == 0 ? Relu(x) : Where(x > threshold, x, 0));
    if (options_.max_value && !is_relu6) y = Minimum(y, *options_.max_value);
    return slope == 0 ? y : y - slope * Relu(threshold - x);
  }
};

// LeakyReLU and ELU, each of which has one number that shapes its negative half.
class LeakyLayer : public PointwiseLayer<> {
 public:
  explicit LeakyLayer(const char* class_name, std::optional<double> factor = {},
                      const LayerOptions& options = {})
      : PointwiseLayer(class_name, options), factor_(factor.value_or(is_elu() ? 1 : 0.3)) {}

 private:
  bool is_elu() const { return class_name() == "ELU"; }
  void Describe(OptionList& options) override {
    options(is_elu() ? "alpha" : "negative_slope", factor_);
  }
  Tensor Call(const Tensor& x) override {
    return is_elu() ? Elu(x, factor_) : LeakyRelu(x, factor_);
  }

  double factor_;
};

class PReLULayer : public PointwiseLayer<PReLUOptions> {
 public:
  using PointwiseLayer::PointwiseLayer;

 private:
  void Describe(OptionList& options) override {
    KERF_WEIGHT_KIND(alpha).Describe(options);
    options("shared_axes", options_.shared_axes);
    set_input_spec({.min_ndim = 1});
  }

  void Build(const Shape& input) override {
    Shape shape = input;
    for (const int64_t axis : SortedAxes(options_.shared_axes, input.size())) shape[axis] = 1;
    alpha_ = AddWeight("alpha", {shape.begin() + 1, shape.end()}, KERF_WEIGHT_KIND(alpha));
  }

  Tensor Call(const Tensor& x) override { return Relu(x) - alpha_ * Relu(-x); }

  Variable alpha_;
};

class SoftmaxLayer : public PointwiseLayer<> {
 public:
  explicit SoftmaxLayer(const char* class_name, Ints axes = -1, const LayerOptions& options = {})
      : PointwiseLayer(class_name, options), axes_(std::move(axes)) {}

 private:
  void Describe(OptionList& options) override { DescribeAxes(options, "axis", axes_); }

  Tensor Call(const Tensor& x) override {
    if (!x.mask()) return kerf::Softmax(x, axes_);
    return Where(x.mask(), kerf::Softmax(Where(x.mask(), x, kMaskedLogit), axes_), 0);
  }

  Ints axes_;
};

const bool kRegistered = RegisterActivations() && Register<ActivationLayer>({"Activation"}) &&
                         Register<ReLULayer>({"ReLU"}) &&
                         Register<LeakyLayer>({"LeakyReLU", "ELU"}) &&
                         Register<PReLULayer>({"PReLU"}) && Register<SoftmaxLayer>({"Softmax"});

}  // namespace

Ref<Layer> Activation(const ActivationFunction& activation, const LayerOptions& options) {
  return Make<ActivationLayer>("Activation", activation, options);
}

Ref<Layer> ReLU(const ReLUOptions& options) { return Make<ReLULayer>("ReLU", options); }

Ref<Layer> LeakyReLU(double negative_slope, const LayerOptions& options) {
  return Make<LeakyLayer>("LeakyReLU", negative_slope, options);
}

Ref<Layer> ELU(double alpha, const LayerOptions& options) {
  return Make<LeakyLayer>("ELU", alpha, options);
}

Ref<Layer> PReLU(const PReLUOptions& options) { return Make<PReLULayer>("PReLU", options); }

Ref<Layer> Softmax(const Ints& axis, const LayerOptions& options) {
  return Make<SoftmaxLayer>("Softmax", axis, options);
}

}  // namespace kerf::layers
