#include "codegen/lookahead.h"

#include <algorithm>
#include <optional>
#include <vector>

namespace kerf::codegen {
namespace {

// Nearer than this, memory has not answered in time.
constexpr int64_t kLeastBytesAhead = 4 << 10;
// Less may well be in the shared cache, which answers soon enough.
constexpr int64_t kCachesOfData = 4;

// The kept loop whose next iteration is the nearest that is far enough ahead.
std::optional<size_t> LoopAhead(const LoopNest& nest, const Expression& access,
                                const Machine& machine) {
  const ir::Dims& strides = access.affine.loops;
  const auto bytes = static_cast<int64_t>(ByteSize(access.dtype));
  std::optional<size_t> nearest;
  int64_t reach = 0;
  for (size_t loop = 0; loop + 1 < nest.loops.size(); ++loop) {
    const int64_t step = strides[loop] * bytes;
    reach = std::max(reach, step * nest.loops[loop].extent);
    const bool fits = step >= kLeastBytesAhead && step <= machine.cache_bytes / 4;
    if (fits && !nest.loops[loop].reduced && (!nearest || strides[loop] < strides[*nearest]))
      nearest = loop;
  }
  return strides.back() == 1 && reach > kCachesOfData * machine.cache_bytes ? nearest
                                                                            : std::nullopt;
}

}  // namespace

void AddLookahead(LoopNest& nest, const Machine& machine) {
  std::vector<Expression> accesses;
  for (const Expression& load : nest.expressions) {
    if (load.kind == Expression::kLoad)
      accesses.push_back(
          {.kind = load.kind, .dtype = load.dtype, .affine = load.affine, .buffer = load.buffer});
  }
  for (const Store& store : nest.stores) {
    if (store.reduction) continue;
    accesses.push_back({.kind = Expression::kLoad,
                        .dtype = nest.expressions[store.value].dtype,
                        .affine = store.offset,
                        .buffer = store.buffer});
  }
  for (Expression access : accesses) {
    const std::optional<size_t> loop = LoopAhead(nest, access, machine);
    if (!loop) continue;
    access.affine.constant += access.affine.loops[*loop];
    // The rows of a window are one another's next rows.
    const auto is_there = [&](const Expression& other) {
      return other.buffer == access.buffer && other.affine == access.affine;
    };
    if (std::ranges::any_of(accesses, is_there)) continue;
    nest.prefetches.push_back(static_cast<int>(nest.expressions.size()));
    nest.expressions.push_back(std::move(access));
  }
}

}  // namespace kerf::codegen
