// Narrow and unsigned types, against Keras's table of promotions and the formats' definitions.
#include <cmath>
#include <limits>

#include "graph/operation.h"
#include "kerf/graph/network.h"
#include "kerf/layers/core.h"
#include "kerf/tensor/gradient.h"
#include "kerf/tensor/jit.h"
#include "kerf/tensor/nn.h"
#include "kerf/tensor/ops.h"
#include "tests/graph/expectations.h"

namespace kerf::test {
namespace {

using enum DType;

Tensor Of(DType dtype, const std::vector<double>& values) {
  return Array({std::ssize(values)}, values).AsType(dtype);
}

TEST(Promotion, FollowsKerassLattice) {
  const std::array<DType, 3> rows[] = {
      {kBool, kInt8, kInt8},           {kUInt8, kInt8, kInt16},        {kUInt8, kInt16, kInt16},
      {kUInt8, kUInt32, kUInt32},      {kUInt32, kInt8, kInt64},       {kUInt32, kInt32, kInt64},
      {kUInt64, kInt8, kFloat32},      {kUInt64, kUInt8, kUInt64},     {kInt64, kFloat16, kFloat16},
      {kFloat16, kBFloat16, kFloat32}, {kBFloat16, kFloat64, kFloat64}};
  for (const auto& [x, y, both] : rows) {
    EXPECT_EQ((Of(x, {1}) + Of(y, {1})).dtype(), both) << DTypeName(x) << ' ' << DTypeName(y);
    EXPECT_EQ((Of(y, {1}) + Of(x, {1})).dtype(), both);
  }
  EXPECT_EQ((Of(kFloat16, {1}) * 0.5).dtype(), kFloat16);
  EXPECT_EQ((Of(kInt8, {1}) + 1).dtype(), kInt8);
}

TEST(Casts, WrapAndRound) {
  EXPECT_TRUE(Near(Cast(Of(kUInt8, {127, 128, 255}), kInt8), {127, -128, -1}));
  EXPECT_TRUE(Near(Of(kInt8, {100}) + 100, {-56}));
  // Ties go to the even neighbour, which is 2 apart here in float16, and 16 in bfloat16.
  EXPECT_TRUE(Near(Cast(Of(kFloat32, {2049, 2051}), kFloat16), {2048, 2052}));
  EXPECT_TRUE(Near(Cast(Of(kFloat32, {2056, 2072}), kBFloat16), {2048, 2080}));
}

TEST(NarrowTypes, DoNotOverflowInsideAReduction) {
  EXPECT_TRUE(Near(Sum(Of(kInt8, {100, 100, 100})), {300}));
  EXPECT_TRUE(Near(Matmul(Of(kInt8, {100, 100}), Of(kInt8, {100, 100})), {20000}));
  EXPECT_TRUE(Near(Mean(Of(kFloat16, {60000, 60000})), {60000}));
  EXPECT_TRUE(Near(Var(Of(kFloat16, {-300, 300, 0, 0})), {44992}));  // 45,000, rounded.
  const Tensor infinite = Of(kFloat16, {std::numeric_limits<double>::infinity()});
  EXPECT_TRUE(Near(graph::Operation::Record("NanToNum", {infinite}, {}).leaf(), {65504}));
}

TEST(NarrowTypes, HaveGradientsWhereTheirFormulasWouldOverflow) {
  const auto slope = Jit([](const Tensor& x) { return Grad(Sum(Gelu(x, true)), x); });
  EXPECT_TRUE(Near(slope(Of(kFloat16, {256, -256}).ToArray()), {1, 0}));
}

TEST(UnsignedIntegers, AreNeverTakenForNegativeOnes) {
  EXPECT_TRUE(Near(Of(kUInt32, {0, 4e9}) > -1, {1, 1}));
  const Array largest({1}, {std::numeric_limits<uint64_t>::max()});
  EXPECT_REFUSED(Take(Of(kFloat32, {1, 2}), largest, 0), "outside an axis of size 2");
}

TEST(Layers, ComputeInFloat32AfterANarrowInput) {
  const Tensor x = Input({1}, {.dtype = kFloat16});
  const Ref<Network> copy =
      Network(x, layers::Dense(1, {.kernel_initializer = "ones"})(x * 1)).Clone();
  EXPECT_EQ(copy->inputs()[0].dtype(), kFloat16);
  const Tensor y = copy->Apply(Floats({1, 1}, {2049})).leaf();
  EXPECT_EQ(y.dtype(), kFloat32);
  EXPECT_TRUE(Near(y, {2048}));
}

}  // namespace
}  // namespace kerf::test
