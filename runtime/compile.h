// From a traced function to an Executable.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <string_view>

#include "ir/function.h"
#include "kerf/runtime/options.h"
#include "runtime/executable.h"

namespace kerf::runtime {

// The function's shapes must be static. It need not outlive the result.
absl::StatusOr<std::shared_ptr<const Executable>> Compile(const ir::Function& function,
                                                          const RuntimeOptions& options);

// The program's text after the named pass: "trace" for none, and by default the last. The error
// for an unknown name lists the passes.
absl::StatusOr<std::string> ProgramText(const ir::Function& function, const RuntimeOptions& options,
                                        std::string_view after = "");

}  // namespace kerf::runtime
