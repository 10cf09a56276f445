// Threads that spin between kernels and sleep when idle. Exported libraries carry this code too, so
// it needs no C++ library.
#pragma once

#include <stdint.h>

namespace kerf::standalone {

using Task = void (*)(void* const* arguments, int64_t index);

// All that a handover touches is in one cache line, which no neighbour's prefetch shares.
class alignas(128) Worker {
 public:
  // Without a thread the worker is still correct: its tasks are all taken back.
  void Start();
  void Stop();

  // Runs task(arguments, i) for each i below `count`, on the caller's thread and the workers'. A
  // task goes to the same thread every time, whose cache may still hold its data. The caller runs
  // any that a worker has not begun by the end of its own, so it never waits for one that is
  // asleep, without a core, or lost in a fork.
  static void ShareOut(Worker* workers, int64_t worker_count, Task task, void* const* arguments,
                       int64_t count);

 private:
  enum State : uint8_t { kIdle, kPosted, kRunning, kAsleep, kStopping };

  void Signal(State state);
  bool Change(State from, State to);
  void RunTasks() const;
  void Serve();

  int state_ = kIdle;  // A futex.
  bool has_thread_ = false;
  uintptr_t thread_ = 0;
  Task task_ = nullptr;
  void* const* arguments_ = nullptr;
  int64_t first_ = 0, end_ = 0;
};

}  // namespace kerf::standalone
