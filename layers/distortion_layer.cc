// The layer that a file gets for each of distortions.h. It keeps its options as they were written.
#include <fmt/format.h>

#include "formats/keras/upgrade/serialized.h"
#include "layers/builtin.h"
#include "layers/distortions.h"

namespace kerf::layers {
namespace {

class DistortionLayer : public NamedLayer {
 public:
  explicit DistortionLayer(const Distortion& kind) : NamedLayer(kind.class_name, {}), kind_(kind) {}

  void Configure(const Config& config) override {
    own_ = config;
    Config common;
    for (const char* key : {"name", "trainable", "dtype", "batch_input_shape", "input_shape"}) {
      common.Set(key, own_.Take(key));
    }
    Layer::Configure(common);
  }

  Config GetConfig() const override {
    Config config = NamedLayer::GetConfig();
    for (const auto& [key, value] : own_.members()) config.Set(key, value);
    return config;
  }

 private:
  void Build(const Shape& /*input*/) override {
    if (kind_.apply != nullptr) SeedRandomState(own_.Get<std::optional<int64_t>>("seed"));
  }

  void CheckOptions() const {
    if (kind_.apply == nullptr) {
      throw Error(
          "Kerf implements this augmentation for inference only, where it does nothing. To train, "
          "cut it out of the model.");
    }
    for (const auto& [key, value] : own_.members()) {
      if (value.is_null() || formats::IsOneOf(key, kind_.keys) ||
          formats::IsOneOf(key, "seed data_format value_range bounding_box_format"))
        continue;
      throw Error(fmt::format("Kerf does not implement its option \"{}\".", key));
    }
  }

  Tensor Call(const Tensor& images) override {
    Tensor x = Cast(images, dtype());
    if (!training() && class_name() != "AutoContrast") return x;
    CheckOptions();
    if (x.rank() != 3 && x.rank() != 4) throw Error("It takes an image, or a batch of them.");
    const int64_t channels = ChannelAxis(own_.Get("data_format", "channels_last"));
    if (images.rank() == 3) x = ExpandDims(x, 0);
    x = MoveAxis(kind_.apply(MoveAxis(x, channels, -1), own_), -1, channels);
    return images.rank() == 3 ? Squeeze(x, 0) : x;
  }

  const Distortion& kind_;
  Config own_;
};

[[maybe_unused]] const bool kRegistered = [] {
  for (const Distortion& kind : Distortions())
    RegisterBuiltin(std::string(kind.class_name),
                    [&kind] { return std::make_shared<DistortionLayer>(kind); });
  return true;
}();

}  // namespace
}  // namespace kerf::layers
