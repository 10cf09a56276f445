#include "kerf/tensor/control_flow.h"

#include "kerf/tensor/gradient.h"
#include "kerf/tensor/jit.h"
#include "kerf/tensor/ops.h"
#include "kerf/tensor/random.h"
#include "tests/tensor/expectations.h"

namespace kerf::test {
namespace {

using X = const Tensor&;

Tensor RootOrSquare(X x) {
  return Cond(x > 0, [&] { return Sqrt(x); }, [&] { return x * x; });
}

TEST(Cond, TakesOneBranchAndItsGradient) {
  const auto both = Jit(ValueAndGrad(RootOrSquare));
  EXPECT_TRUE(Near(both(4.0F).first, {2}));
  EXPECT_TRUE(Near(both(4.0F).second, {0.25}));
  EXPECT_TRUE(Near(both(-3.0F).second, {-6}));
  EXPECT_TRUE(Near(RootOrSquare(Floats({}, {-3})), {9}));
}

TEST(Cond, KeepsTheAssignmentsOfTheBranchThatRan) {
  const Variable ups("ups", Floats({}, {0})), downs("downs", Floats({}, {0}));
  const auto tally = [&](X x) {
    Cond(x > 0, [&] { ups.AssignAdd(x); }, [&] { downs.AssignAdd(ups); });
  };
  const auto compiled = Jit(tally);
  for (const float x : {2.0F, -1.0F, 3.0F}) compiled(x);
  tally(-1);
  EXPECT_TRUE(Near(Stack({ups, downs}), {5, 7}));
}

TEST(Cond, ExplainsMisfits) {
  Tensor x = Ones({2});
  const auto same = [&] { return x; };
  EXPECT_REFUSED(Cond(x > 0, same, same), "Take its Any or All");
  EXPECT_REFUSED(Cond(true, same, [&] { return Sum(x); }), "float32 (2,) and float32 ()");
  EXPECT_REFUSED(Cond(true, same, [&] { return Tensors{x, x}; }), "same lists and maps");
  const auto counts = [] { Variable("count", Shape()).AssignAdd(1); };
  EXPECT_REFUSED(Cond(true, counts, [] {}), "makes the variable \"count\" anew");
}

Tensor Doubled(X x, std::optional<int64_t> most) {
  return While([](X y) { return y < 100; }, [](X y) { return 2 * y; }, x, most);
}

TEST(While, RunsUntilItsConditionFailsOrItsBoundIsReached) {
  const auto doubled =
      Jit([](X x) { return Stack({Doubled(x, {}), Doubled(x, 2), Doubled(x, 0)}); });
  EXPECT_TRUE(Near(doubled(3.0F), {192, 12, 3}));
  EXPECT_TRUE(Near(doubled(500.0F), {500, 500, 500}));
  EXPECT_TRUE(Near(Jit(Grad([](X x) { return Doubled(x, 10); }))(3.0F), {64}));
  EXPECT_REFUSED(Jit(Grad([](X x) { return Doubled(x, {}); }))(3.0F), "trips have a bound");
}

TEST(While, CarriesSeveralTensorsAndVariables) {
  const Variable steps("steps", Integers({}, {0}));
  const Tensors euclid = While([](const Tensors& s) { return s[1] > 0; },
                               [&](const Tensors& s) {
                                 steps.AssignAdd(1);
                                 return Tensors{s[1], Mod(s[0], s[1])};
                               },
                               {Tensor(1071), Tensor(462)});
  EXPECT_TRUE(Near(Stack({euclid[0], steps}), {21, 3}));
  EXPECT_REFUSED(While([](X x) { return x < 3; }, [](X x) { return x + 0.5; }, Tensor(0)),
                 "turns int32 () into float32 ()");
}

// The number of failures before a success that has the chance 1/4 has the mean 3.
TEST(While, DrawsAnewInItsCondition) {
  SetRandomSeed(1);
  const auto failures = Jit([] {
    return While([](X) { return RandomUniform({}) > 0.25; }, [](X n) { return n + 1; }, Tensor(0),
                 200);
  });
  double total = 0;
  for (int i = 0; i < 4000; ++i) total += failures().At(0);
  EXPECT_NEAR(total / 4000, 3, 0.2);
}

}  // namespace
}  // namespace kerf::test
