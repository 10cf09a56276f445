// From a traced function to an Executable.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>

#include "ir/function.h"
#include "kerf/runtime/options.h"
#include "runtime/executable.h"

namespace kerf::runtime {

// The function need not outlive the result. If it has symbols, this may throw ir::NumberNeeded.
absl::StatusOr<std::shared_ptr<const Executable>> Compile(const ir::Function& function,
                                                          const RuntimeOptions& options);

// The multiplications and additions of its dots and convolutions, whatever kernels they get.
int64_t NominalFlops(const ir::Function& function);

// See codegen/source_line.h.
std::string CallersLine();

// If a run on this thread has just failed `check_finite` on one sample, its index in the batch.
std::optional<int64_t> TakeFaultySample();

}  // namespace kerf::runtime
