// What Fit reports on the standard error.
#pragma once

#include <chrono>
#include <cstdint>

#include "kerf/training/model.h"

namespace kerf::training {

// One epoch's line. On a terminal it is redrawn as the steps go by; in a log it is written once.
class ProgressLine {
 public:
  ProgressLine(int64_t epoch, int64_t epochs, int64_t steps);

  // Cheap enough to ask after every step.
  bool IsStale() const;
  void Redraw(int64_t steps_done, const Logs& logs);
  // Stops the clock, so that validation does not count as training.
  void EndSteps();
  void Finish(const Logs& logs) const;

 private:
  using Clock = std::chrono::steady_clock;

  std::string title_;
  int64_t steps_;
  bool on_terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point latest_ = start_;
};

}  // namespace kerf::training
