// The operations of keras.ops at the ends of their ranges. Expected values are libm's, in long
// double, or those of integer arithmetic.
#include <cmath>
#include <limits>
#include <numbers>

#include "graph/operation.h"
#include "kerf/graph/network.h"
#include "kerf/tensor/jit.h"
#include "kerf/tensor/ops.h"
#include "tests/graph/expectations.h"

namespace kerf::test {
namespace {

using X = const Tensor&;
using Real = long double;

// The compiled op, as a node of a saved graph.
Array Compute(const char* name, const std::vector<Array>& operands, const Config& parameters = {}) {
  std::vector<Tensor> inputs;
  std::vector<Array> batch;
  for (const Array& operand : operands) {
    inputs.push_back(Input(operand.shape(), {.dtype = operand.dtype()}));
    Shape shape = operand.shape();
    shape.insert(shape.begin(), 1);
    batch.push_back(operand.Reshape(shape));
  }
  return Network(inputs, graph::Operation::Record(name, inputs, parameters))
      .Clone()
      ->Apply(Arrays(batch))
      .Flatten()[0];
}

template <typename T>
std::vector<T> Extremes() {
  using Limits = std::numeric_limits<T>;
  const T overflow = std::log(Limits::max());
  std::vector<T> values = {0,
                           Limits::min(),
                           T(1e-10),
                           T(0.3),
                           1 - Limits::epsilon(),
                           1,
                           1 + Limits::epsilon(),
                           8,
                           27,
                           overflow + T(0.5),
                           1000,
                           T(1e20),
                           Limits::max(),
                           Limits::infinity()};
  for (const T x : std::vector(values)) values.push_back(-x);
  values.push_back(Limits::quiet_NaN());
  return values;
}

template <typename T>
testing::AssertionResult IsClose(T got, Real exact) {
  using Limits = std::numeric_limits<T>;
  const auto want = static_cast<T>(exact);
  const T limit = (sizeof(T) == 4 ? 1e-6 : 1e-13) * std::abs(want) + Limits::min();
  if (std::isfinite(want) ? std::abs(got - want) <= limit
                          : got == want || (std::isnan(got) && std::isnan(want)))
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << got << " is not " << want;
}

template <typename T>
class FloatOps : public testing::Test {};
using FloatTypes = testing::Types<float, double>;
TYPED_TEST_SUITE(FloatOps, FloatTypes);

TYPED_TEST(FloatOps, OfOneOperandAreLibms) {
  const std::vector<std::pair<const char*, Real (*)(Real)>> functions = {
      {"Arccos", acosl}, {"Arccosh", acoshl}, {"Arcsin", asinl}, {"Arcsinh", asinhl},
      {"Arctan", atanl}, {"Arctanh", atanhl}, {"Cbrt", cbrtl},   {"Cosh", coshl},
      {"Erfc", erfcl},   {"Exp2", exp2l},     {"Log10", log10l}, {"Log2", log2l},
      {"Sinh", sinhl},   {"Tan", tanl},       {"Trunc", truncl}};
  const std::vector xs = Extremes<TypeParam>();
  for (const auto& [name, exact] : functions) {
    const std::vector got =
        Compute(name, {Array({std::ssize(xs)}, xs)}).template ToVector<TypeParam>();
    for (size_t i = 0; i < xs.size(); ++i)
      EXPECT_TRUE(IsClose(got[i], exact(xs[i]))) << name << ' ' << xs[i];
  }
}

TYPED_TEST(FloatOps, OfTwoOperandsAreLibms) {
  const std::vector<std::pair<const char*, Real (*)(Real, Real)>> functions = {
      {"Arctan2", atan2l}, {"Fmax", fmaxl}, {"Fmod", fmodl}, {"Hypot", hypotl}, {"Power", powl}};
  std::vector<TypeParam> xs, ys;
  for (const TypeParam x : Extremes<TypeParam>()) {
    for (const TypeParam y : Extremes<TypeParam>()) {
      xs.push_back(x);
      ys.push_back(y);
    }
  }
  for (const auto& [name, exact] : functions) {
    const std::vector got =
        Compute(name, {Array({std::ssize(xs)}, xs), Array({std::ssize(ys)}, ys)})
            .template ToVector<TypeParam>();
    for (size_t i = 0; i < xs.size(); ++i)
      EXPECT_TRUE(IsClose(got[i], exact(xs[i], ys[i]))) << name << ' ' << xs[i] << ' ' << ys[i];
  }
}

template <typename T>
class IntegerOps : public testing::Test {};
using IntegerTypes = testing::Types<uint8_t, int16_t, uint32_t, int32_t, uint64_t, int64_t>;
TYPED_TEST_SUITE(IntegerOps, IntegerTypes);

TYPED_TEST(IntegerOps, DivideAndWrapAsNumpysDo) {
  using T = TypeParam;
  using Limits = std::numeric_limits<T>;
  const std::vector<T> values = {Limits::min(),        T(Limits::min() + 1), T(-7), T(-1), 1, 2, 31,
                                 T(Limits::max() - 1), Limits::max()};
  std::vector<T> xs, ys, exponents, quotients, floored, truncated, powers, products;
  for (const __int128 x : values) {
    for (const __int128 y : values) {
      if (y == 0) continue;
      const __int128 rest = (x % y + y) % y;
      xs.push_back(T(x));
      ys.push_back(T(y));
      quotients.push_back(T((x - rest) / y));
      floored.push_back(T(rest));
      truncated.push_back(T(x % y));
      products.push_back(T(static_cast<uint64_t>(x) * static_cast<uint64_t>(y)));
      exponents.push_back(T(exponents.size()));
      uint64_t power = 1;
      for (T i = 0; i < exponents.back(); ++i) power *= static_cast<uint64_t>(x);
      powers.push_back(T(power));
    }
  }
  const auto run = [&](const char* name, const std::vector<T>& second, const Shape& shape) {
    return Compute(name, {Array(shape, xs), Array(shape, second)}).template ToVector<T>();
  };
  const int64_t count = std::ssize(xs);
  EXPECT_EQ(run("FloorDivide", ys, {count}), quotients);
  EXPECT_EQ(run("Mod", ys, {count}), floored);
  EXPECT_EQ(run("Fmod", ys, {count}), truncated);
  EXPECT_EQ(run("Power", exponents, {count}), powers);
  EXPECT_EQ(run("Matmul", ys, {count, 1, 1}), products);
  EXPECT_EQ(Compute("NanToNum", {Array({count}, xs)}).template ToVector<T>(), xs);
}

TEST(Bytes, DoNotWrapInsideAFormula) {
  const Array bytes({2}, std::vector<uint8_t>{120, 160});
  EXPECT_TRUE(Near(Compute("Norm", {bytes}), {200}));
  EXPECT_TRUE(Near(Compute("Median", {bytes}), {140}));
  EXPECT_TRUE(Near(Compute("Hypot", {bytes, bytes}),
                   {120 * std::numbers::sqrt2, 160 * std::numbers::sqrt2}));
  EXPECT_TRUE(Near(Compute("Normalize", {bytes}), {0.6, 0.8}));
  EXPECT_TRUE(Near(Compute("Logsumexp", {bytes}), {160}));
  EXPECT_TRUE(Near(Tensor(bytes) < 300, {1, 1}));
  EXPECT_TRUE(Near(Tensor(bytes) > -1, {1, 1}));
  EXPECT_TRUE(Near(Mod(bytes, 256), {120, 160}));
}

TEST(Ops, RefuseWhatHasNoAnswer) {
  const Array x = Integers({2}, {7, 8});
  EXPECT_REFUSED(Compute("FloorDivide", {x, Integers({2}, {1, 0})}), "An integer is divided by 0");
  EXPECT_REFUSED(Compute("Mod", {x, Integers({2}, {0, 1})}), "An integer is divided by 0");
  EXPECT_REFUSED(Compute("Power", {x, Integers({2}, {1, -3})}), "raised to the power -3");
  EXPECT_REFUSED(Compute("Take", {x, Integers({2}, {-2, 2})}, {{"axis", 1}}),
                 "The index 2 is outside an axis of size 2");
  EXPECT_REFUSED(Compute("TakeAlongAxis", {x, Integers({2}, {-3, 1})}, {{"axis", 1}}),
                 "The index -3");
  EXPECT_REFUSED(Compute("Cast", {x}, {{"dtype", "complex64"}}), "no type \"complex64\"");
}

}  // namespace
}  // namespace kerf::test
