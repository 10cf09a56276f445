// What Fit reports on the standard error.
#pragma once

#include <chrono>
#include <cstdint>

#include "kerf/training/model.h"

namespace kerf::training {

// One epoch's line. On a terminal it is redrawn as the steps go by; in a log it is written once.
class ProgressLine {
 public:
  // `steps` may be unknown. A resumed epoch begins at a later step than zero.
  ProgressLine(int64_t epoch, int64_t epochs, std::optional<int64_t> steps, int64_t first_step);

  // Cheap enough to ask after every step.
  bool IsStale() const;
  void Redraw(int64_t steps_done, const Logs& logs);
  // Stops the clock, so that validation does not count as training.
  void EndSteps(int64_t steps_done);
  void Finish(const Logs& logs) const;

  // Takes an unfinished line off a terminal.
  static void Erase();

 private:
  using Clock = std::chrono::steady_clock;

  double SecondsPerStep() const;

  std::string title_;
  std::optional<int64_t> steps_;
  int64_t first_step_;
  int64_t steps_done_ = 0;
  bool on_terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point latest_ = start_;
};

// Writes a line, on rank 0 alone.
void Say(const std::string& line);

}  // namespace kerf::training
