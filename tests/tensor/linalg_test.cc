// Factorizations, sorting and draws. Values are by hand, or from the equations that define them.
#include "kerf/tensor/linalg.h"

#include <cmath>

#include "kerf/tensor/gradient.h"
#include "kerf/tensor/jit.h"
#include "kerf/tensor/ops.h"
#include "kerf/tensor/random.h"
#include "kerf/tensor/transforms.h"
#include "tests/tensor/expectations.h"

namespace kerf::test {
namespace {

using X = const Tensor&;

Tensor Doubles(const Shape& shape) { return Noise(shape).AsType(DType::kFloat64); }
Tensor T(X a) { return SwapAxes(a, -1, -2); }

TEST(Linalg, GivesTheTextbooksAnswers) {
  const Array spd = Floats({3, 3}, {4, 12, -16, 12, 37, -43, -16, -43, 98});
  EXPECT_TRUE(Near(Jit(Cholesky)(spd), {2, 0, 0, 6, 1, 0, -8, 5, 3}));
  const Array needs_a_swap = Floats({2, 2}, {0, 2, 1, 3});
  EXPECT_TRUE(Near(Jit(Inv)(needs_a_swap), {-1.5, 1, 0.5, 0}));
  EXPECT_TRUE(Near(Det(needs_a_swap), {-2}));
  EXPECT_TRUE(Near(Det(Floats({3, 3}, {0, 1, 2, 0, 3, 4, 0, 5, 6})), {0}));
  EXPECT_TRUE(Near(Solve(needs_a_swap, Integers({2}, {4, 7})), Floats({2}, {1, 2})));
  const Array full = Floats({2, 2}, {2, 1, 3, 4});
  EXPECT_TRUE(Near(SolveTriangular(full, Floats({2}, {4, 8})), {1, 2}));
  EXPECT_TRUE(Near(SolveTriangular(full, Floats({2}, {4, 8}), /*lower=*/true), {2, 0.5}));
  // LAPACK reflects the first column, and leaves the last, which is clear.
  const auto [q, r] = Qr(Floats({2, 2}, {3, 0, 4, 5}));
  EXPECT_TRUE(Near(q, {-0.6, -0.8, -0.8, 0.6}));
  EXPECT_TRUE(Near(r, {-5, -4, 0, 3}));
  EXPECT_TRUE(Near(Qr(Floats({2, 2}, {0, 1, 0, 2})).second, {0, 1, 0, 2}));
}

TEST(Linalg, SatisfiesItsEquationsOnBatches) {
  const Tensor a = Doubles({2, 3, 5, 5}), b = Doubles({3, 5, 2}) + 1;
  EXPECT_TRUE(
      Near(Matmul(a, Jit(Solve)(a, b[{kNewAxis}])), BroadcastTo(b, {2, 3, 5, 2}).ToArray()));
  const Tensor spd = Matmul(a, T(a)), l = Jit(Cholesky)(spd);
  EXPECT_TRUE(Near(Matmul(l, T(l)), spd.ToArray()));
  EXPECT_TRUE(Near(Square(Det(a)), Det(spd).ToArray()));
  for (const Shape& shape : {Shape{2, 5, 3}, Shape{3, 5}}) {
    for (const bool complete : {false, true}) {
      const auto [q, r] = Jit([&](X m) { return Qr(m, complete); })(Doubles(shape));
      EXPECT_EQ(q.shape(-1), complete ? shape.end()[-2] : 3);
      EXPECT_TRUE(Near(Matmul(q, r), Doubles(shape).ToArray()));
      EXPECT_TRUE(Near(Max(Abs(Matmul(T(q), q) - Eye(q.shape(-1)))), {0}));
    }
  }
}

TEST(Linalg, HasTheKnownDerivatives) {
  const Tensor a = Doubles({4, 4}), da = Cos(a * 7);
  EXPECT_TRUE(Near(Jit(Grad(Det))(a), (Det(a) * T(Inv(a))).ToArray()));
  EXPECT_TRUE(Near(Jvp(Inv)(a, da).second, (-Matmul(Inv(a), Matmul(da, Inv(a)))).ToArray()));
  const auto rebuilt = [](X m) { return Matmul(Qr(m).first, Qr(m).second); };
  EXPECT_TRUE(Near(Jvp(rebuilt)(Eye(4, DType::kFloat64), da).second, da.ToArray()));
}

TEST(Linalg, HasDerivativesAtZeros) {
  EXPECT_TRUE(Near(Grad(Det)(Floats({2, 2}, {0, 1, 0, 2})), {2, 0, -1, 0}));
  const Array x = Floats({3}, {0, 1, 2});
  EXPECT_TRUE(Near(Hessian([](X v) { return Prod(v); })(x), {0, 2, 1, 2, 0, 0, 1, 0, 0}));
  EXPECT_TRUE(Near(Hessian([](X v) { return Sum(Cumprod(v)); })(x), {0, 3, 1, 3, 0, 0, 1, 0, 0}));
}

TEST(Linalg, ExplainsMisfits) {
  EXPECT_REFUSED(Cholesky(Floats({2, 2}, {1, 2, 2, 1})), "met the pivot -3");
  EXPECT_REFUSED(Inv(Ones({2, 3})), "square matrices");
  EXPECT_REFUSED(Solve(Eye(2), Ones({3})), "right-hand side of shape (3,)");
}

TEST(Sorting, GoesAlongAnyAxis) {
  const Array x = Floats({2, 3}, {3, 1, 2, 0, 5, 2});
  EXPECT_TRUE(Near(Sort(x, 0), {0, 1, 2, 3, 5, 2}));
  EXPECT_TRUE(Near(ArgSort(x), {1, 2, 0, 0, 2, 1}));
  EXPECT_TRUE(Near(TopK(x, 2).second, {0, 2, 1, 2}));
}

TEST(Random, DrawsClassesByTheirSoftmax) {
  SetRandomSeed(1);
  const Tensor logits = Log(Floats({2, 3}, {1, 0, 3, 0, 2, 0})) + 1000;
  const Tensor shares = Mean(OneHot(RandomCategorical(logits, 20'000), 3), 1);
  EXPECT_NEAR(shares.ToArray().At(0), 0.25, 0.01);
  EXPECT_TRUE(Near(shares[{kAll, 1}], {0, 1}));
  EXPECT_REFUSED(RandomCategorical(Log(Zeros({2})), 1), "no softmax");
}

TEST(Random, ShufflesEvenly) {
  SetRandomSeed(1);
  const Tensor orders =
      Vmap([](X x) { return RandomShuffle(x); })(BroadcastTo(Arange(3), {9000, 3}));
  EXPECT_TRUE(Near(All(Equal(Sort(orders), Arange(3))), {1}));
  EXPECT_LT(Max(Abs(Mean(OneHot(orders, 3), 0) - 1.0 / 3)).ToArray().At(0), 0.02);
}

}  // namespace
}  // namespace kerf::test
