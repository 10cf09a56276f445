// The layers that keras.applications defines for itself, and that its models' files therefore hold.
#include "kerf/layers/initializers.h"
#include "kerf/tensor/random.h"
#include "layers/builtin.h"

namespace kerf::layers {
namespace {

// ConvNeXt's learned gain for each channel.
class LayerScale : public NamedLayer {
 public:
  explicit LayerScale(const char* class_name) : NamedLayer(class_name, {}) {}

 private:
  void Describe(OptionList& options) override {
    options("init_values", initial_)("projection_dim", channels_);
    options.Require(channels_ > 0, "projection_dim must be positive");
  }
  void Build(const Shape& /*input*/) override {
    gamma_ = AddWeight("gamma", {channels_}, initializers::Constant(initial_));
  }
  Tensor Call(const Tensor& x) override { return x * gamma_; }

  double initial_ = 1;
  int64_t channels_ = 1;
  Variable gamma_;
};

// ConvNeXt's dropout of whole samples.
class StochasticDepth : public NamedLayer {
 public:
  explicit StochasticDepth(const char* class_name) : NamedLayer(class_name, {}) {}

 private:
  void Describe(OptionList& options) override {
    options("drop_path_rate", rate_);
    options.Require(rate_ >= 0 && rate_ < 1, "drop_path_rate must be at least 0 and below 1");
  }
  Tensor Call(const Tensor& x) override {
    if (!training()) return x;
    Sizes samples = Shape(x.rank(), 1);
    samples.at(0) = x.size(0);
    return Where(RandomUniform(samples) >= rate_, x / (1 - rate_), 0);
  }

  double rate_ = 0;
};

// InceptionResNetV2's residual sum.
class CustomScale : public NamedLayer {
 public:
  explicit CustomScale(const char* class_name) : NamedLayer(class_name, {}) {}

 private:
  void Describe(OptionList& options) override { options("scale", scale_); }
  Tensors Call(const Tensors& x) override { return x[0] + x[1] * scale_; }

  double scale_ = 1;
};

const bool kRegistered = Register<LayerScale>({"LayerScale"}) &&
                         Register<StochasticDepth>({"StochasticDepth"}) &&
                         Register<CustomScale>({"CustomScaleLayer"});

}  // namespace
}  // namespace kerf::layers
