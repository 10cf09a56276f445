// What signals do to `kerf train`.
#pragma once

#include <csignal>
#include <map>

#include "kerf/training/model.h"

namespace kerf::cli {

// While it exists, a signal that asks the process to end interrupts Fit instead. Only Ctrl-C, a
// second or more after the first signal, ends it at once: launchers often pass one signal on twice.
class Interruption {
 public:
  explicit Interruption(Model& model);
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

  // As a shell reports death by the signal. Another rank may have been the one to get it.
  static int exit_status();

 private:
  std::map<int, struct sigaction> before_;
};

}  // namespace kerf::cli
