// The passes that turn a trace into a planned list of kernels, and their runner.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "ir/function.h"
#include "ir/target.h"

namespace kerf::passes {

using Transform = std::function<std::unique_ptr<ir::Function>(const ir::Function&)>;

struct Pass {
  std::string_view name;
  Transform run;
};

struct Targets {
  std::vector<ir::Target*> kernels;  // For convolutions, dots and pooling, best first.
  ir::Target* loops;                 // For everything else.
};

// The targets must outlive the passes.
std::vector<Pass> Pipeline(const Targets& targets);

// All that the interpreter needs.
std::vector<Pass> ReferencePipeline();

// Runs at least one pass. Verifies after each, and names the pass that broke the IR.
absl::StatusOr<std::unique_ptr<ir::Function>> RunPasses(const ir::Function& function,
                                                        std::span<const Pass> passes);

}  // namespace kerf::passes
