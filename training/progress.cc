#include "training/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>

namespace kerf::training {
namespace {

constexpr auto kRedrawPeriod = std::chrono::milliseconds(200);
constexpr char kEraseLine[] = "\r\x1b[K";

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

// A line that wraps cannot be redrawn.
size_t UsableColumns() {
  constexpr size_t kUsualColumns = 80;
  winsize size{};
  const bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return (known ? size.ws_col : kUsualColumns) - 1;
}

}  // namespace

ProgressLine::ProgressLine(int64_t epoch, int64_t epochs, int64_t steps)
    : title_(fmt::format("Epoch {:{}}/{}", epoch + 1, std::to_string(epochs).size(), epochs)),
      steps_(steps),
      on_terminal_(isatty(STDERR_FILENO) != 0) {}

bool ProgressLine::IsStale() const {
  return on_terminal_ && Clock::now() - latest_ > kRedrawPeriod;
}

void ProgressLine::Redraw(int64_t steps_done, const Logs& logs) {
  latest_ = Clock::now();
  const double pace = Seconds(latest_ - start_) / static_cast<double>(steps_done);
  const std::string line =
      fmt::format("{} - step {}/{} - {} left{}", title_, steps_done, steps_,
                  Duration(pace * static_cast<double>(steps_ - steps_done)), Describe(logs));
  std::fputs((kEraseLine + line.substr(0, UsableColumns())).c_str(), stderr);
}

void ProgressLine::EndSteps() { latest_ = Clock::now(); }

void ProgressLine::Finish(const Logs& logs) const {
  const double seconds = Seconds(latest_ - start_);
  const std::string line = fmt::format(
      "{}{} - {} - {}/step{}\n", on_terminal_ ? kEraseLine : "", title_, Duration(seconds),
      Duration(seconds / static_cast<double>(steps_)), Describe(logs));
  std::fputs(line.c_str(), stderr);
}

}  // namespace kerf::training
