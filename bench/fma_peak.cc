// `fma_peak THREADS [int8]` prints the GFLOP/s of threads that do nothing but multiply and add.
#include <immintrin.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>
#include <vector>

namespace {

constexpr int kSums = 12;  // More than a core has in flight.
constexpr long kSteps = 10'000'000;
constexpr int kTrials = 10;

// Returns the operations that it did.
template <int kLanes>
[[gnu::always_inline]] inline double Burn() {
  using Vector [[gnu::vector_size(kLanes * sizeof(float))]] = float;
  volatile float opaque = 0.5F;
  const Vector half = Vector{} + opaque;
  Vector sums[kSums];
  for (Vector& sum : sums) sum = half + opaque;
  for (long step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * half + half;
  }
  for (const Vector& sum : sums) opaque = sum[0] + sum[kLanes - 1];
  return 2.0 * kLanes * kSums * kSteps;
}

[[gnu::target("avx512f")]] double BurnAvx512() { return Burn<16>(); }
[[gnu::target("avx2,fma")]] double BurnAvx2() { return Burn<8>(); }

[[gnu::target("avx512f,avx512vnni")]] double BurnBytes() {
  volatile int opaque = 0x01020304;
  const __m512i bytes = _mm512_set1_epi32(opaque);
  __m512i sums[kSums];
#pragma GCC unroll 12
  for (__m512i& sum : sums) sum = _mm512_set1_epi32(opaque);
  for (long step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (__m512i& sum : sums) sum = _mm512_dpbusd_epi32(sum, bytes, bytes);
  }
#pragma GCC unroll 12
  for (const __m512i& sum : sums) opaque = _mm512_cvtsi512_si32(sum);
  return 2.0 * sizeof bytes * kSums * kSteps;
}

double BurnWidest() {
  if (__builtin_cpu_supports("avx512f")) return BurnAvx512();
  return __builtin_cpu_supports("fma") ? BurnAvx2() : Burn<4>();
}

}  // namespace

int main(int argc, char** argv) {
  const int count = argc > 1 ? std::max(std::atoi(argv[1]), 1) : 1;
  const bool of_bytes = argc > 2 && std::string_view(argv[2]) == "int8";
  if (of_bytes && !__builtin_cpu_supports("avx512vnni"))
    return std::fputs("It needs AVX-512 VNNI for int8.\n", stderr), 1;
  const auto burn = of_bytes ? BurnBytes : BurnWidest;
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> others;
    for (int i = 1; i < count; ++i) others.emplace_back(burn);
    const double operations = count * burn();
    for (std::thread& other : others) other.join();
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, operations / time.count());
  }
  std::printf("%.1f\n", best);
}
