// Probes that hold each kernel of a running program to account, and name the layer that fails.
#pragma once

#include <memory>

#include "ir/function.h"
#include "kerf/runtime/options.h"
#include "runtime/native.h"

namespace kerf::runtime {

// Null unless the options ask for a check.
Probe CheckingProbe(std::shared_ptr<const ir::Function> planned, const RuntimeOptions& options);

}  // namespace kerf::runtime
