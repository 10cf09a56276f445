#include "passes/arena.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "ir/buffer.h"

namespace kerf::passes {
namespace {

// At most so many bytes for each of so many units.
struct Growth {
  double bytes;
  ir::Dim units = 1;
};

Growth GrowthOf(const ir::Type& type) {
  if (!type.is_symbolic()) return {static_cast<double>(type.bytes())};
  Growth growth = {static_cast<double>(ByteSize(type.dtype))};
  for (const ir::Dim& size : type.padded_sizes()) {
    int64_t factor = 0;
    for (const ir::Dim::Monomial& term : size.monomials())
      factor = std::gcd(factor, term.coefficient);
    growth.bytes *= static_cast<double>(factor);
    ir::Dim rest = FloorDivide(size, std::max<int64_t>(factor, 1));
    // So the levels of a pyramid of images share a zone.
    if (const auto quotient = rest.quotient(); quotient && quotient->first.symbol()) {
      rest = quotient->first;
      growth.bytes /= static_cast<double>(quotient->second);
    }
    growth.units = growth.units * rest;
  }
  // Each unit's bytes are rounded up to the alignment, so small units go in groups.
  if (growth.bytes >= ir::kBufferAlignment) return growth;
  return {growth.bytes * ir::kBufferAlignment, CeilDivide(growth.units, ir::kBufferAlignment)};
}

}  // namespace

Arena::Place Arena::Allocate(const ir::Type& type) {
  const Growth growth = GrowthOf(type);
  const size_t zone = std::ranges::find(zones_, growth.units, &Zone::units) - zones_.begin();
  if (zone == zones_.size()) zones_.push_back({growth.units});
  const int64_t bytes = ir::AlignedBytes(static_cast<int64_t>(std::ceil(growth.bytes)));
  return {zone, zones_[zone].Allocate(bytes), bytes};
}

void Arena::Free(const Place& place) { zones_[place.zone].Free(place.offset, place.bytes); }

ir::Dim Arena::OffsetOf(const Place& place) const {
  return StartOf(place.zone) + zones_[place.zone].units * place.offset;
}

ir::Dim Arena::StartOf(size_t zone) const {
  ir::Dim start = 0;
  for (size_t i = 0; i < zone; ++i) start = start + zones_[i].units * zones_[i].peak;
  return start;
}

int64_t Arena::Zone::Allocate(int64_t bytes) {
  const auto fit = by_size.lower_bound({bytes, 0});
  if (fit == by_size.end()) {
    peak = std::max(peak, top + bytes);
    return std::exchange(top, top + bytes);
  }
  const auto [size, offset] = *fit;
  RemoveGap(offset);
  if (size > bytes) AddGap(offset + bytes, size - bytes);
  return offset;
}

void Arena::Zone::Free(int64_t offset, int64_t bytes) {
  int64_t end = offset + bytes;
  if (gaps.contains(end)) end += RemoveGap(end);
  if (const auto after = gaps.lower_bound(offset); after != gaps.begin()) {
    const auto [start, size] = *std::prev(after);
    if (start + size == offset) offset -= RemoveGap(start);
  }
  if (end == top) {
    top = offset;
  } else {
    AddGap(offset, end - offset);
  }
}

void Arena::Zone::AddGap(int64_t offset, int64_t size) {
  gaps[offset] = size;
  by_size.emplace(size, offset);
}

int64_t Arena::Zone::RemoveGap(int64_t offset) {
  const int64_t size = gaps.extract(offset).mapped();
  by_size.erase({size, offset});
  return size;
}

}  // namespace kerf::passes
