// Attention, rotary embeddings and sampling, against their formulas.
#include "kerf/tensor/attention.h"

#include <cmath>

#include "kerf/tensor/indexing.h"
#include "kerf/tensor/jit.h"
#include "kerf/tensor/ops.h"
#include "kerf/tensor/random.h"
#include "tests/tensor/expectations.h"

namespace kerf::test {
namespace {

constexpr int64_t kSteps = 70, kHeads = 4, kKeyHeads = 2, kDepth = 6;

// For one sample, in which the key k is visible to the query q if sees(q, k).
std::vector<double> ByFormula(const Array& query, const Array& key, const Array& value,
                              const auto& sees) {
  std::vector<double> mixed(query.size());
  for (int64_t row = 0; row < kSteps * kHeads; ++row) {
    std::vector<double> weights(kSteps);
    const auto at = [&](int64_t k, int64_t d) {
      return (k * kKeyHeads + row % kHeads / (kHeads / kKeyHeads)) * kDepth + d;
    };
    double total = 0;
    for (int64_t k = 0; k < kSteps; ++k) {
      double score = 0;
      for (int64_t d = 0; d < kDepth; ++d) score += query.At(row * kDepth + d) * key.At(at(k, d));
      total += weights[k] = sees(row / kHeads, k) ? std::exp(score / std::sqrt(kDepth)) : 0;
    }
    for (int64_t k = 0; k < kSteps && total > 0; ++k) {
      for (int64_t d = 0; d < kDepth; ++d)
        mixed[row * kDepth + d] += weights[k] / total * value.At(at(k, d));
    }
  }
  return mixed;
}

class Attention : public testing::Test {
 protected:
  Array Compiled(const DotProductAttentionOptions& options) const {
    return Jit([&](const Tensor& q) { return DotProductAttention(q, key_, value_, options); })(
        query_);
  }

  const Array query_ = Noise({1, kSteps, kHeads, kDepth}),
              key_ = Noise({1, kSteps, kKeyHeads, kDepth});
  const Array value_ = Cos(9 * Tensor(key_)).ToArray();
};

TEST_F(Attention, SeesWhatItsMasksAndItsWindowLeave) {
  const auto want = [&](const auto& sees) { return ByFormula(query_, key_, value_, sees); };
  EXPECT_TRUE(Near(Compiled({}), want([](int64_t /*q*/, int64_t /*k*/) { return true; })));
  EXPECT_TRUE(Near(Compiled({.causal = true, .window = 9}),
                   want([](int64_t q, int64_t k) { return k <= q && q - k < 9; })));
  EXPECT_TRUE(Near(Compiled({.position = -3, .window = 2}),
                   want([](int64_t q, int64_t k) { return std::abs(q - 3 - k) < 2; })));
  const Tensor steps = Arange(kSteps);
  EXPECT_TRUE(Near(Compiled({.masks = {steps > 65, ExpandDims(Mod(steps, 3) > 0, 1)}}),
                   want([](int64_t q, int64_t k) { return k > 65 && q % 3 > 0; })));
}

TEST_F(Attention, WithACacheGivesEachStepWhatTheWholeSequenceDoes) {
  const Variable keys("keys", Array::Zeros(key_.shape())),
      values("values", Array::Zeros(key_.shape()));
  const auto step = Jit([&](const Tensor& q, const Tensor& k, const Tensor& v,
                            const Tensor& start) {
    keys.Assign(UpdateSlice(keys, {0, start, 0, 0}, Rotary(k, start)));
    values.Assign(UpdateSlice(values, {0, start, 0, 0}, v));
    return DotProductAttention(Rotary(q, start), keys, values, {.position = start, .causal = true});
  });
  const Tensor whole = DotProductAttention(Rotary(query_), Rotary(key_), value_, {.causal = true});
  for (int start = 0; const int count : {20, 1, 1, 47, 1}) {
    const auto part = [&](const Tensor& x) {
      return x[{kAll, Range{start, start + count}}].ToArray();
    };
    EXPECT_TRUE(Near(step(part(query_), part(key_), part(value_), start), part(whole))) << start;
    start += count;
  }
}

TEST_F(Attention, DropoutKeepsTheMeanAndDrawsAnew) {
  const Tensor ones = Ones(key_.shape());
  const auto dropped = Jit(
      [&](const Tensor& q) { return DotProductAttention(0 * q, key_, ones, {.dropout = 0.25}); });
  SetRandomSeed(1);
  const Tensor first = dropped(query_), second = dropped(query_);
  EXPECT_NEAR(Mean(first).ToArray().At(0), 1, 0.02);
  // Of a mean of kSteps draws, each 0 or 4/3.
  EXPECT_NEAR(Var(first).ToArray().At(0), 1 / 3.0 / kSteps, 0.1 / kSteps);
  EXPECT_GT(Max(Abs(first - second)).ToArray().At(0), 0.1);
}

TEST(Rotary, TurnsEachPairByItsOwnRate) {
  const Tensor turned = Rotary(Floats({1, 1, 1, 4}, {1, 0, 0, 2}), 3, 100);
  EXPECT_TRUE(Near(turned, {std::cos(3), -2 * std::sin(0.3), std::sin(3), 2 * std::cos(0.3)}));
  EXPECT_TRUE(Near(RmsNormalize(Floats({2}, {1, 7}), 0), {0.2, 1.4}));
  EXPECT_REFUSED(Rotary(Ones({1, 1, 1, 3})), "even depth");
}

TEST(Sample, DrawsAmongTheLikeliestInTheirProportions) {
  constexpr int64_t kDraws = 20'000;
  const Tensor logits = BroadcastTo(Log(Floats({4}, {0.1, 0.4, 0.2, 0.3})), {kDraws, 4});
  const std::pair<SampleOptions, std::vector<double>> cases[] = {
      {{}, {0.1, 0.4, 0.2, 0.3}},
      {{.temperature = 0}, {0, 1, 0, 0}},
      {{.temperature = 0.5}, {1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}},
      {{.top_k = 3}, {0, 4 / 9.0, 2 / 9.0, 3 / 9.0}},
      {{.top_p = 0.6}, {0, 4 / 7.0, 0, 3 / 7.0}},
      {{.top_k = 2, .top_p = 0.5}, {0, 1, 0, 0}},
  };
  SetRandomSeed(1);
  for (const auto& [options, want] : cases) {
    const Array shares = Mean(OneHot(Sample(logits, options), 4), 0).ToArray();
    for (int64_t i = 0; i < 4; ++i) EXPECT_NEAR(shares.At(i), want[i], want[i] == 0 ? 0 : 0.012);
  }
}

}  // namespace
}  // namespace kerf::test
