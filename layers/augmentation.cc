#include "kerf/layers/augmentation.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kerf/tensor/random.h"
#include "layers/image_layer.h"
#include "layers/random_crop.h"
#include "layers/warp.h"
#include "tensor/checks.h"
#include "tensor/resample.h"

namespace kerf::layers {
namespace {

Config IntervalToConfig(const Interval& interval) {
  return Config::List{interval.low, interval.high};
}

Interval IntervalFromConfig(std::string_view key, const Config& config) {
  if (config.is_number()) return std::abs(config.As<double>());
  if (!config.is_list() || config.size() != 2) {
    throw Error(fmt::format("{} must be a number or a pair, but is {}.", key, config.ToJson()));
  }
  const auto ends = config.As<std::vector<double>>();
  return {std::ranges::min(ends), std::ranges::max(ends)};
}

void DescribeInterval(OptionList& options, std::string_view key, Interval& interval) {
  Config config = IntervalToConfig(interval);
  options(key, config);
  interval = IntervalFromConfig(key, config);
}

void DescribeFactor(OptionList& options, std::string_view key, Interval& factor) {
  DescribeInterval(options, key, factor);
  options.Require(factor.low >= -1 && factor.high <= 1,
                  fmt::format("{} must lie between -1 and 1", key));
}

template <typename Options>
class Augmentation : public ImageLayer<Options> {
 protected:
  using ImageLayer<Options>::ImageLayer;
  using ImageLayer<Options>::options_;

  // Both are (batch, height, width, channels).
  virtual Tensor Augment(const Tensor& x) = 0;

  // One number for each image.
  Tensor Draw(const Tensor& x, Interval between) const {
    return RandomUniform({x.size(0), 1, 1, 1}, between.low, between.high, this->dtype());
  }

  void Describe(OptionList& options) override {
    ImageLayer<Options>::Describe(options);
    options("seed", options_.seed);
  }

  Tensor Call(const Tensor& images) override {
    Tensor x = Cast(images, this->dtype());
    if (!this->training()) return x;
    const bool first = ChannelsFirst(options_.data_format);
    if (images.rank() == 3) x = ExpandDims(x, 0);
    x = first ? MoveAxis(Augment(MoveAxis(x, 1, -1)), -1, 1) : Augment(x);
    return images.rank() == 3 ? Squeeze(x, 0) : x;
  }

 private:
  void Build(const Shape& /*input*/) override { this->SeedRandomState(options_.seed); }
};

class FlipLayer : public Augmentation<AugmentationOptions> {
 public:
  explicit FlipLayer(const char* class_name, std::string mode = "horizontal_and_vertical",
                     const AugmentationOptions& options = {})
      : Augmentation(class_name, options), mode_(std::move(mode)) {}

 private:
  void Describe(OptionList& options) override {
    Augmentation::Describe(options);
    options("mode", mode_).IfSet("legacy_draws", draws_for_each_axis_);
    RequireOneOf("mode", mode_, {"horizontal", "vertical", "horizontal_and_vertical"});
  }

  Tensor Augment(const Tensor& x) override {
    const auto toss = [&] { return Draw(x, {0, 1}) < 0.5; };
    const Tensor heads = toss();
    const Tensor y = mode_ == "vertical" ? x : Where(heads, Flip(x, 2), x);
    return mode_ == "horizontal" ? y : Where(draws_for_each_axis_ ? toss() : heads, Flip(y, 1), y);
  }

  std::string mode_;
  bool draws_for_each_axis_ = false;  // As Keras 2 did. Keras 3 flips both or neither.
};

class CropLayer : public Augmentation<AugmentationOptions> {
 public:
  explicit CropLayer(const char* class_name) : Augmentation(class_name, {}), size_({0, 0}) {}
  CropLayer(const char* class_name, Ints size, const AugmentationOptions& options)
      : Augmentation(class_name, options), size_(std::move(size)), always_resizes_(true) {}

  void PassOnInInference(bool passes) { passes_on_ = passes && !always_resizes_; }

 private:
  void Describe(OptionList& options) override {
    DescribeSize(options, size_);
    options.IfSet("legacy_resizing", always_resizes_);
    Augmentation::Describe(options);
  }

  Tensor Call(const Tensor& x) override {
    if (training() && Covers(x, size_)) return Augmentation::Call(x);
    if (!training() && passes_on_) return Cast(x, dtype());
    return tensor::Resize(Cast(x, dtype()), size_,
                          {.crop_to_aspect_ratio = true, .data_format = options_.data_format});
  }

  Tensor Augment(const Tensor& x) override {
    Tensor y = x;
    for (int64_t axis = 1; axis <= 2; ++axis) {
      const int64_t slack = x.shape(axis) - size_[axis - 1];
      const Tensor start = Cast(RandomUniform({}) * (slack + 1), DType::kInt32);
      y = tensor::TakeClamped(y, Minimum(start, slack) + Arange(size_[axis - 1]), axis);
    }
    return y;
  }

  Ints size_;
  bool always_resizes_ = false;  // As Keras documents, and as Keras 2 did.
  bool passes_on_ = false;
};

// Reads each pixel from another place in its image.
class WarpLayer : public Augmentation<WarpOptions> {
 protected:
  using Augmentation::Augmentation;

  virtual Point Source(const Tensor& x, const Point& target) = 0;

  void Describe(OptionList& options) override {
    Augmentation::Describe(options);
    options("fill_mode", options_.fill_mode)("fill_value", options_.fill_value);
    options("interpolation", options_.interpolation);
    RequireOneOf("fill_mode", options_.fill_mode, {"reflect", "constant", "wrap", "nearest"});
    RequireOneOf("interpolation", options_.interpolation, {"bilinear", "nearest"});
  }

 private:
  Tensor Augment(const Tensor& x) final {
    return Warp(x, options_, [&](const Point& target) { return Source(x, target); });
  }
};

class TranslationLayer : public WarpLayer {
 public:
  explicit TranslationLayer(const char* class_name, Interval down = 0, Interval right = 0,
                            const WarpOptions& options = {})
      : WarpLayer(class_name, options), down_(down), right_(right) {}

 private:
  void Describe(OptionList& options) override {
    DescribeFactor(options, "height_factor", down_);
    DescribeFactor(options, "width_factor", right_);
    WarpLayer::Describe(options);
  }

  Point Source(const Tensor& x, const Point& target) override {
    return {target.row - Draw(x, down_) * x.shape(1), target.column - Draw(x, right_) * x.shape(2)};
  }

  Interval down_, right_;
};

class RotationLayer : public WarpLayer {
 public:
  explicit RotationLayer(const char* class_name, Interval turns = 0,
                         const WarpOptions& options = {})
      : WarpLayer(class_name, options), turns_(turns) {}

 private:
  void Describe(OptionList& options) override {
    DescribeInterval(options, "factor", turns_);
    options.Ignore("value_range");  // Keras wrote it up to 3.5, and never used it.
    WarpLayer::Describe(options);
  }

  Point Source(const Tensor& x, const Point& target) override {
    const Tensor angle = Draw(x, turns_) * (2 * std::numbers::pi);
    return {Cos(angle) * target.row + Sin(angle) * target.column,
            Cos(angle) * target.column - Sin(angle) * target.row};
  }

  Interval turns_;
};

class ZoomLayer : public WarpLayer {
 public:
  explicit ZoomLayer(const char* class_name, Interval height = 0,
                     std::optional<Interval> width = {}, const WarpOptions& options = {})
      : WarpLayer(class_name, options), height_(height), width_(width) {}

 private:
  void Describe(OptionList& options) override {
    DescribeFactor(options, "height_factor", height_);
    Config width = width_ ? IntervalToConfig(*width_) : Config();
    options("width_factor", width);
    if (!width.is_null()) width_ = IntervalFromConfig("width_factor", width);
    options.Require(std::min(height_.low, width_.value_or(0).low) > -1,
                    "Its factors must be above -1");
    WarpLayer::Describe(options);
  }

  Point Source(const Tensor& x, const Point& target) override {
    const Tensor taller = 1 + Draw(x, height_);
    return {target.row * taller, target.column * (width_ ? 1 + Draw(x, *width_) : taller)};
  }

  Interval height_;
  std::optional<Interval> width_;
};

// Brightness and contrast.
class ToneLayer : public Augmentation<ToneOptions> {
 public:
  explicit ToneLayer(const char* class_name, Interval factor = 0, const ToneOptions& options = {})
      : Augmentation(class_name, options), factor_(factor) {}

 private:
  bool is_contrast() const { return class_name() == "RandomContrast"; }

  void Describe(OptionList& options) override {
    // Keras has a contrast's lower end without its sign, and sorts the two only after that.
    if (is_contrast()) factor_.low = std::abs(factor_.low);
    DescribeInterval(options, "factor", factor_);
    DescribeInterval(options, "value_range", options_.value_range);
    Augmentation::Describe(options);
  }

  Tensor Augment(const Tensor& x) override {
    const auto [least, most] = options_.value_range;
    if (!is_contrast()) return Clip(x + Draw(x, factor_) * (most - least), least, most);
    const Tensor mean = Mean(x, {1, 2}, kKeepDims);
    const Tensor gain = Draw(x, {1 - std::abs(factor_.low), 1 + factor_.high});
    return Clip((x - mean) * gain + mean, least, most);
  }

  Interval factor_;
};

const bool kRegistered =
    Register<FlipLayer>({"RandomFlip"}) && Register<CropLayer>({"RandomCrop"}) &&
    Register<TranslationLayer>({"RandomTranslation"}) &&
    Register<RotationLayer>({"RandomRotation"}) && Register<ZoomLayer>({"RandomZoom"}) &&
    Register<ToneLayer>({"RandomBrightness", "RandomContrast"});

}  // namespace

void SettleRandomCrops(Layer& model) {
  std::vector<Ref<CropLayer>> crops;
  for (const Ref<Module>& module : model.submodules()) {
    if (const auto crop = module.As<CropLayer>()) crops.push_back(crop);
  }
  if (crops.empty() || !model.built()) return;
  for (const Ref<CropLayer>& crop : crops) crop->PassOnInInference(true);
  try {
    model.BuildFor(model.build_specs());
  } catch (const Error&) {
    for (const Ref<CropLayer>& crop : crops) crop->PassOnInInference(false);
  }
}

Ref<Layer> RandomFlip(const std::string& mode, const AugmentationOptions& options) {
  return Make<FlipLayer>("RandomFlip", mode, options);
}

Ref<Layer> RandomCrop(int64_t height, int64_t width, const AugmentationOptions& options) {
  return Make<CropLayer>("RandomCrop", Ints{height, width}, options);
}

Ref<Layer> RandomTranslation(Interval height_factor, Interval width_factor,
                             const WarpOptions& options) {
  return Make<TranslationLayer>("RandomTranslation", height_factor, width_factor, options);
}

Ref<Layer> RandomRotation(Interval factor, const WarpOptions& options) {
  return Make<RotationLayer>("RandomRotation", factor, options);
}

Ref<Layer> RandomZoom(Interval height_factor, std::optional<Interval> width_factor,
                      const WarpOptions& options) {
  return Make<ZoomLayer>("RandomZoom", height_factor, width_factor, options);
}

Ref<Layer> RandomBrightness(Interval factor, const ToneOptions& options) {
  return Make<ToneLayer>("RandomBrightness", factor, options);
}

Ref<Layer> RandomContrast(Interval factor, const ToneOptions& options) {
  return Make<ToneLayer>("RandomContrast", factor, options);
}

}  // namespace kerf::layers
