#include "training/callbacks/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstdio>

#include "tensor/ranks.h"

namespace kerf::training {
namespace {

constexpr auto kRedrawPeriod = std::chrono::milliseconds(200);
constexpr char kEraseLine[] = "\r\x1b[K";

// A pipe whose reader has gone would end the process with SIGPIPE, and the run with it.
void WriteToStandardError(const std::string& text) {
  sigset_t broken_pipe, before;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
  if (std::fputs(text.c_str(), stderr) < 0 && errno == EPIPE) {
    const timespec at_once{};
    sigtimedwait(&broken_pipe, nullptr, &at_once);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

double Seconds(std::chrono::steady_clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

std::string Duration(double seconds) {
  if (seconds >= 10) return fmt::format("{:.0f} s", seconds);
  if (seconds >= 1) return fmt::format("{:.1f} s", seconds);
  if (seconds >= 1e-2) return fmt::format("{:.0f} ms", seconds * 1e3);
  if (seconds >= 1e-3) return fmt::format("{:.1f} ms", seconds * 1e3);
  return fmt::format("{:.0f} us", seconds * 1e6);
}

std::string Describe(const Logs& logs) {
  std::string text;
  for (const auto& [key, value] : logs) {
    const bool is_tiny = value != 0 && std::abs(value) < 1e-3;
    text += is_tiny ? fmt::format(" - {}: {:.3e}", key, value)
                    : fmt::format(" - {}: {:.4f}", key, value);
  }
  return text;
}

std::string Bar(double fraction) {
  constexpr size_t kWidth = 16;
  const auto filled = static_cast<size_t>(std::min(fraction, 1.0) * kWidth);
  return '[' + std::string(filled, '=') + std::string(kWidth - filled, ' ') + ']';
}

// A line that wraps cannot be redrawn.
size_t UsableColumns() {
  constexpr size_t kUsualColumns = 80;
  winsize size{};
  const bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return (known ? size.ws_col : kUsualColumns) - 1;
}

}  // namespace

ProgressLine::ProgressLine(int64_t epoch, int64_t epochs, std::optional<int64_t> steps,
                           int64_t first_step)
    : title_(fmt::format("Epoch {:{}}/{}", epoch + 1, std::to_string(epochs).size(), epochs)),
      steps_(steps),
      first_step_(first_step),
      on_terminal_(isatty(STDERR_FILENO) != 0) {}

bool ProgressLine::IsStale() const {
  return on_terminal_ && Clock::now() - latest_ > kRedrawPeriod;
}

double ProgressLine::SecondsPerStep() const {
  const int64_t steps = std::max<int64_t>(steps_done_ - first_step_, 1);
  return Seconds(latest_ - start_) / static_cast<double>(steps);
}

void ProgressLine::Redraw(int64_t steps_done, const Logs& logs) {
  EndSteps(steps_done);
  std::string line = fmt::format("{} - step {}", title_, steps_done);
  if (steps_ >= steps_done) {
    line = fmt::format("{} {} {}/{} - {} left", title_,
                       Bar(static_cast<double>(steps_done) / static_cast<double>(*steps_)),
                       steps_done, *steps_,
                       Duration(SecondsPerStep() * static_cast<double>(*steps_ - steps_done)));
  }
  line += fmt::format(" - {}/step{}", Duration(SecondsPerStep()), Describe(logs));
  std::fputs((kEraseLine + line.substr(0, UsableColumns())).c_str(), stderr);
}

void ProgressLine::EndSteps(int64_t steps_done) {
  latest_ = Clock::now();
  steps_done_ = steps_done;
}

void ProgressLine::Finish(const Logs& logs) const {
  Say(fmt::format("{} - {} - {}/step{}", title_, Duration(Seconds(latest_ - start_)),
                  Duration(SecondsPerStep()), Describe(logs)));
}

void ProgressLine::Erase() {
  if (isatty(STDERR_FILENO) != 0) std::fputs(kEraseLine, stderr);
}

void Say(const std::string& line) {
  if (!tensor::IsChief()) return;
  ProgressLine::Erase();
  WriteToStandardError(line + '\n');
}

}  // namespace kerf::training
