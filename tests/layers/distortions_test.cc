// Augmentations and spectrograms that the conformance cases cannot hold to Keras, held to formulas.
#include <cmath>
#include <numbers>

#include "kerf/graph/registry.h"
#include "kerf/layers/layers.h"
#include "kerf/tensor/ops.h"
#include "tests/graph/expectations.h"

namespace kerf::test {
namespace {

Tensor Distorted(const char* class_name, const Config& options, const Tensor& images) {
  return DeserializeLayer({{"class_name", class_name}, {"config", options}})(images,
                                                                             {.training = true});
}

TEST(Equalization, SpreadsTheLevelsByTheirRanks) {
  const Array levels = Floats({1, 2, 3, 1}, {10, 10, 11, 12, 12, 200});
  EXPECT_TRUE(Near(Distorted("Equalization", Config::Object(), levels), {0, 0, 64, 191, 191, 255}));
}

TEST(RandomShear, MovesEachRowInProportionEitherWay) {
  const Tensor ramps = BroadcastTo(Reshape(Arange(9, DType::kFloat32), {9, 1}), {40, 3, 9, 1});
  const Config options = {{"x_factor", Config::List{0.5, 0.5}}, {"y_factor", 0}};
  const Tensor shifts = Distorted("RandomShear", options, ramps)[{kAll, kAll, 4, 0}] - 4;
  EXPECT_TRUE(Near(Max(Abs(Abs(shifts) - Floats({3}, {0, 0.5, 1}))), {0}));
  EXPECT_TRUE(Near(Stack({Min(shifts), Max(shifts)}), {-1, 1}));
}

TEST(STFTSpectrogram, BeginsAsTheFourierTransform) {
  const Tensor cosine =
      Cos(Reshape(Arange(8, DType::kFloat32), {1, 8, 1}) * (std::numbers::pi / 2));
  const auto spectrum = [&](const Config& window) {
    return layers::STFTSpectrogram({.mode = "real",
                                    .frame_length = 8,
                                    .window = window,
                                    .periodic = true,
                                    .scaling = std::nullopt})(cosine);
  };
  EXPECT_TRUE(Near(spectrum({}), {0, 0, 4, 0, 0}));
  EXPECT_TRUE(Near(spectrum("hann"), {0, -1, 2, -1, 0}));
}

}  // namespace
}  // namespace kerf::test
