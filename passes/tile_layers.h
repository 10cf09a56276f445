// Runs neighbouring layers tile by tile where what passes between them would overflow the cache:
// a few samples of a batch, a few heads of an attention, a few rows of an inverted residual block.
// The tiles are the parts of a parallel loop, which threads share out with no barrier between the
// layers.
//
//   %0 = conv %x, %expand : [1,56,56,144]       %2 = parallel %rows, %x, … {parts=4, tasks=2} {
//   %1 = conv %0, %depthwise               =>     %0 = gather %x, %rows : [1,16,56,24]
//   %2 = conv %1, %project : [1,56,56,24]         conv, conv, conv : [1,14,56,24]
//                                               }
//
// Rows that two tiles see are computed twice. The last tile may be shorter than the others.
#pragma once

#include <cstdint>
#include <memory>

#include "ir/function.h"
#include "ir/machine.h"

namespace kerf::passes {

// A machine without a cache is given no tiles. One that has a `most_tile_bytes` is given them
// wherever a value would overflow its cache, whatever work they repeat.
std::unique_ptr<ir::Function> TileAcrossLayers(const ir::Function& function,
                                               const ir::Machine& machine);

}  // namespace kerf::passes
