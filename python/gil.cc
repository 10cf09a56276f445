#include "python/gil.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

namespace kerf::python {
namespace {

using Clock = std::chrono::steady_clock;

// A thread soon stops at a check of signals or at the end of its call, unless it is blocked, as on
// a full pipe.
constexpr std::chrono::seconds kLongestWaitAtExit(10);
// Checks are seldom, since a busy Python thread may keep the GIL for five milliseconds.
constexpr std::chrono::milliseconds kBetweenChecks(100);

thread_local PyThreadState* released = nullptr;
std::atomic<int> working_threads = 0;  // Those without the GIL that are not waiting for it.
[[maybe_unused]] const int kWatchesForks =
    pthread_atfork(nullptr, nullptr, [] { working_threads = released != nullptr ? 1 : 0; });

void Release() {
  ++working_threads;
  released = PyEval_SaveThread();
}

void Take() {
  --working_threads;
  Guarded([] {
    PyEval_RestoreThread(std::exchange(released, nullptr));
    return true;
  });
}

}  // namespace

// Python calls it last of all, when no other thread can get the GIL again.
void WaitForThreadsAtExit() {
  Py_AtExit([] {
    const Clock::time_point deadline = Clock::now() + kLongestWaitAtExit;
    while (working_threads > 0 && Clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  });
}

WithoutGil::WithoutGil() { Release(); }
WithoutGil::~WithoutGil() { Take(); }

WithGil::WithGil() : was_released_(released != nullptr) {
  if (was_released_) Take();
}

WithGil::~WithGil() {
  if (was_released_) Release();
}

void CheckSignals() {
  thread_local Clock::time_point checked = Clock::now();
  if (released == nullptr || Clock::now() - checked < kBetweenChecks) return;
  const WithGil gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  checked = Clock::now();
}

void SleepForGood() {
  for (;;) pause();
}

}  // namespace kerf::python
