// How much memory this process holds, in MiB, as Linux counts it.
#pragma once

#include <malloc.h>

#include <fstream>
#include <functional>
#include <stdexcept>
#include <string>

namespace kerf {

// The sanitizers hold on to freed memory.
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
inline constexpr bool kMeasuresMemory = false;
#else
inline constexpr bool kMeasuresMemory = true;
#endif

inline double StatusMib(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field + ':')) return std::stod(line.substr(field.size() + 1)) / 1024;
  }
  throw std::runtime_error("/proc/self/status has no " + field);
}

// It leaves out mapped files, whose pages the system takes back when it needs them.
inline double AnonymousMib() { return StatusMib("RssAnon"); }

// Sets the peak, VmHWM, back to what is resident now, and returns that.
inline double ResetPeakMib() {
  malloc_trim(0);  // Or later work could use what earlier work has freed, unseen.
  std::ofstream("/proc/self/clear_refs") << "5";
  return StatusMib("VmRSS");
}

// How far the resident memory rises while `work` runs.
inline double PeakGrowthMib(const std::function<void()>& work) {
  const double before = ResetPeakMib();
  work();
  return StatusMib("VmHWM") - before;
}

}  // namespace kerf
