// The interpreter is what everything else is checked against, so its answers are worked by hand.
#include "ir/interpreter.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numbers>

#include "ir/builder.h"
#include "ir/text.h"

namespace kerf::ir {
namespace {

constexpr std::string_view kOperands = R"(func () {
  %x = constant [1, 2, 3, 4, 5, 6] : f32[2,3]
  %v = constant [-2.5, 0, 1.5] : f32[3]
  %two = constant 2 : f32[]
  %n = constant [-7, 0, 2147483647] : i32[3]
  %m = constant [2, 0, 1] : i32[3]
  %row = constant [1, 3, 3, 2] : f32[1,4,1]
  %taps = constant [1, 10] : f32[2,1,1]
  %pixels = constant [1, 2, 3, 4] : f32[1,1,4]
  %grouped = constant [1, 10, 100, 1000] : f32[1,2,2,1]
  %dy = constant [1, 2] : f32[1,2,1]
  %won = constant [1, 0] : u8[1,2,1]
)";

TEST(Interpreter, GivesEachOpItsMeaning) {
  const double e = std::numbers::e;
  const struct {
    std::string instruction;
    std::vector<double> expected;
  } cases[] = {
      {"%y = sign %v : f32[3]", {-1, 0, 1}},
      {"%y = round %v : f32[3]", {-2, 0, 2}},
      {"%y = relu %v : f32[3]", {0, 0, 1.5}},
      {"%y = rem %v, %two : f32[3]", {-0.5, 0, 1.5}},
      {"%y = sub %two, %v : f32[3]", {4.5, 2, 0.5}},
      {"%y = add %n, %m : i32[3]", {-5, 0, -2147483648}},
      {"%y = div %n, %m : i32[3]", {-3, 0, 2147483647}},
      {"%y = shift_right %n, %m : i32[3]", {-2, 0, 1073741823}},
      {"%c = less %n, %m : bool[3] %y = select %c, %v, %two : f32[3]", {-2.5, 2, 2}},
      {"%y = convert %v : u8[3]", {0, 0, 1}},
      {"%y = iota {axes=[1]} : f32[2,3]", {0, 1, 2, 0, 1, 2}},
      {"%y = broadcast %v {axes=[0]} : f32[3,2]", {-2.5, -2.5, 0, 0, 1.5, 1.5}},
      {"%y = transpose %x {axes=[1,0]} : f32[3,2]", {1, 4, 2, 5, 3, 6}},
      {"%y = reverse %x {axes=[1]} : f32[2,3]", {3, 2, 1, 6, 5, 4}},
      {"%y = slice %x {start=[1,0], strides=[1,2]} : f32[1,2]", {4, 6}},
      {"%y = pad %v, %two {low=[1], high=[0]} : f32[4]", {2, -2.5, 0, 1.5}},
      {"%y = concatenate %dy, %row {axes=[1]} : f32[1,6,1]", {1, 2, 1, 3, 3, 2}},
      {"%y = shift_left %n, %m : i32[3]", {-28, 0, -2}},
      {"%y = shift_left %m, %n : i32[3]", {0, 0, 0}},
      {"%y = bitcast %two : i32[]", {0x40000000}},
      {"%y = gather %x, %n {axis=1} : f32[2,3]", {1, 1, 3, 4, 4, 6}},
      {"%y = gather %x, %n, %m : f32[3]", {3, 1, 5}},
      {"%i = constant [2, 0] : i32[2] %y = gather %x, %i {axis=1, batch=1} : f32[2]", {3, 4}},
      {"%u = slice %x {start=[1,0], strides=[1,1]} : f32[1,3] %r = reshape %u : f32[3] "
       "%y = scatter_set %v, %r, %n : f32[3]",
       {5, 0, 6}},
      {"%y = scatter_add %x, %x, %n {axis=1} : f32[2,3]", {4, 2, 6, 13, 5, 12}},
      {"%y = scatter_mul %x, %x, %n {axis=1} : f32[2,3]", {2, 2, 9, 80, 5, 36}},
      {"%y = scatter_max %v, %v, %m : f32[3]", {0, 1.5, 1.5}},
      {"%y = scatter_min %v, %v, %m : f32[3]", {-2.5, 0, -2.5}},
      {"%i = constant 5 : i64[] %y = dynamic_slice %x, %i {axes=[1]} : f32[2,2]", {2, 3, 5, 6}},
      {"%i = constant 1 : i64[] %y = update_slice %row, %dy, %i {axes=[1]} : f32[1,4,1]",
       {1, 1, 2, 2}},
      {"%u = constant [3, nan, 0, -0, 3] : f32[5] %y = argsort %u : i32[5]", {2, 3, 0, 4, 1}},
      {"%u = constant [3, nan, 0, -0, 3] : f32[5] %y = argsort %u {descending=1} : i32[3]",
       {1, 0, 4}},
      {"%y = cumsum %x {axis=1} : f32[2,3]", {1, 3, 6, 4, 9, 15}},
      {"%y = cumprod %x {backwards=1} : f32[2,3]", {4, 10, 18, 4, 5, 6}},
      {"%y, %i = rfft %pixels : f32[1,1,3], f32[1,1,3]", {10, -2, -2}},
      {"%r, %y = rfft %pixels : f32[1,1,3], f32[1,1,3]", {0, 2, 0}},
      {"%r, %i = rfft %x : f32[2,2], f32[2,2] %y = irfft %r, %i : f32[2,3]", {1, 2, 3, 4, 5, 6}},
      {"%c = constant 0 : bool[] %y = if %c, %two : f32[] (%t: bool[], %a: f32[]) { return %a } "
       "(%t: bool[], %a: f32[]) { %b = neg %a : f32[] return %b }",
       {-2}},
      {"%c = constant 1 : bool[] %on, %y = while %c, %two {carries=2, most_trips=3} : bool[], "
       "f32[] "
       "(%t: bool[], %a: f32[]) { %b = mul %a, %a : f32[] return %t, %b }",
       {256}},
      {"%y = reduce_sum %x {axes=[0]} : f32[3]", {5, 7, 9}},
      {"%y = reduce_prod %x {axes=[1]} : f32[2]", {6, 120}},
      {"%y = reduce_max %n {axes=[0]} : i32[]", {2147483647}},
      {"%y = reduce_min %x {axes=[0,1]} : f32[]", {1}},
      {"%y = dot %x, %x {lhs_contract=[1], rhs_contract=[1]} : f32[2,2]", {14, 32, 32, 77}},
      {"%y = dot %x, %x {lhs_batch=[1], rhs_batch=[1], lhs_contract=[0], rhs_contract=[0]} : "
       "f32[3]",
       {17, 29, 45}},
      {"%y = conv %row, %taps {strides=[1], dilations=[2], low=[1], high=[0]} : f32[1,3,1]",
       {30, 31, 23}},
      {"%y = conv %pixels, %grouped {strides=[1], dilations=[1], low=[0], high=[0]} : f32[1,1,2]",
       {201, 4030}},
      {"%y = conv_input_grad %dy, %taps {strides=[2], dilations=[1], low=[0], high=[0]} : "
       "f32[1,5,1]",
       {1, 10, 2, 20, 0}},
      {"%y = conv_kernel_grad %row, %dy {strides=[2], dilations=[1], low=[0], high=[0]} : "
       "f32[2,1,1]",
       {7, 7}},
      {"%y, %t = max_pool %row {window=[2], strides=[1], low=[0], high=[1]} : f32[1,4,1], "
       "u8[1,4,1]",
       {3, 3, 3, 2}},
      {"%p, %y = max_pool %row {window=[2], strides=[1], low=[0], high=[1]} : f32[1,4,1], "
       "u8[1,4,1]",
       {1, 0, 0, 0}},
      {"%y = max_pool_grad %dy, %won {window=[2], strides=[1], low=[0], high=[0]} : f32[1,3,1]",
       {0, 3, 0}},
      {"%y = avg_pool %row {window=[2], strides=[2], low=[1], high=[1]} : f32[1,3,1]", {1, 3, 2}},
      {"%y = avg_pool_grad %dy {window=[2], strides=[2], low=[1], high=[0]} : f32[1,3,1]",
       {1, 1, 1}},
      {"%last, %y = scan %two, %v, %two {carries=1, length=3, backwards=1} : f32[], f32[3]"
       "(%sum: f32[], %e: f32[], var %k: f32[]) { %p = mul %e, %k : f32[] %s = add %sum, %p : "
       "f32[] return %s, %s }",
       {0, 5, 5}},
      {"%y = parallel %x, %two {parts=2} : f32[6] (%p: f32[4], var %k: f32[]) { %q = mul %p, %k : "
       "f32[4] return %q } (%p: f32[2], var %k: f32[]) { %q = neg %p : f32[2] return %q }",
       {2, 4, 6, 8, -5, -6}},
      {"%y = silu %two : f32[]", {2 / (1 + 1 / (e * e))}},
      {"%y = gelu %two : f32[]", {2 * 0.9772498681}},  // 2 Φ(2)
      {"%y = gelu_tanh %two : f32[]", {1.9545976941}},
      {"%y = softmax %dy {axes=[1]} : f32[1,2,1]", {1 / (1 + e), e / (1 + e)}},
      {"%y = log_softmax %dy {axes=[1]} : f32[1,2,1]", {-std::log1p(e), 1 - std::log1p(e)}},
      {"%y, %a, %b = normalize %dy {axes=[1], epsilon=0.75} : f32[1,2,1], f32[1,1], f32[1,1]",
       {-0.5, 0.5}},
  };
  for (const auto& [instruction, expected] : cases) {
    const auto function = Parse(std::string(kOperands) + instruction + " return %y }");
    ASSERT_TRUE(function.ok()) << function.status();
    EXPECT_THAT(Interpret(**function, {}).results[0].ToVector<double>(),
                testing::Pointwise(testing::DoubleNear(1e-6), expected))
        << instruction;
  }
}

TEST(Interpreter, RoundsToFloatsUnlessAskedForDoubles) {
  Function function;
  const Value x = function.AddInput({});
  function.AddResult((x + 1) - 1);
  EXPECT_EQ(Interpret(function, {Array::Full({}, 0x1p-30)}).results[0].At(0), 0);
  EXPECT_EQ(Interpret(*InFloat64(function), {Array({}, {0x1p-30})}).results[0].At(0), 0x1p-30);
}

TEST(Interpreter, RandomNumbersAreUniformAndEachStateHasItsOwn) {
  constexpr int64_t kCount = 40000;
  Function function;
  function.AddResult(
      RandomUniform(function.AddInput({DType::kInt64, {2}}), {DType::kFloat32, {kCount}}));
  const auto draw = [&](int64_t seed, int64_t counter) {
    return Interpret(function, {Array({2}, {seed, counter})}).results[0].ToVector<double>();
  };
  const std::vector<double> first = draw(1, 0);
  EXPECT_EQ(draw(1, 0), first);
  std::vector<double> shifted = first;
  std::ranges::rotate(shifted, shifted.begin() + 1);
  for (const auto& second :
       {shifted, draw(1, 1), draw(2, 0), draw(0, 1), draw(1 + (1LL << 32), 0)}) {
    // Independent pairs fill a 10 by 10 grid evenly: χ² has mean 99 and deviation 14.
    std::vector<double> cells(100);
    for (int64_t i = 0; i < kCount; ++i) {
      ++cells.at(static_cast<int>(first[i] * 10) * 10 + static_cast<int>(second[i] * 10));
    }
    double chi_squared = 0;
    for (const double count : cells)
      chi_squared += std::pow(count - kCount / 100.0, 2) / (kCount / 100.0);
    EXPECT_LT(chi_squared, 99 + 4 * 14);
  }
}

}  // namespace
}  // namespace kerf::ir
