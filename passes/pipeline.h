// The passes that turn a trace into a planned list of kernels, and their runner.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ir/function.h"
#include "ir/target.h"
#include "passes/convolutions.h"
#include "passes/kernels.h"

namespace kerf::passes {

using Transform = std::function<std::unique_ptr<ir::Function>(const ir::Function&)>;

struct Pass {
  std::string_view name;
  Transform run;
  bool is_required = true;
};

struct PipelineOptions {
  Targets kernels;    // For convolutions, dots and pooling.
  ir::Target* loops;  // For everything else.
  ir::Machine machine;
  bool tiles = false;  // Whether a batch may be sliced, and layers tiled.
  ProductOptions products;
  // Stands in for the machine where passes restructure layers. Machines that have the same one need
  // the same weights.
  std::optional<ir::Machine> structure{};
};

// The targets must outlive the passes.
std::vector<Pass> Pipeline(const PipelineOptions& options);

// All that the interpreter needs.
std::vector<Pass> ReferencePipeline();

// Sees the program as it is given, under the name "trace", and after each pass.
using Observer =
    std::function<void(std::string_view stage, const ir::Function&, double milliseconds)>;

// Verifies after each pass, and names the one that broke the IR. It passes ir::NumberNeeded on.
absl::StatusOr<std::unique_ptr<ir::Function>> RunPasses(const ir::Function& function,
                                                        std::span<const Pass> passes,
                                                        const Observer& observe = nullptr);

}  // namespace kerf::passes
