// The files that go into every exported library, as they were when Kerf was built.
#pragma once

#include <string_view>

namespace kerf::standalone {

// library.cc and pool.cc, as LLVM bitcode.
extern const std::string_view kX86Runtime, kArmRuntime;
// The text of api.h.
extern const std::string_view kApiHeader;

}  // namespace kerf::standalone
