// Losses and metrics. The expected numbers are Keras 3.15's, unless a formula stands there.
#include <cmath>

#include "kerf/tensor/gradient.h"
#include "kerf/tensor/jit.h"
#include "kerf/tensor/nn.h"
#include "kerf/tensor/ops.h"
#include "kerf/training/losses/losses.h"
#include "kerf/training/metrics/metrics.h"
#include "tests/formats/matchers.h"

namespace kerf {
namespace {

Array Targets() { return Array({2, 3}, {0.0f, 1.0f, 0.0f, 1.0f, 0.0f, 0.0f}); }
Array Labels() { return Array({2}, {1, 0}); }
Array Predictions() { return Array({2, 3}, {0.2f, 0.5f, 0.3f, 0.1f, 0.3f, 0.6f}); }
Array Weights() { return Array({2}, {0.5f, 2.0f}); }

TEST(Losses, GiveKerassValues) {
  const std::pair<Loss, std::vector<double>> cases[] = {
      {"mse", {0.4516667}},
      {losses::MeanSquaredError({.reduction = "sum"}), {0.9033334}},
      {losses::MeanAbsoluteError({.reduction = "mean_with_sample_weight"}), {0.5466667}},
      {losses::MeanAbsoluteError({.reduction = "none"}), {0.1666667, 1.2}},
      {losses::Huber({.delta = 0.4}), {0.1770833}},
      {losses::CosineSimilarity(), {-0.3502187}},
      {losses::LogCosh(), {0.2067958}},
      {losses::Poisson(), {1.241957}},
      {losses::KLDivergence(), {2.475868}},
      {losses::Hinge(), {1.516667}},
      {losses::SquaredHinge(), {1.968333}},
      {losses::CategoricalHinge(), {1.7}},
      {losses::MeanSquaredLogarithmicError(), {0.2311189}},
      {losses::BinaryCrossentropy({.label_smoothing = 0.1}), {1.277981}},
      {"categorical_crossentropy", {2.475872}},
      {losses::CategoricalCrossentropy({.from_logits = true}), {1.588244}},
      {losses::BinaryFocalCrossentropy({.gamma = 1.5, .from_logits = true}), {0.4410101}},
      {losses::CategoricalFocalCrossentropy({.alpha = 0.5}), {0.9542078}},
  };
  for (const auto& [loss, expected] : cases) {
    const Tensor value = Loss(loss.GetConfig())(Targets(), Predictions(), Weights());
    EXPECT_THAT(Values(value.ToArray()), AreNear(expected)) << loss.GetConfig().ToJson();
  }
}

TEST(Losses, LeaveOutAnIgnoredClass) {
  const Loss loss = losses::SparseCategoricalCrossentropy({.ignore_class = 0});
  EXPECT_NEAR(loss(Labels(), Predictions(), Weights()).ToArray().At(0), 0.3465736, 1e-6);
}

TEST(Losses, SparseFocalWeighsEachClassAndRefusesWhatNamesNone) {
  const auto focal = [](std::vector<double> alpha, const Array& labels) {
    return losses::SparseCategoricalFocalCrossentropy({std::move(alpha)})(labels, Predictions())
        .ToArray()
        .At(0);
  };
  EXPECT_NEAR(focal({3, 5, 7}, Labels()),
              -(5 * 0.25 * std::log(0.5) + 3 * 0.81 * std::log(0.1)) / 2, 1e-6);
  EXPECT_THAT([&] { focal({3, 5}, Labels()); }, Refuses("2 numbers, but there are 3 classes"));
  EXPECT_THAT([&] { focal({1}, Array({2}, {1, 3})); }, Refuses("none of the 3 classes"));
}

TEST(Losses, TakeClassesAlongAnyAxis) {
  const Loss loss = losses::SparseCategoricalCrossentropy({.axis = 0});
  EXPECT_NEAR(loss(Labels(), Transpose(Predictions())).ToArray().At(0),
              -(std::log(0.5) + std::log(0.1)) / 2, 1e-6);
}

TEST(Losses, AverageOverTheStepsThatAreNotMasked) {
  const auto masked_error = Jit(
      [](const Tensor& p) { return Loss("mae")(ZerosLike(p), p.WithMask(Squeeze(p, -1) < 100)); });
  EXPECT_EQ(masked_error(Array({1, 3, 1}, {1.0f, 3.0f, 500.0f})).At(0), 2);
}

// Computed from the probabilities, these losses would be clipped to 16, with no gradient.
TEST(Losses, WorkFromTheLogitsOfASaturatedActivation) {
  const Array logits({1, 2}, {100.0f, -100.0f});
  const Array wrong({1, 2}, {0.0f, 1.0f});
  const struct {
    std::function<Tensor(const Tensor&)> loss;
    double value;
    std::vector<double> gradient;
  } cases[] = {
      {[&](const Tensor& z) { return Loss("categorical_crossentropy")(wrong, Softmax(z)); },
       200,
       {1, -1}},
      {[](const Tensor& z) {
         return Loss("sparse_categorical_crossentropy")(Ones({1}), Softmax(z));
       },
       200,
       {1, -1}},
      {[&](const Tensor& z) { return Loss("bce")(wrong, Sigmoid(z)); }, 100, {0.5, -0.5}},
      // Keras squeezes these predictions, and so loses their logits.
      {[&](const Tensor& z) { return Loss("bce")(wrong, Sigmoid(ExpandDims(z, -1))); },
       16.03024,
       {0, 0}},
  };
  for (const auto& [loss, value, gradient] : cases) {
    const auto result = Jit(ValueAndGrad(loss))(logits);
    EXPECT_NEAR(result.first.At(0), value, 1e-4);
    EXPECT_THAT(Values(result.second), AreNear(gradient));
  }
}

TEST(Losses, RefuseWhatDoesNotFit) {
  EXPECT_THAT([] { Loss("ctc"); }, Refuses("loss \"ctc\"", "MeanSquaredError"));
  EXPECT_THAT([] { losses::Hinge({.reduction = "max"}); }, Refuses("reduction"));
  EXPECT_THAT([] { Loss("mse")(Ones({3}), Ones({3, 3})); }, Refuses("(3,)", "(3, 3)"));
  EXPECT_THAT([] { Loss("mse")(Targets(), Targets(), Ones({3})); }, Refuses("Sample weights"));
  EXPECT_THAT([] { Loss("categorical_crossentropy")(Labels(), Predictions()); },
              Refuses("sparse_categorical_crossentropy"));
  EXPECT_THAT([] { Loss("sparse_categorical_crossentropy")(Targets(), Predictions()); },
              Refuses("one-hot"));
}

TEST(Metrics, GiveKerassValuesOverTwoBatches) {
  const std::pair<Ref<Metric>, std::vector<double>> cases[] = {
      {metrics::BinaryAccuracy({.threshold = 0.25}), {0.2857143}},
      {metrics::TopKCategoricalAccuracy({.k = 2}), {0.4285714}},
      {metrics::Precision({.thresholds = 0.25}), {0.2142857}},
      {metrics::Recall({.thresholds = 0.25}), {0.4285714}},
      {metrics::Precision({.thresholds = 0.25, .class_id = 1}), {0.4285714}},
      {metrics::AUC(), {0.2346939}},
      {metrics::AUC({.num_thresholds = 10, .curve = "PR"}), {0.2207065}},
      {GetMetric("accuracy"), {0.1428571}},
      {GetMetric("categorical_accuracy"), {0.1428571}},
      {GetMetric("root_mean_squared_error"), {0.5830952}},
      {GetMetric("cosine_similarity"), {0.3265038}},
      {GetMetric("log_cosh_error"), {0.1564926}},
      {GetMetric("mae"), {0.5238096}},
      {GetMetric("categorical_crossentropy"), {1.758776}},
      {metrics::Precision({.thresholds = {0.15, 0.4}}), {0.2, 0.1428571}},
      {metrics::Precision({.top_k = 2}), {0.2142857}},
      {metrics::Recall({.thresholds = 0.35, .top_k = 2}), {0.1428571}},
      {metrics::TruePositives({.thresholds = 0.25}), {1.5}},
      {metrics::TrueNegatives({.thresholds = 0.25}), {1.5}},
      {metrics::FalsePositives({.thresholds = {0.25, 0.55}}), {5.5, 3}},
      {metrics::FalseNegatives(), {3.5}},
      {metrics::PrecisionAtRecall(0.3, {9}), {0.3333333}},
      {metrics::RecallAtPrecision(0.1, {9}), {1}},
      {metrics::SensitivityAtSpecificity(0.2, {9}), {0.4285714}},
      {metrics::SpecificityAtSensitivity(0.3, {9}), {0.2142857}},
      {metrics::AUC({.summation_method = "minoring", .thresholds = {0.45, 0.15, 0.25}}),
       {0.1428571}},
      {metrics::AUC({10, "PR", "majoring"}), {0.2721088}},
      {metrics::AUC({.label_weights = {{1, 2, 3}}}), {0.20625}},
      {metrics::AUC({.multi_label = true, .label_weights = {{1, 2, 3}}}), {0.2777778}},
      {metrics::AUC({.num_thresholds = 10, .curve = "PR", .multi_label = true}), {0.3833838}},
      {GetMetric("f1_score"), {0, 0.4999999, 0}},
      {metrics::F1Score({"micro"}), {0.1428571}},
      {metrics::F1Score({"weighted", 0.25}), {0.2571429}},
      {metrics::FBetaScore(2, {"macro", 0.25}), {0.2631579}},
      {GetMetric("r2_score"), {-0.2841666}},
      {metrics::R2Score({"variance_weighted_average", 2}), {-0.9016666}},
      {metrics::R2Score({std::nullopt}), {-0.925, 0.0725, 0}},
  };
  for (const auto& [original, expected] : cases) {
    const Ref<Metric> metric = GetMetric(original->Serialize());
    EXPECT_EQ(metric->name(), original->name());
    metric->Update(Targets(), Targets());
    metric->Reset();
    metric->Update(Targets(), Predictions(), Weights());
    metric->Update(Targets().Rows(0, 1), Predictions().Rows(1, 2));
    EXPECT_THAT(Values(metric->Result().ToArray()), AreNear(expected, 1e-6))
        << metric->Serialize().ToJson();
  }
}

TEST(Metrics, AccuracyGoesByTheShapes) {
  const std::pair<Array, Array> half_right[] = {
      {Labels(), Predictions()},
      {Labels().Reshape({2, 1}), Predictions()},
      {Targets(), Predictions()},
      {Labels(), Array({2, 1}, {0.9f, 0.8f})},
  };
  for (const auto& [y, p] : half_right) {
    const Ref<Metric> accuracy = GetMetric("accuracy");
    accuracy->Update(y, p);
    EXPECT_EQ(accuracy->Result().ToArray().At(0), 0.5) << ShapeToString(y.shape());
  }
}

TEST(Metrics, RefuseOptionsThatAreNotImplemented) {
  EXPECT_THAT([] { GetMetric("pearson"); }, Refuses("metric \"pearson\""));
  EXPECT_THAT([] { GetMetric("mean_io_u"); }, Refuses("num_classes"));
  EXPECT_THAT([] { metrics::IoU(2, 5); }, Refuses("target_class_ids"));
  EXPECT_THAT([] { metrics::AUC({.curve = "PRGAIN"}); }, Refuses("AUC", "curve"));
  EXPECT_THAT([] { metrics::TruePositives({.top_k = 2}); }, Refuses("TruePositives", "top_k"));
  EXPECT_THAT([] { metrics::F1Score()->Update(Labels(), Predictions()); }, Refuses("one-hot"));
}

TEST(SparseLabels, ThatNameNoClassFailALossUnlessIgnoredAndMissInAMetric) {
  const Array p = Predictions();
  const auto loss = Jit([](const Tensor& y, const Tensor& odds) {
    return losses::SparseCategoricalCrossentropy({.ignore_class = 255})(y, odds);
  });
  EXPECT_NEAR(loss(Array({2}, {1, 255}), p).At(0), -std::log(0.5), 1e-6);
  EXPECT_THAT([&] { loss(Array({2}, {2, 3}), p); },
              Refuses("The label 3 names none of the 3 classes"));
  EXPECT_THAT([&] { loss(Array({2}, {-1, 0}), p); }, Refuses("The label -1"));
  EXPECT_THAT([&] { loss(Array({2}, {0.0f, std::nanf("")}), p); }, Refuses("The label nan"));

  const Ref<Metric> top = metrics::SparseTopKCategoricalAccuracy({.k = 1});
  Jit([&](const Tensor& y) { top->Update(y, p); })(Array({2}, {1, -1}));
  EXPECT_EQ(top->Result().ToArray().At(0), 0.5);
}

}  // namespace
}  // namespace kerf
