#include "layers/windows.h"

#include <cmath>
#include <numbers>

#include "layers/builtin.h"

namespace kerf::layers {

void CheckWindow(const std::string& name) {
  RequireOneOf("window", name, {"hann", "hamming", "blackman", "bartlett", "boxcar"});
}

// Each is a sum of cosines but for Bartlett's triangle.
std::vector<double> Window(const std::string& name, int64_t length, bool periodic) {
  CheckWindow(name);
  const double constant = name == "hann" ? 0.5 : (name == "hamming" ? 0.54 : 0.42);
  const double second = name == "blackman" ? 0.08 : 0;
  std::vector<double> window(length, 1);
  for (int64_t i = 0; i < length && length > 1 && name != "boxcar"; ++i) {
    const double x =
        2 * static_cast<double>(i) / static_cast<double>(periodic ? length : length - 1);
    window[i] = name == "bartlett"
                    ? 1 - std::abs(x - 1)
                    : constant - (1 - constant - second) * std::cos(std::numbers::pi * x) +
                          second * std::cos(2 * std::numbers::pi * x);
  }
  return window;
}

}  // namespace kerf::layers
