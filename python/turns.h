// What keeps Python's threads and forks safe while Kerf works without the GIL.
#pragma once

#include <cstdint>
#include <optional>
#include <thread>

#include "python/gil.h"

namespace kerf::python {

// The calls that are under way on one model. Like all here, it is guarded by the GIL.
struct Users {
  int readers = 0, writers = 0, waiting_writers = 0;
  int runs = 0;  // The writers that are calls of fit or evaluate.
  std::thread::id writer;
};

// Releases the GIL for as long as it lives. Any number of threads may read a model, or one may
// change it, and from its callbacks use it again. Others wait for their turn.
//
// It throws Error where the wait might never end: behind a run, inside another turn, and in the
// child of a fork that came in the middle of a call, whose locks would never be released.
class Turn {
 public:
  enum Kind : uint8_t { kReads, kWrites, kRuns };

  Turn(Users& users, Kind kind);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

 private:
  bool MustWait() const;
  void Wait();
  void Count(int change);

  Users& users_;
  const Kind kind_;
  std::optional<WithoutGil> without_gil_;
};

// For work on no model, which waits for nothing.
class LoneTurn {
 private:
  Users users_;
  Turn turn_{users_, Turn::kReads};
};

}  // namespace kerf::python
