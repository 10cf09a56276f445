// Lets a compile be cancelled while LLVM works, though no exception may pass through LLVM's code.
#pragma once

#include <functional>

struct LLVMOpaqueModule;

namespace kerf::codegen {

// Checks for cancellation between the passes that `work` runs on the module. If the check throws,
// the remaining passes have nothing left to do, and the exception is thrown again after `work`.
void RunCancellably(LLVMOpaqueModule* module, const std::function<void()>& work);

}  // namespace kerf::codegen
