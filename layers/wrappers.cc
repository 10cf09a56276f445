#include "kerf/layers/wrappers.h"

#include <algorithm>

#include "base/limits.h"
#include "kerf/graph/registry.h"
#include "kerf/layers/initializers.h"
#include "kerf/tensor/control_flow.h"
#include "layers/builtin.h"

namespace kerf::layers {
namespace {

class Wrapper : public NamedLayer {
 protected:
  Wrapper(const char* class_name, Ref<Layer> layer, LayerOptions options)
      : NamedLayer(class_name, std::move(options)), layer_(std::move(layer)) {
    Track("layer", &layer_);
  }

  void Describe(OptionList& options) override {
    options("layer", layer_).Require(static_cast<bool>(layer_), "It needs a layer");
  }

  Ref<Layer> layer_;
};

class TimeDistributedLayer : public Wrapper {
 public:
  explicit TimeDistributedLayer(const char* class_name, Ref<Layer> layer = {},
                                LayerOptions options = {})
      : Wrapper(class_name, std::move(layer), std::move(options)) {
    set_input_spec({.min_ndim = 3});
    set_supports_masking(true);
  }

 private:
  void Describe(OptionList& options) override {
    Wrapper::Describe(options);
    bool drops_mask = !supports_masking();  // As in Keras 3.16.
    options.IfSet("revised_drops_mask", drops_mask);
    set_supports_masking(!drops_mask);
  }

  // Batch statistics and activity losses are each step's own. Otherwise steps are just samples.
  bool MustKeepStepsApart() const {
    const auto mixes_samples = [](const Ref<Module>& module) {
      const auto layer = module.As<Layer>();
      return layer && (layer->activity_regularizer() ||
                       (training() && layer->class_name() == "BatchNormalization"));
    };
    return std::ranges::any_of(submodules(), mixes_samples);
  }

  Tensor Call(const Tensor& x) override {
    // A mask of the steps alone says nothing about what is inside one.
    std::vector<Tensor> parts = {x};
    if (x.mask() && x.mask().rank() > 2) parts.push_back(x.mask());
    const auto apply = [&](const Tensors& step) {
      return layer_(step[0].WithMask(step.size() > 1 ? step[1] : Tensor())).WithMask({});
    };
    if (!MustKeepStepsApart()) return SplitBatch(apply(Tensors(parts).Map(JoinBatch)), x);
    const auto swap = [](const Tensor& part) { return SwapAxes(part, 0, 1); };
    const auto step = [&](const Tensors&, const Tensors& now) { return Scanned{{}, apply(now)}; };
    return swap(Scan(step, {}, Tensors(parts).Map(swap)).output.leaf());
  }
};

class SpectralNormalizationLayer : public Wrapper {
 public:
  explicit SpectralNormalizationLayer(const char* class_name, Ref<Layer> layer = {},
                                      int64_t iterations = 1, LayerOptions options = {})
      : Wrapper(class_name, std::move(layer), std::move(options)), iterations_(iterations) {}

 private:
  void Describe(OptionList& options) override {
    Wrapper::Describe(options);
    options("power_iterations", iterations_);
    options.Require(iterations_ > 0, "power_iterations must be positive");
    limits::CheckCount("power_iterations", iterations_);
  }

  void Build(const Shape& input) override {
    if (!layer_->built()) layer_->BuildFor(input);
    const std::vector<Variable> weights = layer_->weights();
    if (weights.empty() || (weights[0].name() != "kernel" && weights[0].name() != "embeddings")) {
      throw Error("It must wrap a layer that has a kernel or embeddings.");
    }
    kernel_ = Track("kernel", weights[0]);  // Keras's files have it here as well.
    u_ = AddWeight("vector_u", {1, kernel_.shape(-1)}, initializers::TruncatedNormal(0, 0.02),
                   {.trainable = false});
  }

  Tensor Call(const Tensor& x) override {
    if (training()) Renormalize();
    return layer_(x);
  }

  void Renormalize() {
    const Tensor matrix = Reshape(kernel_, {-1, kernel_.shape(-1)});
    Tensor u = u_;
    Tensor image;
    for (int64_t i = 0; i < iterations_; ++i) {
      image = Matmul(Normalize(Matmul(u, Transpose(matrix))), matrix);
      u = Normalize(image);
    }
    const Tensor sigma = Sum(image * u);
    u_.Assign(StopGradient(Where(sigma > 0, u, u_)));
    // As under TensorFlow, the gradient is the normalised kernel's.
    kernel_.AssignAdd(StopGradient(Where(sigma > 0, kernel_ / sigma - kernel_, 0)));
  }

  int64_t iterations_;
  Variable kernel_, u_;
};

class PipelineLayer : public NamedLayer {
 public:
  explicit PipelineLayer(const char* class_name, std::vector<Ref<Layer>> layers = {},
                         LayerOptions options = {})
      : NamedLayer(class_name, std::move(options)), layers_(std::move(layers)) {
    Track("layers", &layers_);
    set_autocast(false);
  }

  // Keras's constructor takes no other key.
  Config GetConfig() const override {
    Config::List layers;
    for (const Ref<Layer>& layer : layers_) layers.push_back(SerializeLayer(*layer));
    return {{"name", name()}, {"layers", layers}};
  }

  void Configure(const Config& config) override {
    Config rest = config;
    const Config layers = rest.Take("layers");
    for (const Config& layer : layers.items()) layers_.push_back(DeserializeLayer(layer));
    Layer::Configure(rest);
  }

 private:
  Tensors Call(const Tensors& inputs) override {
    Tensors x = inputs;
    for (const Ref<Layer>& layer : layers_) x = layer->Apply(x);
    return x;
  }

  std::vector<Ref<Layer>> layers_;
};

class LambdaLayer : public NamedLayer {
 public:
  LambdaLayer(std::function<Tensor(const Tensor&)> function, LayerOptions options)
      : NamedLayer("Lambda", std::move(options)), function_(std::move(function)) {}

  Config GetConfig() const override {
    throw Error("Layer \"" + name() +
                "\" (Lambda) is C++ code, which no file can hold. Apply its ops to the symbolic "
                "tensor instead, or write it as a Layer and register that.");
  }

 private:
  void Describe(OptionList& options) override {
    options.Require(function_ != nullptr, "It needs a function");
  }
  Tensor Call(const Tensor& x) override { return function_(x); }

  std::function<Tensor(const Tensor&)> function_;
};

const bool kRegistered = Register<TimeDistributedLayer>({"TimeDistributed"}) &&
                         Register<SpectralNormalizationLayer>({"SpectralNormalization"}) &&
                         Register<PipelineLayer>({"Pipeline"});

}  // namespace

Ref<Layer> TimeDistributed(const Ref<Layer>& layer, const LayerOptions& options) {
  return Make<TimeDistributedLayer>("TimeDistributed", layer, options);
}

Ref<Layer> SpectralNormalization(const Ref<Layer>& layer, int64_t power_iterations,
                                 const LayerOptions& options) {
  return Make<SpectralNormalizationLayer>("SpectralNormalization", layer, power_iterations,
                                          options);
}

Ref<Layer> Pipeline(std::vector<Ref<Layer>> layers, const LayerOptions& options) {
  return Make<PipelineLayer>("Pipeline", std::move(layers), options);
}

Ref<Layer> Lambda(std::function<Tensor(const Tensor&)> function, const LayerOptions& options) {
  return Make<LambdaLayer>(std::move(function), options);
}

}  // namespace kerf::layers
