#include "passes/pipeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <exception>

#include "ir/rewriter.h"
#include "ir/symbols.h"
#include "ir/verifier.h"
#include "kerf/base/cancellation.h"
#include "passes/appends.h"
#include "passes/attention_kernels.h"
#include "passes/differentiate.h"
#include "passes/early_pooling.h"
#include "passes/expand.h"
#include "passes/fold_weights.h"
#include "passes/fourier.h"
#include "passes/fuse_loops.h"
#include "passes/guard_sizes.h"
#include "passes/hoist_weights.h"
#include "passes/invariance.h"
#include "passes/kernels.h"
#include "passes/layouts.h"
#include "passes/legalize.h"
#include "passes/long_dots.h"
#include "passes/memory.h"
#include "passes/narrow_products.h"
#include "passes/precision.h"
#include "passes/projections.h"
#include "passes/recognize.h"
#include "passes/recognize_attention.h"
#include "passes/scan_sums.h"
#include "passes/schedule.h"
#include "passes/simplify.h"
#include "passes/slice_batch.h"
#include "passes/sparse_updates.h"
#include "passes/split_carries.h"
#include "passes/tile_layers.h"

namespace kerf::passes {

namespace {

bool HasProgramAsBody(const ir::Instruction& instruction) {
  return IsControlFlow(instruction.op) || instruction.op == ir::Op::kPrepare;
}

// A pass that is told whether its function runs within a task.
using SerialTransform = std::function<std::unique_ptr<ir::Function>(const ir::Function&, bool)>;

std::unique_ptr<ir::Function> BodiesFirst(const SerialTransform& pass, const ir::Function& function,
                                          bool serial) {
  if (std::ranges::none_of(function.instructions(), HasProgramAsBody))
    return pass(function, serial);
  const auto rule = [&](const ir::Instruction& region, const std::vector<ir::Value>& operands,
                        ir::Function& target) {
    if (!HasProgramAsBody(region)) return std::vector<ir::Value>();
    const ir::Regions bodies = MapRegions(region, [&](const ir::Function& body) {
      return BodiesFirst(pass, body, serial || region.schedule.tasks > 0);
    });
    return Clone(region, target, operands, {.regions = bodies});
  };
  return pass(*ir::Rewrite(function, rule), serial);
}

// The same pass, on the regions of control flow and of `prepare` too.
Transform Everywhere(const SerialTransform& pass) {
  return [pass](const ir::Function& function) { return BodiesFirst(pass, function, false); };
}

Transform Everywhere(const Transform& pass) {
  return Everywhere(
      [pass](const ir::Function& function, bool /*serial*/) { return pass(function); });
}

}  // namespace

std::vector<Pass> Pipeline(const PipelineOptions& options) {
  using ir::Function;
  constexpr bool kOptional = false;
  const ir::Machine structure = options.structure.value_or(options.machine);
  const auto lower_fourier = [=](const Function& f) {
    return LowerFourier(f, options.machine.costs);
  };
  const auto narrow_products = [=](const Function& f) {
    return NarrowProducts(f, options.products, options.machine);
  };
  const auto lower_precision = [=](const Function& f) {
    return LowerPrecision(f, options.products, options.machine);
  };
  const auto slice_batch = [=](const Function& f) {
    return options.tiles ? SliceBatch(f, structure) : ir::Copy(f);
  };
  const auto tile_layers = [=](const Function& f) {
    return options.tiles ? TileAcrossLayers(f, structure) : ir::Copy(f);
  };
  const auto lower_convolutions = [=](const Function& f) {
    return LowerConvolutions(f, options.products, structure);
  };
  const auto choose_kernels = [=](const Function& f, bool serial) {
    return ChooseKernels(*ChooseAttentionKernels(f, *options.loops, serial), options.kernels,
                         options.machine, serial);
  };
  const auto expand = [](const Function& f) { return Simplify(*ExpandComposites(f)); };
  const auto fuse_loops = [=](const Function& f, bool serial) {
    return FuseLoops(f, *options.loops, options.machine.costs, serial);
  };
  const auto plan_memory = [](const Function& f) {
    const ir::Sizes computed = SymbolsOf(f).computed;
    return Everywhere([&](const Function& each) { return PlanMemory(each, computed); })(f);
  };
  return {
      {"guard-sizes", GuardSizes},
      {"recognize", Everywhere(RecognizeComposites), kOptional},
      {"recognize-attention", Everywhere(RecognizeAttention), kOptional},
      {"differentiate", Differentiate},
      {"legalize", Legalize},
      {"lower-fourier", Everywhere(lower_fourier)},
      {"simplify", Everywhere(Simplify)},
      {"split-carries", Everywhere(SplitCarries), kOptional},
      {"sum-after-scans", Everywhere(SumAfterScans), kOptional},
      {"update-sparsely", Everywhere(UpdateSparsely), kOptional},
      {"mark-weights", MarkWeights, kOptional},
      {"propagate-layouts", Everywhere(PropagateLayouts), kOptional},
      {"narrow-products", Everywhere(narrow_products), kOptional},
      {"pool-early", Everywhere(PoolEarly), kOptional},
      {"merge-projections", Everywhere(MergeProjections), kOptional},
      {"fold-weights", Everywhere(FoldWeights), kOptional},
      {"slice-batch", slice_batch, kOptional},
      {"tile-layers", tile_layers, kOptional},
      {"append-in-place", Everywhere(AppendInPlace), kOptional},
      {"lower-convolutions", Everywhere(lower_convolutions), kOptional},
      {"split-long-dots", Everywhere(SplitLongDots), kOptional},
      {"lower-precision", Everywhere(lower_precision), kOptional},
      {"choose-kernels", Everywhere(choose_kernels)},
      {"expand-composites", Everywhere(expand)},
      {"hoist-weights", HoistWeights, kOptional},
      {"fuse-loops", Everywhere(fuse_loops)},
      {"schedule", Everywhere(Schedule), kOptional},
      {"plan-memory", plan_memory},
  };
}

std::vector<Pass> ReferencePipeline() { return {{"differentiate", Differentiate}}; }

absl::StatusOr<std::unique_ptr<ir::Function>> RunPasses(const ir::Function& function,
                                                        std::span<const Pass> passes,
                                                        const Observer& observe) {
  if (absl::Status status = ir::Verify(function); !status.ok()) return status;
  if (observe) observe("trace", function, 0);
  std::unique_ptr<ir::Function> current;
  for (const Pass& pass : passes) {
    CheckCancellation();
    const auto start = std::chrono::steady_clock::now();
    try {
      current = pass.run(current ? *current : function);
    } catch (const ir::NumberNeeded&) {
      throw;
    } catch (const std::exception& error) {
      return absl::InvalidArgumentError(fmt::format("In the pass {}: {}", pass.name, error.what()));
    }
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    if (observe) observe(pass.name, *current, time.count());
    if (const absl::Status status = ir::Verify(*current); !status.ok()) {
      return absl::InternalError(
          fmt::format("The pass {} broke the program, which is a fault in Kerf: {}", pass.name,
                      std::string(status.message())));
    }
  }
  return current ? std::move(current) : ir::Copy(function);
}

}  // namespace kerf::passes
