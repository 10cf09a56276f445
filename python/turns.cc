#include "python/turns.h"

#include <pthread.h>

#include <chrono>

#include "kerf/base/error.h"

namespace kerf::python {
namespace {

int turns_in_process = 0;
thread_local int turns_in_thread = 0;
bool was_forked_in_a_turn = false;
[[maybe_unused]] const int kWatchesForks =
    pthread_atfork(nullptr, nullptr, [] { was_forked_in_a_turn = turns_in_process > 0; });

}  // namespace

Turn::Turn(Users& users, Kind kind) : users_(users), kind_(kind) {
  if (was_forked_in_a_turn) {
    throw Error(
        "This process was forked while Kerf was working, so it cannot use Kerf. Fork between "
        "calls, or use multiprocessing's start method \"spawn\".");
  }
  while (MustWait()) Wait();
  if (kind != kReads) users.writer = std::this_thread::get_id();
  Count(1);
  without_gil_.emplace();
}

Turn::~Turn() {
  without_gil_.reset();
  Count(-1);
}

bool Turn::MustWait() const {
  if (users_.writers > 0) return users_.writer != std::this_thread::get_id();
  // New readers let a writer go first, or a busy server would never get its new weights.
  return kind_ == kReads ? users_.waiting_writers > 0 && turns_in_thread == 0 : users_.readers > 0;
}

void Turn::Wait() {
  const bool is_ending = Py_IsInitialized() == 0;  // Then no other thread will finish its call.
  if (users_.runs > 0 || turns_in_thread > 0 || is_ending) {
    throw Error(
        "Another call is using the model. Threads may share one to predict, but not while it is "
        "trained or evaluated, and a callback of predict cannot change it.");
  }
  if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
  const int is_writer = kind_ == kReads ? 0 : 1;
  users_.waiting_writers += is_writer;
  ++turns_in_process;
  without_gil_.emplace();
  std::this_thread::sleep_for(std::chrono::microseconds(100));
  without_gil_.reset();
  --turns_in_process;
  users_.waiting_writers -= is_writer;
}

void Turn::Count(int change) {
  (kind_ == kReads ? users_.readers : users_.writers) += change;
  if (kind_ == kRuns) users_.runs += change;
  turns_in_process += change;
  turns_in_thread += change;
}

}  // namespace kerf::python
