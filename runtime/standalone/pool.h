// Threads that spin between kernels and sleep when idle. Exported libraries carry this code too, so
// it needs no C++ library.
#pragma once

#include <stdint.h>

#include "runtime/standalone/system.h"

namespace kerf::standalone {

using Task = void (*)(void* const* arguments, intptr_t index);

// All that a handover touches is in one cache line, which no neighbour's prefetch shares.
class alignas(128) Worker {
 public:
  // Without a thread the worker is still correct: its tasks are all taken back.
  void Start();
  void Stop();

  // Runs task(arguments, i) for each i below `count`, on the caller's thread and the workers'. A
  // task goes to the same thread every time, whose cache may still hold its data. The caller runs
  // any that a worker has not begun by the end of its own, so it never waits for one that is
  // asleep, without a core, or lost in a fork. Among many, a few workers each lead a group of
  // those that follow them, so a barrier grows with the logarithm of their number.
  static void ShareOut(Worker* workers, int64_t worker_count, Task task, void* const* arguments,
                       int64_t count);

 private:
  enum State : uint8_t { kIdle, kPosted, kRunning, kAsleep, kStopping };

  // Tasks, for a thread and so many workers.
  struct Share {
    Task task;
    void* const* arguments;
    int64_t first, end, helpers;
  };

  static void Lead(const Share& share, Worker* helpers);
  void Signal(State state);
  bool Change(State from, State to);
  void Serve();

  int state_ = kIdle;
  Share share_ = {};
  Thread thread_;
};

}  // namespace kerf::standalone
