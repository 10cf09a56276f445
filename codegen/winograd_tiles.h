// The tiles that Winograd's method cuts an image into, and their transforms.
#pragma once

#include <cstdint>
#include <vector>

#include "codegen/elements.h"
#include "codegen/machine.h"
#include "ir/winograd.h"

namespace kerf::codegen {

using Tile = std::vector<std::vector<int>>;  // Of expressions, by rows.

// matrix · tile · matrixᵀ
Tile Transform(NestBuilder& nest, const ir::Winograd::Matrix& matrix, Tile tile);

// A matrix for each point of a transformed tile. A transform visits them all at once, so they are
// padded until they no longer compete for the same sets of the cache.
ir::Type PointMatrices(DType dtype, const Shape& shape);

// Tiles go through a kernel's stages in blocks, so that what lies between stays in the cache. If
// the transformed kernel is larger than all of that, there is one block. A block has `fewest` tiles
// or so, unless it is cached with the kernel. The plan of the products is left to the caller.
ir::WinogradPlan PlanBlocks(int64_t side, const ir::Sizes& image, const ir::Type& kernel,
                            int64_t fewest, const Machine& machine);

struct WinogradTiles {
  // They cover so many samples, rows and columns.
  WinogradTiles(const ir::WinogradPlan& plan, const ir::Sizes& image, DType dtype);

  // A transform's loops.
  std::vector<Loop> Loops(int64_t channels) const { return {{blocks}, {block}, {channels}}; }
  Affine Number(const NestBuilder& nest) const {
    return nest.counters()[0] * block + nest.counters()[1];
  }

  // Writes the transforms of a block of `x`, which has `low` padding, into the scratch from `first`
  // on. Tiles past the last are zeros.
  LoopNest TransformNest(const ir::Function& body, ir::Value x, const ir::Sizes& low,
                         const ir::Winograd::Matrix& matrix, int64_t first) const;

  ir::Type Transformed(int64_t channels) const {
    return PointMatrices(dtype, {points, block, channels});
  }
  int64_t SizeOf(const ir::Type& type) const {
    return type.bytes() / static_cast<int64_t>(ByteSize(dtype));
  }

  DType dtype;
  int64_t side, points;  // Pixels from tile to tile, and elements in a transformed one.
  ir::Sizes shape;       // Samples, rows and columns of them.
  int64_t block;         // Tiles in each.
  ir::Dim blocks;        // At the bounds, as many for each task.
  int64_t tasks;
};

}  // namespace kerf::codegen
