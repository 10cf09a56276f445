// A NaN, or a no-data value, reaches the outputs that depend on it and no others.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <functional>
#include <limits>
#include <random>

#include "ir/builder.h"
#include "ir/interpreter.h"
#include "ir/text.h"
#include "runtime/compile.h"
#include "runtime/compiler.h"

namespace kerf::runtime {
namespace {

using ir::Op;
using ir::Value;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

Array Uniform(const Shape& shape, float low, float high) {
  static std::mt19937 random;
  Array array = Array::Uninitialized(shape);
  for (float& x : array.values<float>()) x = std::uniform_real_distribution(low, high)(random);
  return array;
}

// A function of an input and of weights, and the interpreter's answers for it.
class Trial {
 public:
  Trial(const Shape& input, const Shape& weights, const std::function<Value(Value, Value)>& formula)
      : weights_(Uniform(weights, -0.1, 0.1)) {
    const Value x = function_.AddInput({.shape = input});
    function_.AddResult(formula(x, function_.AddVariable({.shape = weights})));
  }

  std::string Plan(const RuntimeOptions& options) const {
    return ir::Print(*Compiler(options).Plan(function_));
  }

  // Outputs that owe nothing to the odd value are held to their own scale, and the others to its.
  void Expect(const std::vector<Array>& inputs, const Array& plain, RuntimeOptions options) const {
    options.cache = false;
    const auto executable = Compile(function_, options).value();
    const auto runner = executable->Bind({std::make_shared<Storage>(weights_)}).value();
    const Array usual = Interpreted(plain);
    for (const Array& input : inputs) {
      const Array got = executable->Call(*runner, {&input, 1}).value()[0];
      const Array want = Interpreted(input);
      double largest = 1;
      for (const float y : want.values<float>()) largest = std::fmax(largest, std::abs(y));
      int64_t reached = 0;
      for (int64_t i = 0; i < want.size(); ++i) {
        const bool is_reached = want.At(i) != usual.At(i);
        reached += is_reached;
        if (std::isnan(want.At(i))) {
          ASSERT_TRUE(std::isnan(got.At(i))) << i;
        } else {
          ASSERT_NEAR(got.At(i), want.At(i), 1e-4 * (is_reached ? largest : 1)) << i;
        }
      }
      EXPECT_GT(reached, 0);
    }
  }

 private:
  Array Interpreted(const Array& input) const {
    return ir::Interpret(function_, {input, weights_}).results[0];
  }

  ir::Function function_;
  Array weights_;
};

Array With(const Array& array, int64_t first, int64_t count, float value) {
  Array changed = array.Clone();
  std::fill_n(changed.data<float>() + first, count, value);
  return changed;
}

TEST(Nan, PassesThroughEveryActivationOnEveryBackend) {
  const Array x = Uniform({16, 96}, -1, 1);
  std::vector<std::function<Value(Value)>> activations = {
      [](Value y) { return Apply(Op::kMax, {y, ScalarLike(y, -1)}); },
      [](Value y) { return Apply(Op::kMin, {ScalarLike(y, 1), y}); }};
  for (const Op op : {Op::kRelu, Op::kRelu6, Op::kTanh, Op::kSigmoid, Op::kSilu, Op::kGelu,
                      Op::kGeluTanh, Op::kAbs}) {
    activations.emplace_back([op](Value y) { return Apply(op, {y}); });
  }
  for (const auto& activation : activations) {
    const Trial dense(x.shape(), {96, 40},
                      [&](Value in, Value w) { return activation(ir::Dot(in, w, {{1}, {0}})); });
    EXPECT_THAT(dense.Plan({Backend::kOneDnn}), testing::HasSubstr("onednn"));
    for (const Backend backend : {Backend::kOneDnn, Backend::kLlvm}) {
      dense.Expect({With(x, 200, 1, kNan)}, x, {backend});
    }
  }
}

TEST(Nan, WinsInMaxPoolingFromEveryPlaceInTheWindow) {
  const Array x = Uniform({1, 6, 6, 16}, -1, 1);
  std::vector<Array> inputs;
  for (const int64_t pixel : {0, 1, 6, 7, 35}) inputs.push_back(With(x, pixel * 16 + 3, 1, kNan));
  const Trial alone(x.shape(), {1}, [](Value in, Value) {
    return ir::MaxPool(in, {3, 3}, {.strides = {2, 2}, .low = {1, 1}, .high = {1, 1}});
  });
  const Trial fused(x.shape(), {1, 1, 16, 16}, [](Value in, Value w) {
    return ir::MaxPool(Apply(Op::kRelu, {ir::Conv(in, w, {})}), {2, 2}, {{2, 2}});
  });
  for (const Backend backend : {Backend::kOneDnn, Backend::kLlvm}) {
    alone.Expect(inputs, x, {backend});
    fused.Expect(inputs, x, {backend});
  }
}

TEST(Winograd, KeepsANoDataPixelWithinItsWindows) {
  constexpr int64_t kChannels = 32;
  const Array x = Uniform({2, 18, 15, kChannels}, 0, 1);
  std::vector<Array> inputs = {With(x, 100 * kChannels + 5, 1, kNan), With(x, 0, kChannels, 1e7),
                               With(x, 538 * kChannels + 31, 1, -9999),
                               With(x, 200 * kChannels, 90 * kChannels, 1e20)};
  const ir::Window same = {.low = {1, 1}, .high = {1, 1}};
  const Trial ragged(x.shape(), {3, 3, kChannels, 41},
                     [&](Value in, Value w) { return ir::Conv(in, w, same); });
  const Trial pooled(x.shape(), {3, 3, kChannels, 32}, [](Value in, Value w) {
    return ir::MaxPool(Apply(Op::kAbs, {ir::Conv(in, w, {})}), {2, 2}, {{2, 2}});
  });
  const Trial residual(x.shape(), {3, 3, kChannels, kChannels},
                       [&](Value in, Value w) { return ir::Conv(in, w, same) + ir::Tanh(in); });
  for (const Trial* trial : {&ragged, &pooled, &residual}) {
    EXPECT_THAT(trial->Plan({}), testing::HasSubstr("winograd(side=4"));
    trial->Expect(inputs, x, {.threads = 3});
  }
}

TEST(Winograd, AlongASequenceKeepsANoDataStepWithinItsWindows) {
  constexpr int64_t kChannels = 192;
  const Array x = Uniform({1, 803, kChannels}, -1, 1);
  const std::vector<Array> inputs = {With(x, 9 * kChannels, 1, 2),
                                     With(x, 30 * kChannels + 5, 1, kNan),
                                     With(x, 0, kChannels, 1e7)};
  setenv("KERF_MAX_ISA", "avx2", /*replace=*/1);  // Or a machine might rather multiply in pairs.
  for (const auto& [taps, dilation] :
       {std::pair<int64_t, int64_t>{3, 1}, {5, 2}, {7, 1}, {11, 3}}) {
    const ir::Window window = {.dilations = {dilation}, .low = {taps * dilation / 2}, .high = {1}};
    const Trial trial(x.shape(), {taps, kChannels, 160},
                      [&](Value in, Value w) { return ir::Conv(in, w, window); });
    EXPECT_THAT(trial.Plan({.threads = 2}), testing::HasSubstr(" = if ")) << taps;
    trial.Expect(inputs, x, {.threads = 2});
  }
  unsetenv("KERF_MAX_ISA");
}

}  // namespace
}  // namespace kerf::runtime
