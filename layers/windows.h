// The windows that taper a frame of sound.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kerf::layers {

void CheckWindow(const std::string& name);

// As scipy.signal.get_window gives it.
std::vector<double> Window(const std::string& name, int64_t length, bool periodic);

}  // namespace kerf::layers
