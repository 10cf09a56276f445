// Passes that save work in patterns which random programs seldom have. Each program is held to the
// interpreter, and its plan must show the saving.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "ir/builder.h"
#include "ir/text.h"
#include "runtime/compiler.h"
#include "tests/runtime/oracle.h"

namespace kerf::runtime {
namespace {

using ir::Op;
using ir::Value;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class Savings : public testing::Test {
 protected:
  Value Add(const Array& argument, bool is_variable) {
    program_.arguments.push_back(argument);
    const ir::Type type = {argument.dtype(), argument.shape()};
    return is_variable ? function().AddVariable(type) : function().AddInput(type);
  }
  Array Numbers(const Shape& shape, float mean) {
    Array array = Array::Zeros(shape);
    for (float& x : array.values<float>()) x = std::normal_distribution<float>(mean, 0.3)(random_);
    return array;
  }
  Value Input(const Shape& shape, float mean = 0) { return Add(Numbers(shape, mean), false); }
  Value Weight(const Shape& shape) { return Add(Numbers(shape, 0), true); }
  ir::Function& function() const { return *program_.function; }

  std::string CheckedPlan() {
    const Oracle oracle(program_);
    for (uint32_t seed = 0; seed < 6; ++seed)
      EXPECT_EQ(oracle.CheckAll(SettingFor(seed)), "") << ToString(SettingFor(seed));
    return ir::Print(*Compiler({.backend = Backend::kLlvm, .threads = 1}).Plan(function()));
  }

  // What the program leaves in its first parameter.
  std::vector<float> Updated(const std::vector<std::string>& disabled) {
    const Compiler compiler({.cache = false, .disabled_passes = disabled});
    const auto executable =
        NativeExecutable(SignatureOf(function()), compiler.Link(compiler.Plan(function())));
    const auto table = std::make_shared<Storage>(program_.arguments[0].Clone());
    Checked(executable->Call(*Checked(executable->Bind({table})),
                             std::span(program_.arguments).subspan(1)));
    return table->contents().ToVector<float>();
  }

 private:
  RandomProgram program_ = {std::make_unique<ir::Function>()};
  std::minstd_rand random_;
};

TEST_F(Savings, ProjectionsIntoHeadsAreOneDot) {
  const Value x = Input({2, 5, 12});
  const auto project = [&](const Shape& weights) {
    return ir::Dot(x, Weight(weights), {{2}, {0}});
  };
  const Value query = project({12, 4, 3});
  function().AddResult(query + Weight({4, 3}));
  const Value key = ir::Dot(x, Weight({6, 12}), {{2}, {1}});
  function().AddResult(ir::Reshape(key, {2, 5, 2, 3}));
  const Value value = project({12, 6});
  function().AddResult(ir::Reshape(value + Weight({6}), {2, 5, 2, 3}));
  function().AddResult(ir::Tanh(project({12, 5, 3})));  // It keeps its epilogue.
  const std::string plan = CheckedPlan();
  EXPECT_THAT(plan, ContainsRegex("= dot[^\n]*f32.2,5,24"));
  EXPECT_THAT(plan, ContainsRegex("= dot[^\n]*f32.2,5,5,3"));
}

TEST_F(Savings, AnAverageComesBeforeAPointwiseConvolution) {
  const Value x = Input({2, 7, 6, 8});
  const Value y = ir::Conv(x, Weight({1, 1, 8, 5}), {});
  function().AddResult(ir::AvgPool(y + Weight({5}), {3, 2}, {{2, 2}, {}, {1, 0}, {1, 0}}));
  EXPECT_THAT(CheckedPlan(), ContainsRegex("= conv[^\n]*f32.2,4,3,5"));
}

TEST_F(Savings, ADenseBlockGrowsInPlace) {
  Value x = Input({2, 4, 4, 6});
  for (int64_t channels = 6; channels < 18; channels += 3) {
    const Value active = ir::Apply(Op::kRelu, {x + Weight({channels})});
    x = ir::Concatenate({x, ir::Conv(active, Weight({1, 1, channels, 3}), {})}, 3);
  }
  function().AddResult(ir::Sum(x, {1, 2}));
  EXPECT_THAT(CheckedPlan(), Not(HasSubstr("concatenate")));
}

TEST_F(Savings, DescentTouchesOnlyTheRowsThatWereUsedAndRoundsAsTheDenseOneDoes) {
  const Value table = Weight({2000, 5});
  const Value ids = Add(Array({2, 6}, {1999, 7, 7, 0, 7, 300, 7, 1999, 12, 7, 7, 300}), false);
  const Value gradient =
      ir::Scatter(Op::kScatterAdd, ZerosLike(table), Input({2, 6, 5}), {ids}, {});
  function().AddUpdate(table, table - gradient * 0.01);
  EXPECT_THAT(CheckedPlan(), Not(ContainsRegex("= (sub|broadcast|copy)[^\n]*f32.2000,5")));
  EXPECT_EQ(Updated({}), Updated({"update-sparsely"}));
}

TEST_F(Savings, ALongDotIsSummedInBlocksWhateverItsAxes) {
  const Value x = Input({40'009, 2, 3}), y = Input({3, 2, 40'009});
  function().AddResult(ir::Dot(y, Weight({40'009, 5}), {{2}, {0}}));
  function().AddResult(ir::Dot(y, x, {{2}, {0}, {0, 1}, {2, 1}}));
  function().AddResult(ir::Dot(y, x, {{0, 2}, {2, 0}}));
  EXPECT_THAT(CheckedPlan(), HasSubstr("reduce_sum"));
}

TEST_F(Savings, BatchStatisticsTakeOnePassAndKeepTheirDigits) {
  const auto [y, mean, variance] =
      ir::Normalize(Input({6, 60, 50, 8}, /*mean=*/30), {0, 1, 2}, 1e-5);
  function().AddResult(mean);
  function().AddResult(variance);
  EXPECT_THAT(CheckedPlan(), ContainsRegex(", %[0-9]+ = fusion"));
}

}  // namespace
}  // namespace kerf::runtime
