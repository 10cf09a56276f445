// Winograd's inner product against sums in float64, on any processor.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <random>

#include "ir/builder.h"
#include "ir/interpreter.h"
#include "ir/text.h"
#include "runtime/compile.h"
#include "runtime/compiler.h"
#include "tests/runtime/oracle.h"

namespace kerf::runtime {
namespace {

using ir::Value;

Array Normal(const Shape& shape, float deviation = 1) {
  static std::minstd_rand random(1);
  Array array = Array::Zeros(shape);
  for (float& x : array.values<float>()) x = std::normal_distribution<float>(0, deviation)(random);
  return array;
}

// Of a function of an input and of variables.
class Compiled {
 public:
  Compiled(const Shape& input, const std::vector<Array>& weights,
           const std::function<Value(const std::vector<Value>&)>& build, bool pairs = true)
      : weights_(weights) {
    std::vector<Value> parameters = {function_.AddInput({.shape = input})};
    std::vector<std::shared_ptr<Storage>> variables;
    for (const Array& weight : weights) {
      parameters.push_back(function_.AddVariable({.shape = weight.shape()}));
      variables.push_back(std::make_shared<Storage>(weight));
    }
    function_.AddResult(build(parameters));
    codegen::Machine machine = codegen::HostMachine(3);
    machine.cache_bytes = 1 << 20;
    FavourPairs(machine);
    const Compiler compiler({.backend = Backend::kLlvm,
                             .winograd = pairs,
                             .cache = false,
                             .disabled_passes = {"lower-convolutions"}},
                            machine);
    const auto planned = compiler.Plan(function_);
    text_ = ir::Print(*planned);
    EXPECT_EQ(text_.find("kernel=pairs") != std::string::npos, pairs) << text_;
    executable_ = NativeExecutable(SignatureOf(function_), compiler.Link(planned));
    runner_ = Checked(executable_->Bind(variables));
  }

  std::vector<double> operator()(const Array& x) const {
    return Checked(executable_->Call(*runner_, std::vector{x}))[0].ToVector<double>();
  }

  std::vector<double> Exact(const Array& x) const {
    std::vector<Array> arguments = ir::Join({x}, weights_);
    for (Array& argument : arguments) argument = argument.AsType(DType::kFloat64);
    return ir::Interpret(*ir::InFloat64(function_), arguments).results[0].ToVector<double>();
  }

  // The root mean square, over that of the result.
  double Error(const Array& x) const {
    const std::vector<double> got = (*this)(x), want = Exact(x);
    double errors = 0, squares = 0;
    for (size_t i = 0; i < want.size(); ++i)
      errors += std::pow(got[i] - want[i], 2), squares += want[i] * want[i];
    return std::sqrt(errors / squares);
  }

  const std::string& text() const { return text_; }

 private:
  ir::Function function_;
  std::vector<Array> weights_;
  std::string text_;
  std::shared_ptr<const Executable> executable_;
  std::unique_ptr<Runner> runner_;
};

Value Dense(const std::vector<Value>& in) { return ir::Dot(in[0], in[1], {{1}, {0}}); }

// Every element, to so many digits of its own.
void ExpectDigits(const std::vector<double>& got, const std::vector<double>& want, double error) {
  for (size_t i = 0; i < want.size(); ++i)
    ASSERT_NEAR(got[i], want[i], error * std::abs(want[i])) << i;
}

TEST(Pairs, RoundAtMostTwiceAsMuchAsPlainProducts) {
  for (const auto [rows, depth, columns] :
       {std::array<int64_t, 3>{37, 1000, 70}, {130, 49, 33}, {19, 194, 300}}) {
    // Features of all sizes, as in a table, none of them negative, and weights that make up for it.
    Array x = Normal({rows, depth}), w = Normal({depth, columns}, 0.02);
    const auto size = [](int64_t k) { return std::pow(10.0F, static_cast<float>(k % 13 - 6)); };
    for (int64_t i = 0; i < x.size(); ++i)
      x.data<float>()[i] = std::abs(x.data<float>()[i]) * size(i % depth);
    for (int64_t i = 0; i < w.size(); ++i) w.data<float>()[i] /= size(i / columns);
    EXPECT_LT(Compiled(x.shape(), {w}, Dense).Error(x),
              2 * Compiled(x.shape(), {w}, Dense, /*pairs=*/false).Error(x))
        << depth;
  }
}

TEST(Pairs, LeaveQuietBandsTheirDigitsUnderAFilterBank) {
  Array x = Normal({20, 200}), w = Array::Zeros({200, 50});
  for (int64_t i = 0; i < x.size(); ++i)
    x.data<float>()[i] = std::abs(x.data<float>()[i]) * std::pow(0.8F, static_cast<float>(i % 200));
  for (int64_t k = 0; k < 200; ++k) w.data<float>()[k * 50 + k / 4] = 0.3;
  const Compiled bank(x.shape(), {w}, Dense);
  ExpectDigits(bank(x), bank.Exact(x), 1e-6);
}

TEST(Pairs, LetOneHotRowsPickExactly) {
  Array x = Array::Zeros({21, 150});
  for (int64_t row = 0; row < 20; ++row) x.data<float>()[row * 150 + row * 7] = 1;
  const Compiled table(x.shape(), {Normal({150, 60}, 1000)}, Dense);
  EXPECT_EQ(table(x), table.Exact(x));
}

TEST(Pairs, KeepEachRowToItself) {
  constexpr int64_t kDepth = 100, kColumns = 40;
  Array w = Normal({kDepth, kColumns}, 0.01);
  for (float& weight : w.values<float>()) weight = 0.01F + std::abs(weight);
  const Array x = Normal({20, kDepth});
  const Compiled dense(x.shape(), {w}, Dense);
  const Array changed = x.Clone();
  const auto row = [&](int64_t number) {
    return std::span(const_cast<float*>(changed.data<float>()) + number * kDepth, kDepth);
  };
  std::ranges::fill(row(0), 0);
  std::ranges::fill(row(1), 1e-30);
  row(2)[7] = std::numeric_limits<float>::lowest();
  row(3)[50] = INFINITY;
  row(4)[99] = NAN;
  const std::vector<double> before = dense(x), after = dense(changed), want = dense.Exact(changed);
  ExpectDigits(after, {want.begin(), want.begin() + 3 * kColumns}, 1e-6);
  EXPECT_THAT(std::span(after).subspan(3 * kColumns, kColumns), testing::Each(INFINITY));
  EXPECT_THAT(std::span(after).subspan(4 * kColumns, kColumns), testing::Each(testing::IsNan()));
  EXPECT_TRUE(std::equal(after.begin() + 5 * kColumns, after.end(), before.begin() + 5 * kColumns));
}

TEST(Pairs, IgnoreWhatMeetsOnlyZerosAndPassOnANan) {
  Array x = Normal({8, 64}), w = Normal({64, 48});
  for (int64_t i = 0; i < 8; ++i) x.data<float>()[i * 64 + 3] = 1e30;
  std::fill_n(w.data<float>() + int64_t{3} * 48, 48, 0);
  EXPECT_LT(Compiled(x.shape(), {w}, Dense).Error(x), 1e-6);
  w.data<float>()[5] = NAN;
  const std::vector<double> y = Compiled(x.shape(), {w}, Dense)(x);
  for (size_t i = 0; i < y.size(); ++i) EXPECT_EQ(std::isnan(y[i]), i % 48 == 5) << i;
}

TEST(Pairs, TakeConvolutionsWithTheirProloguesAndPooling) {
  const Array x = Normal({2, 15, 13, 10});
  const Compiled pooled(x.shape(), {Normal({3, 2, 10, 21})}, [](auto& in) {
    return ir::MaxPool(ir::Conv(in[0], in[1], {{2, 1}, {}, {1, 1}, {1, 0}}), {2, 2}, {{2, 2}});
  });
  EXPECT_LT(pooled.Error(x), 1e-6);
  const Compiled activated(x.shape(), {Normal({1, 1, 10, 32}), Normal({10})}, [](auto& in) {
    return ir::Conv(ir::Apply(ir::Op::kRelu, {in[0] + in[2]}), in[1], {});
  });
  EXPECT_LT(activated.Error(x), 1e-6);
  EXPECT_THAT(activated.text(), testing::ContainsRegex("kernel=pairs.*\n(.*\n){2}.* = relu"));
}

// Where this processor takes pairs, the check has to undo the scales of their layout.
TEST(Pairs, AreCheckedLikeAnyKernel) {
  ir::Function function;
  const Value x = function.AddInput({.shape = {100, 200}});
  function.AddResult(Dense({x, function.AddVariable({.shape = {200, 250}})}));
  const auto executable = Checked(Compile(function, {.cache = false, .check = true}));
  const auto runner =
      Checked(executable->Bind({std::make_shared<Storage>(Normal({200, 250}, 0.1))}));
  EXPECT_TRUE(executable->Call(*runner, std::vector{Normal({100, 200})}).ok());
}

}  // namespace
}  // namespace kerf::runtime
