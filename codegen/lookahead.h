// Fetches ahead for nests that go through more memory than the cache holds, and not in its order.
// A processor's own prefetcher follows only a few streams, and only forwards.
#pragma once

#include "codegen/loop_nest.h"
#include "codegen/machine.h"

namespace kerf::codegen {

// Has the nest fetch its next row, or its next block, while it works on this one.
void AddLookahead(LoopNest& nest, const Machine& machine);

}  // namespace kerf::codegen
