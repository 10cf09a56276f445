// Symbolic sizes: their algebra, and the shape rules on them.
#include "ir/dim.h"

#include <gmock/gmock.h>

#include <random>

#include "ir/interpreter.h"
#include "ir/specialize.h"
#include "ir/text.h"
#include "kerf/base/error.h"

namespace kerf::ir {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Dim Parsed(std::string_view text) { return ParseDim(text); }

TEST(Dim, EqualExpressionsHaveOneForm) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"(n..9+1)*(n..9-1)", "n..9*n..9-1"},
      {"m..4*n..9-n..9*m..4", "0"},
      {"(2*n..9+3)/2", "n..9+1"},
      {"(n..9-3)/2+1", "((n..9+1)/2)-1"},
      {"n..9*?", "?"},
      {"-7/2", "-4"}};
  for (const auto& [given, form] : cases) EXPECT_EQ(ToString(Parsed(given)), form);
}

TEST(Dim, AgreesWithIntegersAndStaysWithinItsBounds) {
  std::mt19937 random(0);
  for (int round = 0; round < 500; ++round) {
    const Bindings bindings = {{"n", random() % 10}, {"m", random() % 5}};
    std::vector<std::pair<Dim, int64_t>> pool = {{Dim::Symbol("n", 9), bindings.at("n")},
                                                 {Dim::Symbol("m", 4), bindings.at("m")},
                                                 {3, 3},
                                                 {-2, -2}};
    for (int op = 0; op < 5; ++op) {
      const auto [x, a] = pool[random() % pool.size()];
      const auto [y, b] = pool[random() % pool.size()];
      const std::pair<Dim, int64_t> choices[] = {
          {x + y, a + b}, {x - y, a - b}, {x * y, a * b}, {FloorDivide(x, 4), a >> 2}};
      const auto& [dim, number] = pool.emplace_back(choices[random() % 4]);
      ASSERT_EQ(dim.Substitute(bindings).constant(), number) << ToString(dim);
      ASSERT_TRUE(dim.least() <= number && number <= dim.most()) << ToString(dim);
      ASSERT_TRUE(Parsed(ToString(dim)) == dim) << ToString(dim);
    }
  }
}

// The parser holds each stated type to what the op's shape rule gives.
constexpr std::string_view kAnyLength = R"(func (%x: f32[b..8,n..64,1]) {
  %0 = constant [1, 1, 1] : f32[3,1,1]
  %1 = conv %x, %0 {strides=[2], dilations=[1], low=[1], high=[1]} : f32[b..8,((n..64+1)/2),1]
  %2 = concatenate %x, %1 {axes=[1]} : f32[b..8,((n..64+1)/2)+n..64,1]
  %3 = slice %x {start=[0,1,0], strides=[1,1,1]} : f32[b..8,n..64-1,1]
  %4 = reshape %3 : f32[b..8*n..64-1*b..8]
  %5 = constant 0 : f32[]
  %6 = scan %5, %4 {carries=1, length=b..8*n..64-1*b..8} : f32[] (%sum: f32[], %e: f32[]) {
    %7 = add %sum, %e : f32[]
    return %7
  }
  return %2, %6
}
)";

TEST(Specialize, GivesOneProgramEverySize) {
  const auto function = Parse(kAnyLength);
  ASSERT_TRUE(function.ok()) << function.status();
  ASSERT_TRUE(Parse(Print(**function)).ok());
  for (const int64_t n : {1, 2, 7, 64}) {
    const Array x = Array::Full({3, n, 1}, 1);
    const Outcome outcome = Interpret(*SpecializeFor(**function, {x.shape()}), {x});
    EXPECT_EQ(outcome.results[0].shape(), Shape({3, n + (n + 1) / 2, 1}));
    EXPECT_EQ(outcome.results[1].At(0), 3 * (n - 1));
  }
}

TEST(Specialize, RefusesWhatDoesNotFit) {
  const auto function = Parse(kAnyLength);
  const auto refusal = [&](const Shape& shape, const char* cause) {
    EXPECT_THAT([&] { SpecializeFor(**function, {shape}); },
                ThrowsMessage<Error>(HasSubstr(cause)));
  };
  refusal({1, 65, 1}, "n is 65, and its bound is 64");
  refusal({1, 4, 2}, "but got shape (1, 4, 2)");
  refusal({1, 0, 1}, "does not fit");
}

TEST(ShapeRules, RefuseOnlySizesThatCanNeverBeEqual) {
  const auto add = [](const std::string& x, const std::string& y) {
    return Parse("func (%x: f32[" + x + "], %y: f32[" + y + "]) { %z = add %x, %y : f32[" + x +
                 "] return %z }");
  };
  EXPECT_TRUE(add("seq_len..4", "2*(seq_len..4/2)").ok());
  EXPECT_THAT(add("n..4", "n..4+1").status().message(),
              HasSubstr("the sizes (n..4,) and (n..4+1,) differ"));
}

TEST(Dim, MergesNestedQuotients) {
  const Dim n = Dim::Symbol("n", 99);
  EXPECT_EQ(FloorDivide(FloorDivide(n + 1, 2) + 1, 2), FloorDivide(n + 3, 4));
}

TEST(Dim, DividesByAPolynomialThatIsAFactor) {
  const Dim n = Dim::Symbol("n", 9), side = CeilDivide(Dim::Symbol("m", 99), 4) + 1;
  EXPECT_EQ(ExactQuotient(n * side * (n + 2) * 6, side * n * 2), (n + 2) * 3);
  EXPECT_EQ(ExactQuotient(n * side + 1, side), std::nullopt);
  EXPECT_EQ(ExactQuotient(n, n * 2), std::nullopt);
}

}  // namespace
}  // namespace kerf::ir
