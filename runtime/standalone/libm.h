// Elementary functions of doubles, for a target that has no libm. Kernels inline the common ones
// for float32, so these are written to be short, and right to a few units in the last place.
#pragma once

#include <stdint.h>

namespace kerf::libm {

inline constexpr double kInfinity = __builtin_inf(), kNan = __builtin_nan("");

// high + low, to twice the precision of a double.
struct Pair {
  double high, low = 0;
};

inline constexpr Pair kLn2 = {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56};
inline constexpr Pair kHalfPi = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54};

// Knuth's exact sum and Dekker's exact product. Neither may be contracted into a multiply-add.
inline Pair Sum(double x, double y) {
  const double sum = x + y, part = sum - x;
  return {sum, (x - (sum - part)) + (y - part)};
}

inline Pair Product(double x, double y) {
  const auto upper = [](double z) { return z * (0x1p27 + 1) - (z * (0x1p27 + 1) - z); };
  const double a = upper(x), b = x - a, c = upper(y), d = y - c;
  return {x * y, ((a * c - x * y) + a * d + b * c) + b * d};
}

inline Pair operator-(Pair x) { return {-x.high, -x.low}; }

inline Pair operator+(Pair x, Pair y) {
  const Pair sum = Sum(x.high, y.high);
  return Sum(sum.high, sum.low + x.low + y.low);
}

inline Pair operator*(Pair x, Pair y) {
  const Pair product = Product(x.high, y.high);
  return Sum(product.high, product.low + x.high * y.low + x.low * y.high);
}

inline Pair operator/(Pair x, Pair y) {
  const double quotient = x.high / y.high;
  return Sum(quotient, (x + -(y * Pair{quotient})).high / y.high);
}

inline double Abs(double x) { return __builtin_fabs(x); }
inline double Sqrt(double x) { return __builtin_sqrt(x); }
inline double Rint(double x) { return __builtin_rint(x); }
inline double WithSignOf(double size, double sign) { return __builtin_copysign(size, sign); }
inline bool IsNegative(double x) { return WithSignOf(1, x) < 0; }
inline double PowerOfTwo(int n) {
  return __builtin_bit_cast(double, static_cast<uint64_t>(n + 1023) << 52);
}

// The sum of x^i / (first + step × i)! over the first terms, times first!.
template <int kFirst, int kStep, int kTerms>
double FactorialSeries(double x) {
  if constexpr (kTerms == 1)
    return 1;
  else {
    constexpr double kRatio = 1.0 / (kFirst + 1) / (kStep == 2 ? kFirst + 2 : 1);
    return 1 + x * kRatio * FactorialSeries<kFirst + kStep, kStep, kTerms - 1>(x);
  }
}

// The sum of x^i / (first + 2i).
template <int kFirst, int kTerms>
double OddSeries(double x) {
  if constexpr (kTerms == 0)
    return 0;
  else
    return 1.0 / kFirst + x * OddSeries<kFirst + 2, kTerms - 1>(x);
}

// For |x| up to ln 2.
inline double SmallExpm1(double x) { return x + x * x / 2 * FactorialSeries<2, 1, 16>(x); }

// exp(x) × 2^scale
inline double Exp(Pair x, int scale = 0) {
  if (!(Abs(x.high) < 800)) return x.high < 0 ? 0 : x.high * kInfinity;
  const double n = Rint(x.high / kLn2.high);
  const Pair rest = x + -(kLn2 * Pair{n});
  const int whole = static_cast<int>(n) + scale, half = whole / 2;
  return (1 + (SmallExpm1(rest.high) + rest.low)) * PowerOfTwo(half) * PowerOfTwo(whole - half);
}

inline double Exp(double x) { return Exp(Pair{x}); }
inline double Expm1(double x) {
  return x == 0 ? x : (Abs(x) < kLn2.high ? SmallExpm1(x) : Exp(x) - 1);
}

// n ln 2 + 2 atanh((m - 1) / (m + 1)), where x = 2^n m. It is positive and finite.
inline Pair WideLog(double x) {
  constexpr int64_t kRootOfHalf = 0x3fe6a09e667f3bcd;
  const bool is_tiny = x < 0x1p-1000;
  const auto bits = __builtin_bit_cast(int64_t, is_tiny ? x * 0x1p100 : x);
  const int64_t n = (bits - kRootOfHalf) >> 52;
  const auto m = __builtin_bit_cast(double, bits - n * (int64_t{1} << 52));
  const Pair s = Pair{m - 1} / Sum(m, 1), square = s * s;
  const Pair series = Pair{1} / Pair{3} + square * Pair{OddSeries<5, 12>(square.high)};
  return kLn2 * Pair{static_cast<double>(is_tiny ? n - 100 : n)} +
         Pair{2} * (s + s * square * series);
}

inline double Log(double x) {
  if (x > 0 && x < kInfinity) return WideLog(x).high;
  return x == 0 ? -kInfinity : (x > 0 ? x : kNan);
}

inline double Log1p(double x) {
  const Pair sum = Sum(1, x);
  if (sum.high == 1) return x;
  return sum.high > 0 && x < kInfinity ? (WideLog(sum.high) + Pair{sum.low / sum.high}).high
                                       : Log(sum.high);
}

inline double Pow(double x, double y) {
  if (x == 1 || y == 0) return 1;
  if (__builtin_isnan(x) || __builtin_isnan(y)) return kNan;
  const bool is_whole = y == Rint(y), is_odd = is_whole && y / 2 != Rint(y / 2);
  const double size = Abs(x), sign = is_odd ? WithSignOf(1, x) : 1;
  if (x < 0 && size < kInfinity && !is_whole) return kNan;
  if (size == 1) return sign;
  if (size == 0 || size == kInfinity || Abs(y) > 0x1p70)
    return sign * ((size > 1) == (y > 0) ? kInfinity : 0);
  return sign * Exp(WideLog(size) * Pair{y});
}

inline double Sinh(double x) {
  if (!(Abs(x) < 20)) return WithSignOf(Exp(Pair{Abs(x)}, -1), x);
  const double e = Expm1(Abs(x));
  return WithSignOf((e + e / (e + 1)) / 2, x);
}

inline double Cosh(double x) {
  const double half = Exp(Pair{Abs(x)}, -1);
  return half + 0.25 / half;
}

inline double Tanh(double x) {
  const double e = Expm1(2 * Abs(x));
  return WithSignOf(Abs(x) > 20 ? 1 : e / (e + 2), x);
}

inline double Asinh(double x) {
  if (Abs(x) > 0x1p30) return WithSignOf(Log(Abs(x)) + kLn2.high, x);
  return WithSignOf(Log1p(Abs(x) + x * x / (1 + Sqrt(1 + x * x))), x);
}

inline double Acosh(double x) {
  if (x > 0x1p30) return Log(x) + kLn2.high;
  return x < 1 ? kNan : Log1p(x - 1 + Sqrt((x - 1) * (x + 1)));
}

inline double Atanh(double x) { return WithSignOf(Log1p(2 * Abs(x) / (1 - Abs(x))) / 2, x); }

// |x| = quadrant × π/2 + rest, less whole turns.
struct Angle {
  // Payne and Hanek's reduction: only the bits of 2/π that reach the last two of the quotient, and
  // its fraction, are multiplied.
  explicit Angle(double x) : rest{Abs(x)} {
    if (Abs(x) <= kHalfPi.high / 2) return;
    const auto bits = __builtin_bit_cast(uint64_t, Abs(x));
    const int first = static_cast<int>(bits >> 52) - 1077;
    const uint64_t mantissa = (bits & ((uint64_t{1} << 52) - 1)) | uint64_t{1} << 52;
    uint32_t product[kLimbs] = {};  // The least significant first.
    for (int half = 0; half < 2; ++half) {
      uint64_t carry = 0;
      for (int i = half; i < kLimbs; ++i, carry >>= 32) {
        carry += product[i] + BitsFrom(first + 32 * (kLimbs - 1 - i + half)) *
                                  static_cast<uint32_t>(mantissa >> 32 * half);
        product[i] = static_cast<uint32_t>(carry);
      }
    }
    const uint32_t top = product[kLimbs - 1];
    quadrant = (top + (1U << 29)) >> 30;
    rest = {static_cast<int32_t>(top - (quadrant << 30)) * 0x1p-30};
    for (int i = 1; i < kLimbs; ++i)
      rest = rest + Pair{product[kLimbs - 1 - i] * PowerOfTwo(-30 - 32 * i)};
    rest = rest * kHalfPi;
  }

  // Of |x| + quarters × π/2.
  double Sine(uint32_t quarters) const {
    const double x = rest.high, square = x * x;
    const double size = (quadrant + quarters) % 2 == 0
                            ? x + (rest.low - x * square / 6 * FactorialSeries<3, 2, 8>(-square))
                            : 1 - (square / 2 * FactorialSeries<2, 2, 9>(-square) + x * rest.low);
    return (quadrant + quarters) % 4 < 2 ? size : -size;
  }

  Pair rest;
  uint32_t quadrant = 0;

 private:
  static constexpr int kLimbs = 6;
  static constexpr uint32_t kTwoOverPi[] = {
      0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab,
      0xdebbc561, 0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c, 0xfe1deb1c, 0xb129a73e,
      0xe88235f5, 0x2ebb4484, 0xe99c7026, 0xb45f7e41, 0x3991d639, 0x835339f4, 0x9c845f8b,
      0xbdf9283b, 0x1ff897ff, 0xde05980f, 0xef2f118b, 0x5a0a6d1f, 0x6d367ecf, 0x27cb09b7,
      0x4f463f66, 0x9e5fea2d, 0x7527bac7, 0xebe5f17b, 0x3d0739f7, 0x8a5292ea, 0x6bfb5fb1,
      0x1f8d5d08, 0x56033046, 0xfc7b6bab};

  // 32 bits of 2/π, from so many after the point on.
  static uint64_t BitsFrom(int place) {
    const auto word = [](int i) -> uint64_t { return i < 0 ? 0 : kTwoOverPi[i]; };
    return (word(place >> 5) << 32 | word((place >> 5) + 1)) << (place & 31) >> 32;
  }
};

inline double Sin(double x) {
  return Abs(x) < kInfinity ? WithSignOf(1, x) * Angle(x).Sine(0) : kNan;
}
inline double Cos(double x) { return Abs(x) < kInfinity ? Angle(x).Sine(1) : kNan; }
inline double Tan(double x) { return Sin(x) / Cos(x); }

inline double Atan2(double y, double x) {
  if (__builtin_isnan(x) || __builtin_isnan(y)) return kNan;
  const bool is_steep = Abs(y) > Abs(x);
  const double ratio = y == 0 ? 0 : (Abs(y) == Abs(x) ? 1 : Abs(is_steep ? x / y : y / x));
  const bool is_large = ratio > 0.4142;  // tan(π/8)
  const double z = is_large ? (ratio - 1) / (ratio + 1) : ratio;
  Pair angle = Sum(z, -z * z * z * OddSeries<3, 20>(-z * z));
  if (is_large) angle = angle + kHalfPi * Pair{0.5};
  if (is_steep) angle = kHalfPi + -angle;
  return WithSignOf((IsNegative(x) ? kHalfPi + kHalfPi + -angle : angle).high, y);
}

inline double Atan(double x) { return Atan2(x, 1); }
inline double Asin(double x) { return Atan2(x, Sqrt((1 - x) * (1 + x))); }
inline double Acos(double x) { return Atan2(Sqrt((1 - x) * (1 + x)), x); }

// Below it, erf is Taylor's series. Above, erfc is Laplace's continued fraction.
inline constexpr double kErfSeam = 0.7, kInverseRootOfPi = 0x1.20dd750429b6dp-1;

inline double SmallErf(double x) {
  double sum = 0;
  for (int n = 15; n > 0; --n) sum = -x * x / n * (1.0 / (2 * n + 1) + sum);
  return 2 * kInverseRootOfPi * (x + x * sum);
}

inline double LargeErfc(double x) {
  if (x > 28) return 0;
  double tail = 0;
  for (int n = 6 + static_cast<int>(110 / (x * x) + 20 / x); n > 0; --n)
    tail = n * (n - 0.5) / (x * x + 2 * n + 0.5 - tail);
  return kInverseRootOfPi * x / (x * x + 0.5 - tail) * Exp(-Product(x, x));
}

inline double Erf(double x) {
  return Abs(x) > kErfSeam ? WithSignOf(1 - LargeErfc(Abs(x)), x) : (x == 0 ? x : SmallErf(x));
}
inline double Erfc(double x) { return x > kErfSeam ? LargeErfc(x) : 1 - Erf(x); }

// Long division, each step of which is exact.
inline double Fmod(double x, double y) {
  if (const bool is_defined = Abs(x) < kInfinity && Abs(y) > 0; !is_defined) return kNan;
  double rest = Abs(x), multiple = Abs(y);
  int steps = 0;
  for (; multiple * 2 <= rest; ++steps) multiple *= 2;
  for (; steps >= 0; --steps, multiple /= 2) rest -= rest >= multiple ? multiple : 0;
  return WithSignOf(rest, x);
}

}  // namespace kerf::libm
