// `fma_peak THREADS` prints the GFLOP/s of threads that do nothing but multiply and add.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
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

double BurnWidest() {
  if (__builtin_cpu_supports("avx512f")) return BurnAvx512();
  return __builtin_cpu_supports("fma") ? BurnAvx2() : Burn<4>();
}

}  // namespace

int main(int argc, char** argv) {
  const int count = argc > 1 ? std::max(std::atoi(argv[1]), 1) : 1;
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> others;
    for (int i = 1; i < count; ++i) others.emplace_back(BurnWidest);
    const double operations = count * BurnWidest();
    for (std::thread& other : others) other.join();
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, operations / time.count());
  }
  std::printf("%.1f\n", best);
}
