#include "runtime/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <thread>
#include <utility>

#include "runtime/cores.h"
#include "runtime/standalone/pool.h"

namespace kerf::runtime {
namespace {

struct Caller {
  int calls = 0;  // One may be made within another.
  bool is_listed = false;
  Caller* next = nullptr;
  int64_t first = 0, end = 0;  // The workers that it has, for one parallel region.
};

class Pool {
 public:
  void Run(Caller& caller, codegen::Context::Task task, void* const* arguments, int64_t count) {
    // A task that calls again has no workers of its own.
    if (caller.end > caller.first)
      return standalone::Worker::ShareOut(nullptr, 0, task, arguments, count);
    Borrow(caller, count);
    standalone::Worker::ShareOut(workers_.data() + caller.first, caller.end - caller.first, task,
                                 arguments, count);
    const std::lock_guard lock(*this);
    caller.end = caller.first;
  }

  void Remove(Caller& caller) {
    const std::lock_guard lock(*this);
    *LinkTo(&caller) = caller.next;
    caller = {};
  }

  // NOLINTBEGIN(readability-identifier-naming): for std::lock_guard.
  void lock() {
    while (is_locked_.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() { is_locked_.clear(std::memory_order_release); }
  // NOLINTEND(readability-identifier-naming)

  // A forked child has none of the threads, and starts its own.
  void Forget() {
    for (size_t i = 0; i < workers_.size(); ++i) {
      if (std::exchange(has_started_[i], false)) workers_[i] = {};
    }
    callers_ = nullptr;
    unlock();
  }

 private:
  Caller** LinkTo(const Caller* caller) {
    Caller** link = &callers_;
    while (*link != caller) link = &(*link)->next;
    return link;
  }

  // A caller's share is the same workers for as long as the callers are the same. Just after they
  // have changed, another may still have some of them.
  void Borrow(Caller& caller, int64_t count) {
    const std::lock_guard lock(*this);
    if (!std::exchange(caller.is_listed, true)) *LinkTo(nullptr) = &caller;
    if (cores_ == 0) cores_ = std::min(AvailableCores(), kMostThreads);
    cores_ = std::max(cores_, count);
    int64_t rank = 0, callers = 0;
    for (const Caller* each = callers_; each != nullptr; each = each->next, ++callers) {
      if (each == &caller) rank = callers;
    }
    const int64_t spare = std::max<int64_t>(cores_ - callers, 0), first = rank * spare / callers;
    int64_t end = std::min((rank + 1) * spare / callers, first + count - 1);
    for (const Caller* other = callers_; other != nullptr; other = other->next) {
      if (other->end > std::max(first, other->first)) end = std::min(end, other->first);
    }
    caller.first = first;
    caller.end = std::max(first, end);
    for (int64_t i = first; i < end; ++i) {
      if (!std::exchange(has_started_.at(i), true)) workers_[i].Start();
    }
  }

  std::array<standalone::Worker, kMostThreads - 1> workers_;
  std::array<bool, kMostThreads - 1> has_started_ = {};
  Caller* callers_ = nullptr;  // In the order in which they came.
  int64_t cores_ = 0;          // Or more, if a program was planned for more.
  std::atomic_flag is_locked_;
};

constinit Pool pool;  // It outlives static destruction.
constinit thread_local Caller this_caller;

[[maybe_unused]] const int kWatchesForks = pthread_atfork(nullptr, nullptr, [] {
  pool.Forget();
  this_caller = {.calls = this_caller.calls};
});

}  // namespace

PoolCall::PoolCall() { ++this_caller.calls; }

PoolCall::~PoolCall() {
  if (--this_caller.calls == 0 && this_caller.is_listed) pool.Remove(this_caller);
}

void PoolParallel(codegen::Context* /*context*/, codegen::Context::Task task,
                  void* const* arguments, int64_t count) {
  const PoolCall call;
  pool.Run(this_caller, task, arguments, count);
}

}  // namespace kerf::runtime
