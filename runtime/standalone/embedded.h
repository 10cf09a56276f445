// The files that go into exported libraries, as they were when Kerf was built.
#pragma once

#include <string_view>

namespace kerf::standalone {

// The runtime with its layer for one system, as LLVM bitcode.
extern const std::string_view kLinuxX86Runtime, kLinuxArmRuntime, kWindowsRuntime, kMacosRuntime,
    kWebRuntime, kCortexRuntime;
// The text of api.h.
extern const std::string_view kApiHeader;

}  // namespace kerf::standalone
