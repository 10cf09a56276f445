#include "runtime/standalone/pool.h"

namespace kerf::standalone {
namespace {

// Longer than the serial launches between two parallel ones, and than a caller takes between calls.
constexpr int64_t kSpinNanoseconds = 500'000;
// Between offers of the core to whoever else wants it: some microseconds.
constexpr int kSpinsPerYield = 512;
// Posting to so many takes about as long as one more handover does.
constexpr int64_t kMostGroups = 8;

// Whether `done` came true within one round of spinning.
template <typename Condition>
bool Spin(Condition done) {
  for (int i = 0; i < kSpinsPerYield; ++i) {
    if (done()) return true;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  Yield();
  return false;
}

}  // namespace

void Worker::Start() {
  const auto serve = [](void* self) -> void* {
    static_cast<Worker*>(self)->Serve();
    return nullptr;
  };
  thread_.Start(serve, this);
}

void Worker::Stop() {
  Signal(kStopping);
  thread_.Join();
}

void Worker::ShareOut(Worker* workers, int64_t worker_count, Task task, void* const* arguments,
                      int64_t count) {
  if (count > 0)
    Lead({task, arguments, 0, count, count <= worker_count ? count - 1 : worker_count}, workers);
}

void Worker::Lead(const Share& share, Worker* helpers) {
  const int64_t threads = share.helpers + 1;
  if (threads == 1) {
    for (int64_t index = share.first; index < share.end; ++index)
      share.task(share.arguments, index);
    return;
  }
  const int64_t size = (threads + kMostGroups - 1) / kMostGroups;
  const auto group_at = [&](int64_t thread) -> Share {
    const int64_t next = thread + size < threads ? thread + size : threads,
                  count = share.end - share.first;
    return {share.task, share.arguments, share.first + thread * count / threads,
            share.first + next * count / threads, next - thread - 1};
  };
  for (int64_t thread = size; thread < threads; thread += size) {
    helpers[thread - 1].share_ = group_at(thread);
    helpers[thread - 1].Signal(kPosted);
  }
  Lead(group_at(0), helpers);
  for (int64_t thread = size; thread < threads; thread += size) {
    if (helpers[thread - 1].Change(kPosted, kIdle)) Lead(group_at(thread), helpers + thread);
  }
  for (int64_t thread = size; thread < threads; thread += size) {
    while (!Spin([&] {
      return __atomic_load_n(&helpers[thread - 1].state_, __ATOMIC_ACQUIRE) != kRunning;
    })) {
    }
  }
}

void Worker::Signal(State state) {
  if (__atomic_exchange_n(&state_, state, __ATOMIC_RELEASE) == kAsleep) thread_.Wake(&state_);
}

// Looks first, since even an exchange that fails takes the cache line away.
bool Worker::Change(State from, State to) {
  int expected = from;
  return __atomic_load_n(&state_, __ATOMIC_RELAXED) == from &&
         __atomic_compare_exchange_n(&state_, &expected, to, false, __ATOMIC_ACQUIRE,
                                     __ATOMIC_RELAXED);
}

void Worker::Serve() {
  const auto is = [&](State state) { return __atomic_load_n(&state_, __ATOMIC_RELAXED) == state; };
  for (;;) {
    for (int64_t since = 0; !Spin([&] { return Change(kPosted, kRunning); });) {
      if (is(kStopping)) return;
      if (since == 0) since = Nanoseconds();
      if (Nanoseconds() - since < kSpinNanoseconds || !Change(kIdle, kAsleep)) continue;
      while (is(kAsleep)) thread_.Sleep(&state_, kAsleep);
      since = 0;
    }
    Lead(share_, this + 1);
    __atomic_store_n(&state_, kIdle, __ATOMIC_RELEASE);
  }
}

}  // namespace kerf::standalone
