#include "kerf/layers/dropout.h"

#include <cmath>

#include "kerf/tensor/random.h"
#include "layers/builtin.h"

namespace kerf::layers {
namespace {

// `amount` is the rate or the standard deviation, at zero of which the layer does nothing.
template <typename Options>
class NoisyLayer : public Builtin<Options> {
 public:
  explicit NoisyLayer(const char* class_name, double amount = 0, const Options& options = {})
      : Builtin<Options>(class_name, options), amount_(amount) {
    this->set_supports_masking(true);
  }

 protected:
  virtual Tensor Disturb(const Tensor& x) = 0;

  void DescribeRate(OptionList& options) {
    options("rate", amount_)("seed", this->options_.seed);
    options.Require(amount_ >= 0 && amount_ <= 1, "rate must be between 0 and 1");
  }

  Tensor Kept(const Sizes& shape) const { return RandomUniform(shape) >= amount_; }

  Tensor Drop(const Tensor& x, const Sizes& noise_shape) const {
    return amount_ == 1 ? ZerosLike(x) : Where(Kept(noise_shape), x * (1 / (1 - amount_)), 0);
  }

  double amount_;

 private:
  void Build(const Shape& /*input*/) override {
    if (amount_ > 0) this->SeedRandomState(this->options_.seed);
  }

  Tensor Call(const Tensor& x) override { return this->training() && amount_ > 0 ? Disturb(x) : x; }
};

class DropoutLayer : public NoisyLayer<DropoutOptions> {
 public:
  using NoisyLayer::NoisyLayer;

 private:
  void Describe(OptionList& options) override {
    DescribeRate(options);
    DescribeShape(options, "noise_shape", options_.noise_shape);
  }

  Tensor Disturb(const Tensor& x) override {
    Sizes shape = options_.noise_shape.empty() ? x.sizes() : options_.noise_shape;
    for (int64_t axis = -std::ssize(options_.noise_shape); axis < 0; ++axis) {
      if (options_.noise_shape.end()[axis] == kNone) shape.end()[axis] = x.size(axis);
    }
    if (class_name() == "Dropout") return Drop(x, shape);
    constexpr double kSeluFloor = -1.7580993408473766;
    const double gain = 1 / std::sqrt((1 - amount_) * (1 + amount_ * kSeluFloor * kSeluFloor));
    return gain * (Where(Kept(shape), x, kSeluFloor) - kSeluFloor * amount_);
  }
};

class SpatialDropoutLayer : public NoisyLayer<SpatialDropoutOptions> {
 public:
  using NoisyLayer::NoisyLayer;

  // Keras's constructor refuses this key, alone among the layers.
  Config GetConfig() const override {
    Config config = NoisyLayer::GetConfig();
    config.Take("trainable");
    return config;
  }

 private:
  void Describe(OptionList& options) override {
    DescribeRate(options);
    if (spatial_rank() > 1) DescribeDataFormat(options, options_.data_format);
    options.Require(spatial_rank() > 1 || options_.data_format == "channels_last",
                    "As in Keras, it has no data_format");
    set_input_spec({.ndim = spatial_rank() + 2});
  }

  Tensor Disturb(const Tensor& x) override {
    Sizes shape = x.sizes();
    for (const int64_t axis : SpatialAxes(options_.data_format, spatial_rank())) shape[axis] = 1;
    return Drop(x, shape);
  }
};

class GaussianNoiseLayer : public NoisyLayer<NoiseOptions> {
 public:
  using NoisyLayer::NoisyLayer;

 private:
  void Describe(OptionList& options) override {
    options("stddev", amount_)("seed", options_.seed)
        .Require(amount_ >= 0, "stddev cannot be negative");
  }

  Tensor Disturb(const Tensor& x) override {
    return x + RandomNormal(x.sizes(), 0, amount_, dtype());
  }
};

class GaussianDropoutLayer : public NoisyLayer<NoiseOptions> {
 public:
  using NoisyLayer::NoisyLayer;

 private:
  void Describe(OptionList& options) override { DescribeRate(options); }

  Tensor Disturb(const Tensor& x) override {
    return x * RandomNormal(x.sizes(), 1, std::sqrt(amount_ / (1 - amount_)), dtype());
  }
};

const bool kRegistered =
    Register<DropoutLayer>({"Dropout", "AlphaDropout"}) &&
    Register<GaussianNoiseLayer>({"GaussianNoise"}) &&
    Register<GaussianDropoutLayer>({"GaussianDropout"}) &&
    Register<SpatialDropoutLayer>({"SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D"});

}  // namespace

Ref<Layer> Dropout(double rate, const DropoutOptions& options) {
  return Make<DropoutLayer>("Dropout", rate, options);
}

Ref<Layer> AlphaDropout(double rate, const DropoutOptions& options) {
  return Make<DropoutLayer>("AlphaDropout", rate, options);
}

Ref<Layer> SpatialDropout1D(double rate, const SpatialDropoutOptions& options) {
  return Make<SpatialDropoutLayer>("SpatialDropout1D", rate, options);
}

Ref<Layer> SpatialDropout2D(double rate, const SpatialDropoutOptions& options) {
  return Make<SpatialDropoutLayer>("SpatialDropout2D", rate, options);
}

Ref<Layer> SpatialDropout3D(double rate, const SpatialDropoutOptions& options) {
  return Make<SpatialDropoutLayer>("SpatialDropout3D", rate, options);
}

Ref<Layer> GaussianNoise(double stddev, const NoiseOptions& options) {
  return Make<GaussianNoiseLayer>("GaussianNoise", stddev, options);
}

Ref<Layer> GaussianDropout(double rate, const NoiseOptions& options) {
  return Make<GaussianDropoutLayer>("GaussianDropout", rate, options);
}

}  // namespace kerf::layers
