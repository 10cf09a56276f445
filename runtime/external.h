// A launch that generated code leaves to a library, to the host or to the interpreter.
#pragma once

#include <functional>

namespace kerf::runtime {

// Takes the launch's operands, its results, then its scratch. It may throw.
using ExternalCall = std::function<void(void* const* arguments)>;

// Makes a call for one runner, since a call may keep state that threads cannot share.
using ExternalKernel = std::function<ExternalCall()>;

}  // namespace kerf::runtime
