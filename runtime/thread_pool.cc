#include "runtime/thread_pool.h"

#include <pthread.h>

#include <array>
#include <atomic>

#include "runtime/standalone/pool.h"

namespace kerf::runtime {
namespace {

std::atomic_flag taken;
std::array<standalone::Worker, kMostThreads - 1> workers;  // They outlive static destruction.
int64_t started = 0;

// A forked child has none of the threads, and starts its own.
[[maybe_unused]] const int kWatchesForks = pthread_atfork(nullptr, nullptr, [] {
  while (started > 0) workers[--started] = {};
  taken.clear();
});

}  // namespace

void PoolParallel(codegen::Context* /*context*/, codegen::Context::Task task,
                  void* const* arguments, int64_t count) {
  if (taken.test_and_set(std::memory_order_acquire)) {
    return standalone::Worker::ShareOut(nullptr, 0, task, arguments, count);
  }
  while (started + 1 < count) workers.at(started++).Start();
  standalone::Worker::ShareOut(workers.data(), started, task, arguments, count);
  taken.clear(std::memory_order_release);
}

}  // namespace kerf::runtime
