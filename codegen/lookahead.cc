#include "codegen/lookahead.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <tuple>
#include <vector>

#include "codegen/nest_builder.h"
#include "ir/buffer.h"

namespace kerf::codegen {
namespace {

// The kept loop whose next iteration is the nearest that is far enough ahead.
std::optional<size_t> LoopAhead(const LoopNest& nest, const Expression& access,
                                const Machine& machine) {
  const ir::Dims& strides = access.affine.loops;
  const auto bytes = static_cast<int64_t>(ByteSize(access.dtype));
  std::optional<size_t> nearest;
  int64_t reach = 0;
  for (size_t loop = 0; loop + 1 < nest.loops.size(); ++loop) {
    const int64_t stride = strides[loop] * bytes;
    reach = std::max(reach, stride * nest.loops[loop].extent.most());
    const bool fits = stride >= machine.costs.least_bytes_ahead &&
                      stride <= machine.CacheShare(machine.costs.furthest_ahead_share);
    if (fits && !nest.loops[loop].reduced && (!nearest || strides[loop] < strides[*nearest]))
      nearest = loop;
  }
  return strides.back() == 1 && machine.ComesFromMemory(reach) ? nearest : std::nullopt;
}

// Those of one buffer that move alike come together, in the order of memory.
std::vector<Expression> SortedAccesses(const LoopNest& nest) {
  std::vector<Expression> accesses;
  const auto add = [&](int buffer, DType dtype, const Affine& place) {
    accesses.push_back(
        {.kind = Expression::kLoad, .dtype = dtype, .affine = place, .buffer = buffer});
  };
  for (const Expression& load : nest.expressions) {
    if (load.kind == Expression::kLoad) add(load.buffer, load.dtype, load.affine);
  }
  for (const Store& store : nest.stores) {
    if (!store.reduction) add(store.buffer, nest.expressions[store.value].dtype, store.offset);
  }
  std::ranges::sort(accesses, {}, [](const Expression& x) { return std::tie(x.buffer, x.affine); });
  return accesses;
}

// What the reduced loops and the last one go through, in some order, and without gaps.
struct Stretch {
  Expression first;
  int64_t size;
};

std::vector<Stretch> Stretches(const LoopNest& nest) {
  std::vector<Stretch> stretches;
  for (const Expression& access : SortedAccesses(nest)) {
    int64_t size = nest.loops.back().extent.most();
    for (size_t loop = 0; loop < nest.loops.size(); ++loop) {
      const Loop& own = nest.loops[loop];
      if (own.reduced) size += std::abs(access.affine.loops[loop]) * (own.extent.most() - 1);
    }
    if (!stretches.empty()) {
      Stretch& last = stretches.back();
      const int64_t offset = access.affine.constant - last.first.affine.constant;
      if (access.buffer == last.first.buffer && access.affine == last.first.affine + offset &&
          offset <= last.size) {
        last.size = offset + size;
        continue;
      }
    }
    stretches.push_back({access, size});
  }
  return stretches;
}

}  // namespace

void AddLookahead(LoopNest& nest, const Machine& machine) {
  int64_t iterations = nest.loops.back().extent.most();
  for (const Loop& loop : nest.loops) iterations *= loop.reduced ? loop.extent.most() : 1;
  const std::vector<Stretch> stretches = Stretches(nest);
  for (auto [ahead, size] : stretches) {
    const std::optional<size_t> loop = LoopAhead(nest, ahead, machine);
    ahead.extent = std::max<int64_t>((size + iterations / 2) / iterations, 1);
    if (!loop || ahead.extent.most() > machine.costs.most_fetched_per_lane) continue;
    ahead.affine.constant += ahead.affine.loops[*loop];
    // The rows of a window are one another's next rows.
    const auto is_there = [&](const Stretch& other) {
      return other.first.buffer == ahead.buffer && other.first.affine == ahead.affine;
    };
    if (std::ranges::any_of(stretches, is_there)) continue;
    nest.prefetches.push_back(static_cast<int>(nest.expressions.size()));
    nest.expressions.push_back(std::move(ahead));
  }
}

void AddStream(LoopNest& nest, size_t loop, int buffer, DType dtype, Affine first, int64_t count,
               const Machine& machine) {
  int64_t iterations = 1;
  for (size_t i = loop; i + 1 < nest.loops.size(); ++i) iterations *= nest.loops[i].extent.most();
  const int64_t each = ir::CeilDivide(count, iterations);
  const int64_t line = ir::kBufferAlignment / static_cast<int64_t>(ByteSize(dtype));
  if (each > machine.costs.most_lines_at_a_time * line) return;
  for (size_t i = loop; i + 1 < nest.loops.size(); ++i) {
    iterations /= nest.loops[i].extent.most();
    first.loops[i] = iterations * each;
  }
  for (int64_t at = 0; at < each; at += line) {
    nest.prefetches.push_back(static_cast<int>(nest.expressions.size()));
    nest.expressions.push_back(
        {.kind = Expression::kLoad, .dtype = dtype, .affine = first + at, .buffer = buffer});
  }
}

}  // namespace kerf::codegen
