// Fetches ahead for nests that go through more memory than the cache holds, and not in its order.
// A processor's own prefetcher follows only a few streams, and only forwards.
#pragma once

#include "codegen/loop_nest.h"
#include "codegen/machine.h"

namespace kerf::codegen {

// Has the nest fetch its next row, or its next block, while it works on this one.
void AddLookahead(LoopNest& nest, const Machine& machine);

// Has the loops from `loop` on, the last aside, fetch `count` elements from `first` between them.
// It does nothing if they have too few iterations.
void AddStream(LoopNest& nest, size_t loop, int buffer, DType dtype, Affine first, int64_t count,
               const Machine& machine);

}  // namespace kerf::codegen
