#include "inspect/limits.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <functional>

#include "kerf/base/array.h"
#include "runtime/thread_pool.h"

namespace kerf::inspect {
namespace {

constexpr int kSums = 12;  // More than a core has in flight.
constexpr int64_t kSteps = 200'000;
// Beyond the latter, all comes from memory.
constexpr int64_t kSmallestSet = 16 << 10, kLargestSet = 256 << 20, kBytesPerTrial = 16 << 20;

// With data it reads all of that `steps` times, and without it only multiplies and adds.
template <int kBytes>
[[gnu::always_inline]] inline void Work(const std::byte* data, int64_t bytes, int64_t steps) {
  using Vector [[gnu::vector_size(kBytes), gnu::may_alias]] = float;
  volatile float opaque = 0.5F;
  const Vector half = Vector{} + opaque;
  Vector sums[kSums];
  for (Vector& sum : sums) sum = half + opaque;
  for (int64_t step = 0; step < steps && data == nullptr; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * half + half;
  }
  for (int64_t step = 0; step < steps && data != nullptr; ++step) {
    for (int64_t at = 0; at + int64_t{sizeof sums} <= bytes; at += sizeof sums) {
#pragma GCC unroll 12
      for (int i = 0; i < kSums; ++i) sums[i] += reinterpret_cast<const Vector*>(data + at)[i];
    }
  }
  for (const Vector& sum : sums) opaque = sum[0] + sum[kBytes / sizeof(float) - 1];
}

[[gnu::target("avx512f")]] void WorkOnAvx512(const std::byte* data, int64_t bytes, int64_t steps) {
  Work<64>(data, bytes, steps);
}
[[gnu::target("avx2,fma")]] void WorkOnAvx2(const std::byte* data, int64_t bytes, int64_t steps) {
  Work<32>(data, bytes, steps);
}

void WorkOn(int vector_bytes, const std::byte* data, int64_t bytes, int64_t steps) {
  if (vector_bytes == 64) return WorkOnAvx512(data, bytes, steps);
  vector_bytes == 32 ? WorkOnAvx2(data, bytes, steps) : Work<16>(data, bytes, steps);
}

// The milliseconds of the quickest of a few trials.
double TimeOnThreads(int threads, std::function<void(int64_t thread)> work) {
  constexpr int kTrials = 5;
  const runtime::PoolCall call;
  void* const argument = &work;
  const auto task = [](void* const* given, int64_t thread) {
    (*static_cast<decltype(work)*>(*given))(thread);
  };
  auto best = std::chrono::steady_clock::duration::max();
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    runtime::PoolParallel(nullptr, task, &argument, threads);
    best = std::min(best, std::chrono::steady_clock::now() - start);
  }
  return std::chrono::duration<double, std::milli>(best).count();
}

}  // namespace

Limits::Limits(int threads, int vector_bytes)
    : threads_(threads),
      vector_bytes_(vector_bytes == 32 && !__builtin_cpu_supports("avx2") ? 16 : vector_bytes) {
  const double flops = 2.0 * vector_bytes_ / sizeof(float) * kSums * kSteps * threads;
  flops_ =
      flops / TimeOnThreads(threads, [&](int64_t) { WorkOn(vector_bytes_, nullptr, 0, kSteps); });
}

double Limits::BytesPerMillisecond(int64_t working_set) {
  const auto all = static_cast<int64_t>(
      std::bit_floor(static_cast<uint64_t>(std::clamp(working_set, kSmallestSet, kLargestSet))));
  double& rate = bandwidths_[all];
  if (rate > 0) return rate;
  const int64_t each = std::max(all / threads_ / kSmallestSet, int64_t{1}) * kSmallestSet;
  const int64_t steps = std::max<int64_t>(kBytesPerTrial / each, 1);
  const Array data = Array::Full({each * threads_ / int64_t{sizeof(float)}}, 1);
  const auto read = [&](int64_t thread) {
    WorkOn(vector_bytes_, data.bytes() + thread * each, each, steps);
  };
  return rate = static_cast<double>(each * threads_ * steps) / TimeOnThreads(threads_, read);
}

}  // namespace kerf::inspect
