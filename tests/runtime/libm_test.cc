// The functions that WebAssembly modules carry, against the C library's in long double.
#include "runtime/standalone/libm.h"

#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>
#include <random>
#include <vector>

namespace kerf::libm {
namespace {

using Wide = long double;

std::vector<double> Numbers(int count) {
  std::vector<double> numbers = {0,
                                 0.5,
                                 1,
                                 2,
                                 3,
                                 M_PI,
                                 M_PI_2,
                                 709.9,
                                 710.3,
                                 745,
                                 1e22,
                                 0x1.6ac5b262ca1ffp849,
                                 1 - DBL_EPSILON,
                                 1 + DBL_EPSILON,
                                 DBL_TRUE_MIN,
                                 DBL_MIN,
                                 DBL_MAX,
                                 kInfinity,
                                 kNan};
  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> uniform(-1, 1);
  for (int i = 0; i < count; ++i) {
    const double reach = i % 4 == 0 ? 1023 : (i % 4 == 1 ? 30 : 4);
    numbers.push_back(std::exp2(reach * uniform(random)) * (1 + uniform(random) / 3));
  }
  for (size_t i = 0, end = numbers.size(); i < end; ++i) numbers.push_back(-numbers[i]);
  return numbers;
}

// Zeros and infinities must have the right sign.
double UnitsOff(double got, Wide exact) {
  const auto want = static_cast<double>(exact);
  if (std::isnan(want) || std::isnan(got))
    return std::isnan(want) == std::isnan(got) ? 0 : kInfinity;
  if (std::signbit(got) != std::signbit(want)) return kInfinity;
  if (got == want) return 0;
  const double unit = std::abs(want) - std::nextafter(std::abs(want), -1.0);
  return std::isinf(want) ? kInfinity : static_cast<double>(std::abs(got - exact) / unit);
}

constexpr double kMostUnits = 4;

TEST(Libm, FunctionsOfOneNumberAreRightToAFewUnits) {
  const struct {
    const char* name;
    double (*ours)(double);
    Wide (*exact)(Wide);
  } functions[] = {{"exp", Exp, expl},       {"expm1", Expm1, expm1l}, {"log", Log, logl},
                   {"log1p", Log1p, log1pl}, {"sinh", Sinh, sinhl},    {"cosh", Cosh, coshl},
                   {"tanh", Tanh, tanhl},    {"asinh", Asinh, asinhl}, {"acosh", Acosh, acoshl},
                   {"atanh", Atanh, atanhl}, {"sin", Sin, sinl},       {"cos", Cos, cosl},
                   {"tan", Tan, tanl},       {"asin", Asin, asinl},    {"acos", Acos, acosl},
                   {"atan", Atan, atanl},    {"erf", Erf, erfl},       {"erfc", Erfc, erfcl}};
  for (const auto& [name, ours, exact] : functions) {
    for (const double x : Numbers(4000)) {
      ASSERT_LE(UnitsOff(ours(x), exact(x)), kMostUnits) << name << ' ' << std::hexfloat << x;
    }
  }
}

TEST(Libm, FunctionsOfTwoAreToo) {
  const std::vector<double> numbers = Numbers(120);
  for (const double x : numbers) {
    for (const double y : numbers) {
      ASSERT_LE(UnitsOff(Pow(x, y), powl(x, y)), kMostUnits) << x << ' ' << y;
      ASSERT_LE(UnitsOff(Atan2(x, y), atan2l(x, y)), kMostUnits) << x << ' ' << y;
      ASSERT_EQ(UnitsOff(Fmod(x, y), std::fmod(x, y)), 0) << x << ' ' << y;
    }
  }
  // A large exponent magnifies the logarithm's error.
  for (const double x : {0.71, 0.99, 1.0001, 1.41})
    EXPECT_LE(UnitsOff(Pow(x, 700 / std::log(x)), powl(x, 700 / std::log(x))), kMostUnits) << x;
}

}  // namespace
}  // namespace kerf::libm
