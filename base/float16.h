// The two floats of 16 bits, as arrays hold them. Arithmetic on them goes through float.
#pragma once

#include <bit>
#include <cstdint>

namespace kerf {

// A float with so many bits of exponent. Narrowing rounds to the nearest, and a tie to even.
template <int kExponentBits>
struct NarrowFloat {
  NarrowFloat() = default;

  explicit NarrowFloat(float number) {
    const auto all = std::bit_cast<std::uint32_t>(number);
    const std::uint32_t size = all & 0x7fffffff;
    std::uint32_t narrow =
        (size - kRebias + (1 << (kShift - 1)) - 1 + (size >> kShift & 1)) >> kShift;
    if (kRebias > 0 && size < kLeastNormal) {
      // The sum's last place is the narrow type's least number, so the addition rounds to it.
      constexpr std::uint32_t kShifter = kLeastNormal + (kShift << 23);
      narrow = std::bit_cast<std::uint32_t>(AsFloat(size) + AsFloat(kShifter)) - kShifter;
    }
    if (narrow > kInfinity) narrow = kInfinity;
    if (size > kWideInfinity) narrow = kInfinity | 1 << (kFractionBits - 1);
    bits = static_cast<std::uint16_t>(narrow | (all >> 16 & 0x8000));
  }

  explicit operator float() const {
    const std::uint32_t size = bits & 0x7fff;
    std::uint32_t wide = (size << kShift) + kRebias;
    if (size >= kInfinity) wide |= kWideInfinity;
    if (kRebias > 0 && wide < kLeastNormal) {
      wide = std::bit_cast<std::uint32_t>(AsFloat(wide + (1 << 23)) - AsFloat(kLeastNormal));
    }
    return AsFloat(wide | static_cast<std::uint32_t>(bits & 0x8000) << 16);
  }

  std::uint16_t bits;

 private:
  static constexpr int kFractionBits = 15 - kExponentBits, kShift = 23 - kFractionBits;
  static constexpr std::uint32_t kInfinity = ((1 << kExponentBits) - 1) << kFractionBits;
  // These three are in a float's bits.
  static constexpr std::uint32_t kWideInfinity = 0x7f800000;
  static constexpr std::uint32_t kRebias = (128 - (1 << (kExponentBits - 1))) << 23;
  static constexpr std::uint32_t kLeastNormal = kRebias + (1 << 23);

  static float AsFloat(std::uint32_t bits) { return std::bit_cast<float>(bits); }
};

using Float16 = NarrowFloat<5>;
using BFloat16 = NarrowFloat<8>;

}  // namespace kerf
