// What keeps Python's threads and forks safe while Kerf works without the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <thread>

namespace kerf::python {

// The calls that are under way on one model. Like all here, it is guarded by the GIL.
struct Users {
  int readers = 0, writers = 0;
  std::thread::id writer;
};

// Releases the GIL for as long as it lives. Any number of threads may read a model, or one may
// change it, and from its callbacks use it again. It throws Error where C++ would race, and in the
// child of a fork that came in the middle of a call, whose locks would never be released.
class Turn {
 public:
  enum Kind : uint8_t { kReads, kWrites };

  Turn(Users& users, Kind kind);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

 private:
  int& count_;
  PyThreadState* thread_;
};

}  // namespace kerf::python
