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

std::vector<Pass> Pipeline(const Targets& targets) {
  return {
      {"differentiate", Differentiate},
      {"simplify", Simplify},
      {"propagate-layouts", PropagateLayouts},
      {"fold-weights", FoldWeights},
      {"choose-kernels", [targets](const auto& f) { return ChooseKernels(f, targets.kernels); }},
      {"expand-composites", [](const auto& f) { return Simplify(*ExpandComposites(f)); }},
      {"hoist-weights", HoistWeights},
      {"fuse-loops", [targets](const auto& f) { return FuseLoops(f, *targets.loops); }},
      {"schedule", Schedule},
      {"plan-memory", PlanMemory},
  };
}

std::vector<Pass> ReferencePipeline() { return {{"differentiate", Differentiate}}; }

namespace {

using Values = std::vector<ir::Value>;

std::unique_ptr<ir::Function> RunPass(const Pass& pass, const ir::Function& function) {
  const auto is_prepare = [](const ir::Instruction& i) { return i.op == ir::Op::kPrepare; };
  if (std::ranges::none_of(function.instructions(), is_prepare)) return pass.run(function);
  return pass.run(*ir::Rewrite(
      function, [&](const ir::Instruction& region, const Values& operands, ir::Function& target) {
        if (!is_prepare(region)) return Values();
        return target.Append(region.op, operands, {}, {}, pass.run(*region.body)).results;
      }));
}

}  // namespace

absl::StatusOr<std::unique_ptr<ir::Function>> RunPasses(const ir::Function& function,
                                                        std::span<const Pass> passes) {
  if (absl::Status status = ir::Verify(function); !status.ok()) return status;
  std::unique_ptr<ir::Function> current;
  for (const Pass& pass : passes) {
    try {
      current = RunPass(pass, current ? *current : function);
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
