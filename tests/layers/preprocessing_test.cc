// Preprocessing that the conformance cases cannot show, since it draws at random or needs
// TensorFlow. Fixed values are those of Keras 3.15 on TensorFlow 2.19.
#include <algorithm>
#include <set>

#include "kerf/graph/network.h"
#include "kerf/graph/registry.h"
#include "kerf/layers/layers.h"
#include "kerf/tensor/ops.h"
#include "layers/adaptable.h"
#include "tests/graph/expectations.h"

namespace kerf::test {
namespace {

namespace L = layers;

void AdaptTo(const Ref<Layer>& layer, const std::vector<Array>& batches) {
  layer->BuildFor(TensorSpec{batches[0].shape(), batches[0].dtype()});
  auto& adaptable = dynamic_cast<L::Adaptable&>(*layer);
  adaptable.BeginAdapt();
  for (const Array& batch : batches) adaptable.AdaptTo(batch);
  adaptable.EndAdapt();
}

Ref<Layer> Reloaded(const Ref<Layer>& layer) { return DeserializeLayer(SerializeLayer(*layer)); }

TEST(Resizing, HasTensorFlowsOtherFilters) {
  const std::pair<const char*, std::vector<double>> kCases[] = {
      {"area", {2.2, 3.6, 6.2}},
      {"area", {1, 2.8, 3.6, 2, 6.8, 6.8, 5}},
      {"gaussian", {1.213, 2.703056, 3.333422, 2.852056, 6.176725, 6.648158, 5.213}},
      {"mitchellcubic", {1.982072, 2.444446, 6.069721}},
      {"nearest", {1, 4, 4, 2, 8, 8, 5}}};
  for (const auto& [name, want] : kCases) {
    const Ref<Layer> layer = L::Resizing(1, std::ssize(want), {.interpolation = name});
    EXPECT_TRUE(Near(layer(Floats({1, 1, 5, 1}, {1, 4, 2, 8, 5})), want)) << name;
  }
}

TEST(IntegerLookup, NumbersTokensAsKerasDoes) {
  const std::pair<L::IntegerLookupOptions, std::vector<double>> kCases[] = {
      {{}, {3, 1, 1, 0, 5, 2, 0, 4}},
      {{.max_tokens = 6, .num_oov_indices = 2, .mask_token = 0}, {5, 3, 3, 1, 0, 4, 2, 2}},
      {{.mask_token = 0, .output_mode = "count"}, {1, 2, 0, 1, 0, 1, 0, 1, 0, 1}},
      {{.max_tokens = 7, .output_mode = "tf_idf", .pad_to_max_tokens = true},
       {0.782405, 1.386294, 0, 0.693147, 0, 0, 0, 0.782405, 0, 0.693147, 0, 0.916291, 0.916291,
        0}}};
  const Array tokens = Integers({2, 4}, {3, 7, 7, 4, 0, 9, -5, 5});
  for (const auto& [options, want] : kCases) {
    const Ref<Layer> lookup = L::IntegerLookup(options);
    AdaptTo(lookup, {Integers({2, 3}, {7, 7, 3, 9, 3, 7}), Integers({1, 3}, {0, 5, 9})});
    EXPECT_TRUE(Near(lookup(tokens), want)) << options.output_mode;
    EXPECT_TRUE(Near(Reloaded(lookup)(tokens), want)) << options.output_mode;
  }
  const Ref<Layer> back =
      L::IntegerLookup({.mask_token = 0, .vocabulary = {12, 36, 42}, .invert = true});
  EXPECT_TRUE(Near(back(Integers({1, 5}, {0, 1, 2, 4, 5})), {0, -1, 12, 42, -1}));
}

TEST(IntegerLookup, RefusesTokensThatItCannotNumber) {
  const Ref<Layer> strict = L::IntegerLookup({.num_oov_indices = 0, .vocabulary = {8, 4}});
  EXPECT_TRUE(Near(strict(Integers({2}, {4, 8})), {1, 0}));
  EXPECT_REFUSED(strict(Integers({2}, {4, 5})), "The token 5 is not in the vocabulary");
  EXPECT_REFUSED(L::IntegerLookup({.vocabulary = {1, 1}})(Input({1})), "in its vocabulary twice");
  EXPECT_REFUSED(L::IntegerLookup({.max_tokens = 2, .vocabulary = {1, 2}}), "max_tokens");
  EXPECT_REFUSED(L::IntegerLookup()(Integers({1}, {1})), "Adapt it first");
}

TEST(Discretization, AdaptsToKerassQuantiles) {
  const Array samples = Square(Mod(Arange(1000) * 37, 1000) / 10).ToArray();
  const Ref<Layer> bins = L::Discretization({.num_bins = 4});
  const Array x = Floats({3}, {620, 621, 9000});
  EXPECT_REFUSED(bins(x), "Adapt it first");
  AdaptTo(bins, {samples.Rows(0, 600), samples.Rows(600, 1000)});
  EXPECT_TRUE(Near(Array({3}, bins->GetConfig().Get<std::vector<double>>("bin_boundaries")),
                   {620.009888, 2500.079834, 5640.050781}));
  EXPECT_TRUE(Near(bins(x), {0, 1, 3}));
}

TEST(Normalization, AdaptsToTheMomentsOfAllBatches) {
  const Array samples = Noise({5, 2, 3, 4});
  const Ref<Layer> norm = L::Normalization({.axis = {1, 3}});
  AdaptTo(norm, {samples.Rows(0, 4), samples.Rows(4, 5)});
  EXPECT_TRUE(Near(norm->weights()[0], Mean(samples, {0, 2}).ToArray()));
  EXPECT_TRUE(Near(norm->weights()[1], Var(samples, {0, 2}).ToArray()));
}

// The first element of each image that training makes of copies of one.
std::vector<double> Corners(const Ref<Layer>& layer, const Array& image, int64_t copies = 200) {
  const Array batch = Repeat(ExpandDims(image, 0), copies, 0).ToArray();
  return Tensor(layer(batch, {.training = true}))[{kAll, 0, 0, 0}].ToArray().ToVector<double>();
}

TEST(Augmentation, FlipsEachImageOnItsOwn) {
  const Array image = Floats({2, 2, 1}, {1, 2, 3, 4});
  const std::pair<const char*, std::set<double>> kCases[] = {
      {"horizontal", {1, 2}}, {"vertical", {1, 3}}, {"horizontal_and_vertical", {1, 4}}};
  for (const auto& [mode, want] : kCases) {
    const std::vector<double> corners = Corners(L::RandomFlip(mode, {.seed = 1}), image);
    EXPECT_EQ(std::set(corners.begin(), corners.end()), want) << mode;
  }
  const Config keras2 = {{"seed", 1}, {"legacy_draws", true}};
  const std::vector<double> corners =
      Corners(DeserializeLayer({{"class_name", "RandomFlip"}, {"config", keras2}}), image);
  EXPECT_EQ(std::set(corners.begin(), corners.end()), std::set<double>({1, 2, 3, 4}));
}

TEST(Augmentation, CropsAnywhereInTrainingAndResizesTheMiddleOtherwise) {
  const Array image = Floats({2, 4, 1}, {1, 2, 3, 4, 5, 6, 7, 8});
  const Ref<Layer> crop = L::RandomCrop(1, 1, {.seed = 1});
  std::set<double> seen;
  for (int i = 0; i < 100; ++i) seen.insert(crop(image, {.training = true}).At(0));
  EXPECT_EQ(seen, std::set<double>({1, 2, 3, 4, 5, 6, 7, 8}));
  EXPECT_TRUE(Near(crop(image), Floats({1, 1, 1}, {(2 + 3 + 6 + 7) / 4.0})));
}

TEST(Augmentation, DrawsOverTheWholeOfItsInterval) {
  struct Case {
    Ref<Layer> layer;
    double least, most;
  };
  const Case kCases[] = {
      {L::RandomBrightness({-0.1, 0.5}, {.value_range = {0, 40}, .seed = 1}), 10 - 4, 10 + 20},
      {L::RandomBrightness(0.5, {.value_range = {0, 20}, .seed = 1}), 0, 20},
      {L::RandomContrast(0.5, {.seed = 1}), 20 - 15, 20 - 5},
      {Reloaded(L::RandomContrast({0.2, 0.5}, {.seed = 1})), 20 - 15, 20 - 8},
      {L::RandomTranslation(0, {-0.5, 0}, {.seed = 1}), 10, 30},
      {L::RandomZoom({-0.5, 0}, {}, {.seed = 1}), 10, 15}};
  for (const auto& [layer, least, most] : kCases) {
    SCOPED_TRACE(layer->name());
    const auto [low, high] = std::ranges::minmax(Corners(layer, Floats({1, 2, 1}, {10, 30})));
    EXPECT_NEAR(low, least, 0.03 * (most - least));
    EXPECT_NEAR(high, most, 0.03 * (most - least));
  }
}

TEST(Layers, ThatKerfCanOnlyRunRefuseToTrain) {
  const Ref<Layer> layer =
      DeserializeLayer({{"class_name", "MixUp"}, {"config", {{"alpha", 0.5}}}});
  EXPECT_EQ(layer->GetConfig()["alpha"], Config(0.5));
  EXPECT_REFUSED(layer(Noise({1, 2, 2, 3}), {.training = true}), "train");
}

}  // namespace
}  // namespace kerf::test
