// Fetches ahead for nests that go through more memory than the cache holds, and not in its order.
// A processor's own prefetcher follows only a few streams, and only forwards.
#pragma once

#include "codegen/loop_nest.h"
#include "codegen/machine.h"

namespace kerf::codegen {

// Has each iteration fetch what the same one will first touch in the next row, or the next block.
void AddLookahead(LoopNest& nest, const Machine& machine);

}  // namespace kerf::codegen
