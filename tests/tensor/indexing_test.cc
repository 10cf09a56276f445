// Computed positions, bits and spectra. Values are by hand.
#include "kerf/tensor/indexing.h"

#include "kerf/tensor/bits.h"
#include "kerf/tensor/fourier.h"
#include "kerf/tensor/gradient.h"
#include "kerf/tensor/jit.h"
#include "kerf/tensor/ops.h"
#include "tests/tensor/expectations.h"

namespace kerf::test {
namespace {

using X = const Tensor&;

Array Table() { return Floats({2, 3}, {1, 2, 3, 4, 5, 6}); }

TEST(Indexing, GathersAsNumpyDoes) {
  const Array rows = Integers({2, 1}, {1, 0}), columns = Integers({2}, {-1, 0});
  EXPECT_TRUE(Near(Gather(Table(), {rows, columns}), Floats({2, 2}, {6, 4, 3, 1})));
  EXPECT_TRUE(Near(Gather(Table(), {columns}, 1), Floats({2, 2}, {3, 1, 6, 4})));
  // As a flat position it would be inside.
  EXPECT_REFUSED(Gather(Table(), {0, 3}).ToArray(), "3");
}

TEST(Indexing, ScattersInEachMode) {
  const auto scatter = [](ScatterMode mode) {
    const auto step = Jit([=](X x, X i, X updates) { return Scatter(x, {i, i}, updates, mode); });
    return step(Table(), Integers({3}, {0, 1, 1}), Floats({3}, {7, 2, 2}));
  };
  EXPECT_TRUE(Near(scatter(ScatterMode::kSet), {7, 2, 3, 4, 2, 6}));
  EXPECT_TRUE(Near(scatter(ScatterMode::kAdd), {8, 2, 3, 4, 9, 6}));
  EXPECT_TRUE(Near(scatter(ScatterMode::kMultiply), {7, 2, 3, 4, 20, 6}));
  EXPECT_TRUE(Near(scatter(ScatterMode::kMax), {7, 2, 3, 4, 5, 6}));
  EXPECT_TRUE(Near(scatter(ScatterMode::kMin), {1, 2, 3, 4, 2, 6}));
}

TEST(Indexing, MovesASliceBackUntilItFits) {
  const auto read = Jit([](X x, X start) { return DynamicSlice(x, {-1, start}, {1, 2}); });
  EXPECT_TRUE(Near(read(Table(), 0), {4, 5}));
  EXPECT_TRUE(Near(read(Table(), 2), {5, 6}));
  const auto covered = [](X x) { return Sum(x * UpdateSlice(x, {0, 5}, Zeros({2, 1}))); };
  EXPECT_TRUE(Near(Jit(Grad(covered))(Table()), {2, 4, 0, 8, 10, 0}));
}

TEST(Bits, ShiftsPastTheWidthLeaveNone) {
  const Array x = Integers({3}, {12, -8, 5});
  EXPECT_TRUE(Near(BitwiseAnd(x, 6), {4, 0, 4}));
  EXPECT_TRUE(Near(BitwiseXor(BitwiseOr(x, 1), 4), {9, -3, 1}));
  EXPECT_TRUE(Near(Jit(LeftShift)(x, Integers({3}, {1, 32, -1})), {24, 0, 0}));
  EXPECT_TRUE(Near(Jit(RightShift)(x, Integers({3}, {2, 1, 40})), {3, -4, 0}));
  EXPECT_TRUE(Near(Bitcast(Integers({1}, {0x3FC00000}), DType::kFloat32), {1.5}));
}

TEST(Fourier, GoesThereAndBack) {
  const auto [real, imaginary] = Rfft(Floats({4}, {1, 2, 3, 4}));
  EXPECT_TRUE(Near(real, {10, -2, -2}));
  EXPECT_TRUE(Near(imaginary, {0, 2, 0}));
  EXPECT_TRUE(Near(Irfft(real, imaginary, 4), {1, 2, 3, 4}));
}

}  // namespace
}  // namespace kerf::test
