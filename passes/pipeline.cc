#include "passes/pipeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <exception>

#include "ir/rewriter.h"
#include "ir/verifier.h"
#include "passes/differentiate.h"
#include "passes/expand.h"
#include "passes/fold_weights.h"
#include "passes/fuse_loops.h"
#include "passes/hoist_weights.h"
#include "passes/kernels.h"
#include "passes/layouts.h"
#include "passes/memory.h"
#include "passes/schedule.h"
#include "passes/simplify.h"

namespace kerf::passes {

namespace {

bool HasProgramAsBody(const ir::Instruction& instruction) {
  return instruction.op == ir::Op::kScan || instruction.op == ir::Op::kPrepare;
}

// The same pass, on the bodies of scans and of `prepare` first.
Transform Everywhere(Transform pass) {
  return [pass = std::move(pass)](const ir::Function& function) {
    if (std::ranges::none_of(function.instructions(), HasProgramAsBody)) return pass(function);
    return pass(
        *ir::Rewrite(function, [&](const ir::Instruction& region,
                                   const std::vector<ir::Value>& operands, ir::Function& target) {
          if (!HasProgramAsBody(region)) return std::vector<ir::Value>();
          return target
              .Append(region.op, operands, region.attributes, {}, Everywhere(pass)(*region.body))
              .results;
        }));
  };
}

}  // namespace

std::vector<Pass> Pipeline(const Targets& targets) {
  const auto choose_kernels = [targets](const auto& f) {
    return ChooseKernels(f, targets.kernels);
  };
  const auto expand = [](const auto& f) { return Simplify(*ExpandComposites(f)); };
  const auto fuse_loops = [targets](const auto& f) { return FuseLoops(f, *targets.loops); };
  return {
      {"differentiate", Differentiate},
      {"simplify", Everywhere(Simplify)},
      {"propagate-layouts", Everywhere(PropagateLayouts)},
      {"fold-weights", Everywhere(FoldWeights)},
      {"choose-kernels", Everywhere(choose_kernels)},
      {"expand-composites", Everywhere(expand)},
      {"hoist-weights", HoistWeights},
      {"fuse-loops", Everywhere(fuse_loops)},
      {"schedule", Everywhere(Schedule)},
      {"plan-memory", Everywhere(PlanMemory)},
  };
}

std::vector<Pass> ReferencePipeline() { return {{"differentiate", Differentiate}}; }

absl::StatusOr<std::unique_ptr<ir::Function>> RunPasses(const ir::Function& function,
                                                        std::span<const Pass> passes) {
  if (absl::Status status = ir::Verify(function); !status.ok()) return status;
  std::unique_ptr<ir::Function> current;
  for (const Pass& pass : passes) {
    try {
      current = pass.run(current ? *current : function);
    } catch (const std::exception& error) {
      return absl::InvalidArgumentError(fmt::format("In the pass {}: {}", pass.name, error.what()));
    }
    if (const absl::Status status = ir::Verify(*current); !status.ok()) {
      return absl::InternalError(
          fmt::format("The pass {} broke the program, which is a fault in Kerf: {}", pass.name,
                      std::string(status.message())));
    }
  }
  return current;
}

}  // namespace kerf::passes
