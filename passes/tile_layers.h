// Runs neighbouring layers tile by tile where what passes between them would overflow the cache:
// a few samples of a batch, a few heads of an attention, a few rows of an inverted residual block.
// The tiles are the steps of a scan, which threads share out with no barrier between the layers.
//
//   %0 = conv %x, %expand : [1,56,56,144]       %1 = scan %rows, %x, … {length=4, tasks=2} {
//   %1 = conv %0, %depthwise               =>     %0 = gather %x, %rows : [1,16,56,24]
//   %2 = conv %1, %project : [1,56,56,24]         conv, conv, conv : [1,14,56,24]
//                                               }
//
// Rows that two tiles see are computed twice.
#pragma once

#include <cstdint>
#include <memory>

#include "ir/function.h"

namespace kerf::passes {

struct TilingOptions {
  int64_t cache_bytes = 0;  // Of one core. With none, nothing is tiled.
  int threads = 1;

  // Whether one core's cache holds it beside the next, and whether all their caches do not.
  bool Fits(int64_t bytes) const { return bytes <= cache_bytes / 2; }
  bool Spills(int64_t bytes) const { return bytes > cache_bytes * threads / 2; }

  // Whether threads finish together. With many tiles each, the count need not divide.
  bool IsEven(int64_t tiles) const {
    constexpr int64_t kManyTiles = 8;
    return tiles % threads == 0 || tiles >= kManyTiles * threads;
  }
};

std::unique_ptr<ir::Function> TileAcrossLayers(const ir::Function& function,
                                               const TilingOptions& options);

}  // namespace kerf::passes
