// Hands out places in one block of memory, for buffers whose sizes may be symbols.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "ir/type.h"

namespace kerf::passes {

// Buffers that grow alike, as [n,64] and [n,256] do, share a zone, where they can take one
// another's places at every size. The zones lie end to end, so the arena is as small as a call's
// sizes allow.
class Arena {
 public:
  struct Place {
    size_t zone;
    int64_t offset, bytes;  // For each unit of the zone.
  };

  Place Allocate(const ir::Type& type);
  void Free(const Place& place);

  // Once all are allocated.
  ir::Dim OffsetOf(const Place& place) const;
  ir::Dim bytes() const { return StartOf(zones_.size()); }

 private:
  // Best fit over the gaps between live buffers.
  struct Zone {
    int64_t Allocate(int64_t bytes);
    void Free(int64_t offset, int64_t bytes);
    void AddGap(int64_t offset, int64_t size);
    int64_t RemoveGap(int64_t offset);

    ir::Dim units;
    int64_t top = 0;  // All above it is free.
    int64_t peak = 0;
    std::map<int64_t, int64_t> gaps{};                // Sizes, by offset.
    std::set<std::pair<int64_t, int64_t>> by_size{};  // The same, as (size, offset).
  };

  ir::Dim StartOf(size_t zone) const;

  std::vector<Zone> zones_ = {{.units = 1}};
};

}  // namespace kerf::passes
