// The table of types, and the narrow floats against their definition.
#include "kerf/base/dtype.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <set>

#include "base/element.h"

namespace kerf {
namespace {

TEST(DTypes, EachRowDescribesItsElements) {
  std::set<int> constants;
  for (const DTypeInfo& info : kDTypes) {
    EXPECT_EQ(ParseDType(info.name), info.dtype);
    EXPECT_TRUE(constants.insert(info.c_constant).second) << info.name;
    WithElementType(info.dtype, [&]<typename T>(T) {
      EXPECT_EQ(DTypeOf<T>(), info.dtype);
      EXPECT_EQ(ByteSize(info.dtype, 3), 3 * sizeof(T));
      if constexpr (std::is_arithmetic_v<T>) {
        EXPECT_EQ(info.digits, std::numeric_limits<T>::digits) << info.name;
        EXPECT_EQ(IsSignedInteger(info.dtype) || IsFloat(info.dtype), std::is_signed_v<T>);
      }
    });
  }
}

template <int kExponentBits>
void CheckNarrowFloat() {
  using Narrow = NarrowFloat<kExponentBits>;
  constexpr int kFraction = 15 - kExponentBits, kBias = (1 << (kExponentBits - 1)) - 1;
  constexpr int kInfinity = (2 * kBias + 1) << kFraction;
  // IEEE 754's formula, in which infinity is the next power of two.
  const auto value = [](int bits) {
    const int exponent = bits >> kFraction, fraction = bits & ((1 << kFraction) - 1);
    return std::ldexp(fraction + (exponent > 0 ? 1 << kFraction : 0),
                      std::max(exponent, 1) - kBias - kFraction);
  };
  for (int bits = 0; bits < kInfinity; ++bits) {
    const auto exact = static_cast<float>(value(bits));
    const auto tie = static_cast<float>((value(bits) + value(bits + 1)) / 2);
    ASSERT_EQ(static_cast<float>(std::bit_cast<Narrow>(static_cast<uint16_t>(bits | 0x8000))),
              -exact);
    ASSERT_EQ(Narrow(-exact).bits, bits | 0x8000);
    ASSERT_EQ(Narrow(std::nextafter(tie, 0.0F)).bits, bits);
    ASSERT_EQ(Narrow(tie).bits, bits + bits % 2);
    ASSERT_EQ(Narrow(std::nextafter(tie, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(static_cast<float>(Narrow(std::numeric_limits<float>::max())), INFINITY);
  EXPECT_EQ(static_cast<float>(Narrow(-INFINITY)), -INFINITY);
  EXPECT_TRUE(std::isnan(static_cast<float>(Narrow(std::bit_cast<float>(0x7f800001)))));
}

TEST(NarrowFloats, Float16RoundsToTheNearestAndATieToEven) { CheckNarrowFloat<5>(); }
TEST(NarrowFloats, BFloat16RoundsToTheNearestAndATieToEven) { CheckNarrowFloat<8>(); }

}  // namespace
}  // namespace kerf
