#include "export/memory_limit.h"

#include <algorithm>
#include <set>
#include <vector>

#include "ir/buffer.h"

namespace kerf::aot {

namespace {

// Of the values that kernels store, the largest first. Those near a larger one are left out, and so
// are those that hardly count against the limit.
std::vector<int64_t> StoredSizes(const ir::Function& planned, int64_t limit) {
  constexpr double kDistinct = 0.9;
  constexpr int64_t kNegligible = 16;
  std::set<int64_t, std::greater<>> all = {limit / 2, limit / 4, limit / 8};
  for (const ir::Instruction* launch : ir::AllLaunches(planned)) {
    for (const ir::Value result : launch->results)
      all.insert(std::min(result.type().bytes(), limit));
  }
  std::vector<int64_t> sizes;
  for (const int64_t bytes : all) {
    if (bytes > limit / kNegligible &&
        (sizes.empty() ||
         static_cast<double>(bytes) < kDistinct * static_cast<double>(sizes.back())))
      sizes.push_back(bytes);
  }
  return sizes;
}

}  // namespace

// Tiles that overlap repeat work, the more so the more layers they span and the smaller they are.
std::shared_ptr<const ir::Function> PlanWithin(int64_t arena_bytes,
                                               std::shared_ptr<const ir::Function> best,
                                               codegen::Machine structure, const Planner& plan) {
  structure.costs.working_set_share = 1;
  for (const int64_t too_large : StoredSizes(*best, arena_bytes)) {
    for (const int64_t parts : {2, 5, 64}) {
      structure.cache_bytes = std::max<int64_t>((too_large - 1) / structure.threads, 1);
      structure.most_tile_bytes = std::max<int64_t>(structure.cache_bytes / parts, 1);
      const std::shared_ptr<const ir::Function> planned = plan(structure);
      if (ArenaBytes(*planned).most() < ArenaBytes(*best).most()) best = planned;
      if (ArenaBytes(*best).most() <= arena_bytes) return best;
    }
  }
  return best;
}

const ir::Instruction* LargestLaunch(const ir::Function& planned) {
  const ir::Instruction* largest = nullptr;
  int64_t most = 0;
  for (const ir::Instruction& launch : planned.instructions()) {
    if (!IsLaunch(launch)) continue;
    int64_t bytes = launch.schedule.scratch.most();
    for (const ir::Value x : ir::Join(launch.operands, launch.results)) {
      const ir::Value buffer = BufferOf(x);
      if (IsWrittenByLaunch(buffer) && std::ranges::count(planned.results(), buffer) == 0)
        bytes += x.type().bytes();
    }
    if (bytes > most) largest = &launch, most = bytes;
  }
  return largest;
}

}  // namespace kerf::aot
