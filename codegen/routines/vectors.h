// Arithmetic on vectors of kLanes floats, for routines. It takes Clang's vector extensions, and
// -fmax-type-align=4, so that a vector may lie wherever a float may.
#pragma once

#include <stdint.h>

namespace kerf::routines {

template <typename T>
constexpr T Min(T x, T y) {
  return y < x ? y : x;
}
template <typename T>
constexpr T Max(T x, T y) {
  return y > x ? y : x;
}

template <int kLanes, int kRegisters>
struct Vectors {
  using Floats = float __attribute__((ext_vector_type(kLanes)));
  using Words = uint32_t __attribute__((ext_vector_type(kLanes)));

  [[gnu::always_inline]] static Floats& At(float* place) {
    return *reinterpret_cast<Floats*>(place);
  }
  [[gnu::always_inline]] static Floats Load(const float* place) {
    return *reinterpret_cast<const Floats*>(place);
  }

  // Of a number that is not positive: 2^n × exp(r), with Taylor's series for a small r. It is zero
  // where it would be subnormal.
  [[gnu::always_inline]] static Floats Exp(Floats x) {
    constexpr float kLog2E = 1.44269504F, kLn2High = 0.693359375F, kLn2Low = -2.12194440e-4F;
    constexpr float kRounder = 0x1.8p23F + 127;  // It leaves 2^n's exponent in the lowest bits.
    const Floats rounded = x * kLog2E + kRounder, n = rounded - kRounder;
    const Floats r = x - n * kLn2High - n * kLn2Low;
    Floats series = r * (1.0F / 720) + 1.0F / 120;
    series = ((((series * r + 1.0F / 24) * r + 1.0F / 6) * r + 0.5F) * r + 1) * r + 1;
    const auto power = __builtin_bit_cast(Floats, __builtin_bit_cast(Words, rounded) << 23);
    return x < -87 ? 0 : series * power;
  }

  // Calls read(i) for each of kLanes rows, and write(i, vector) for each of their columns.
  [[gnu::always_inline]] static void Transpose(auto read, auto write) {
    Floats rows[kLanes], next[kLanes];
#pragma unroll
    for (int i = 0; i < kLanes; ++i) rows[i] = read(i);
#pragma unroll
    for (int width = 1; width < kLanes; width *= 2) {
#pragma unroll
      for (int i = 0; i < kLanes; ++i) {
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane)
          next[i][lane] = rows[i / 2 + lane % 2 * kLanes / 2][lane / 2 + i % 2 * kLanes / 2];
      }
#pragma unroll
      for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
    }
#pragma unroll
    for (int i = 0; i < kLanes; ++i) write(i, rows[i]);
  }

  // result = left · right, or with `adds` result += that. The left is read an element at a time,
  // and so may lie in any order.
  struct Product {
    const float* left;
    int64_t row_stride, k_stride;
    const float* right;
    float* result;
    int64_t width;  // From one row of the right, or of the result, to the next.
    int64_t rows, depth;
    bool adds;
  };

  [[gnu::noinline]] static void Multiply(Product product, int64_t vectors) {
    while (vectors > 0) {
      const int64_t taken = vectors == 4 ? 2 : Min<int64_t>(vectors, 3);
      taken == 3 ? MultiplyTiles<3>(product)
                 : (taken == 2 ? MultiplyTiles<2>(product) : MultiplyTiles<1>(product));
      vectors -= taken;
      product.right += taken * kLanes;
      product.result += taken * kLanes;
    }
  }

 private:
  template <int kVectors>
  [[gnu::noinline]] static void MultiplyTiles(const Product& p) {
    constexpr int kRows = (kRegisters - 1) / kVectors > 8 ? 8 : 4;
    for (int64_t first = 0; first < p.rows; first += kRows) {
      Floats sums[kRows][kVectors] = {};
      const float* left[kRows];
#pragma unroll
      for (int r = 0; r < kRows; ++r) left[r] = p.left + Min(first + r, p.rows - 1) * p.row_stride;
      for (int64_t k = 0; k < p.depth; ++k) {
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
#pragma unroll
          for (int v = 0; v < kVectors; ++v)
            sums[r][v] += Load(p.right + k * p.width + v * kLanes) * left[r][k * p.k_stride];
        }
      }
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        if (first + r >= p.rows) break;
        float* const row = p.result + (first + r) * p.width;
#pragma unroll
        for (int v = 0; v < kVectors; ++v)
          At(row + v * kLanes) = p.adds ? sums[r][v] + At(row + v * kLanes) : sums[r][v];
      }
    }
  }
};

}  // namespace kerf::routines
