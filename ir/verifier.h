// Checks what holds of a function as a whole. Function::Append has checked each instruction.
#pragma once

#include <absl/status/status.h>

#include "ir/function.h"

namespace kerf::ir {

absl::Status Verify(const Function& function);

}  // namespace kerf::ir
