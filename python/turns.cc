#include "python/turns.h"

#include <pthread.h>
#include <unistd.h>

#include "kerf/ir/error.h"

namespace kerf::python {
namespace {

int turns_in_process = 0;
bool was_forked_in_a_turn = false;
[[maybe_unused]] const int kWatchesForks =
    pthread_atfork(nullptr, nullptr, [] { was_forked_in_a_turn = turns_in_process > 0; });

}  // namespace

Turn::Turn(Users& users, Kind kind) : count_(kind == kWrites ? users.writers : users.readers) {
  if (was_forked_in_a_turn) {
    throw Error(
        "This process was forked while Kerf was working, so it cannot use Kerf. Fork between "
        "calls, or use multiprocessing's start method \"spawn\".");
  }
  const bool is_busy = users.writers > 0 ? users.writer != std::this_thread::get_id()
                                         : kind == kWrites && users.readers > 0;
  if (is_busy) {
    throw Error(
        "Another call is using the model. Threads may share one to predict, but not while it is "
        "trained, evaluated or changed.");
  }
  if (kind == kWrites) users.writer = std::this_thread::get_id();
  ++count_;
  ++turns_in_process;
  thread_ = PyEval_SaveThread();
}

Turn::~Turn() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // Python is ending, and ends its daemon threads by an unwinding that no destructor may let by.
    for (;;) pause();
  }
  --count_;
  --turns_in_process;
}

}  // namespace kerf::python
