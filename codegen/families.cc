#include "codegen/families.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace kerf::codegen {
namespace {

struct Family {
  std::string_view cpu;  // LLVM's name.
  int vector_bytes;
  bool has_own_adders;
  ir::CostModel costs;  // As `./dev bazel run //bench:kernel_costs` prints them.
};

// The defaults serve the others, all of which start two multiply-adds in a cycle.
constexpr std::array<Family, 1> kFamilies = {{
    // It takes a vector of 64 bytes in two halves, and so has twice the time for each load.
    {"znver4",
     64,
     true,
     {.multiply_add_cycles = 1,
      .own_cache_bytes_per_cycle = 24,
      .shared_cache_bytes_per_cycle = 23.16,
      .memory_bytes_per_cycle = 8.06,
      .barrier_cycles = 4099,
      .channelwise_cycles = 1.554,
      .copy_cycles = 4.2,
      .reorder_cycles = 0.4545,
      .library_call_cycles = 4704,
      .library_product_cycles = 1.096,
      .library_channelwise_cycles = 1.7,
      .paired_product_cycles = 0.7744,
      .paired_row_cycles = 7.79,
      .paired_sum_cycles = 9.868,
      .paired_weight_cycles = 28.84}},
}};

}  // namespace

void ApplyFamily(ir::Machine& machine) {
  const auto* const family = std::ranges::find_if(kFamilies, [&](const Family& each) {
    return each.vector_bytes == machine.vector_bytes && each.cpu == machine.cpu;
  });
  if (family == kFamilies.end()) return;
  machine.has_own_adders = family->has_own_adders;
  machine.costs = family->costs;
}

}  // namespace kerf::codegen
