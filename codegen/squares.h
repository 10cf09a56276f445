// The squares that Winograd's method cuts an image into, and their transforms.
#pragma once

#include <cstdint>
#include <vector>

#include "codegen/elements.h"
#include "codegen/machine.h"
#include "ir/winograd.h"

namespace kerf::codegen {

using Square = std::vector<std::vector<int>>;  // Of expressions, by rows.

// matrix · square · matrixᵀ
Square Transform(NestBuilder& nest, const ir::Winograd::Matrix& matrix, Square square);

// A matrix for each point of a transformed square. A transform visits them all at once, so they are
// padded until they no longer compete for the same sets of the cache.
ir::Type PointMatrices(DType dtype, const Shape& shape);

// They go through a kernel's steps in blocks, so that what lies between stays in the cache. If the
// transformed kernel is larger than all of that, there is one block, and threads share each step
// out.
struct Squares {
  // They cover so many samples, rows and columns. A block has `fewest` or so, unless it is cached
  // with the kernel.
  Squares(const ir::Winograd& winograd, const Shape& image, const ir::Type& kernel, int64_t fewest,
          const Machine& machine);

  // A transform's loops.
  std::vector<Loop> Loops(int64_t channels) const { return {{blocks}, {block}, {channels}}; }
  Affine Number(const NestBuilder& nest) const {
    return nest.counters()[0] * block + nest.counters()[1];
  }

  // Writes the transforms of a block of `x`, which has `low` padding, into the scratch from `first`
  // on. Squares past the last are zeros.
  LoopNest TransformNest(const ir::Function& body, ir::Value x, const ir::Dims& low,
                         const ir::Winograd::Matrix& matrix, int64_t first) const;

  ir::Type Transformed(int64_t channels) const {
    return PointMatrices(dtype, {points, block, channels});
  }
  int64_t SizeOf(const ir::Type& type) const {
    return type.bytes() / static_cast<int64_t>(ByteSize(dtype));
  }

  DType dtype;
  int64_t step, points;  // Pixels from square to square, and elements in a transformed one.
  Shape shape;           // Samples, rows and columns of them.
  int64_t blocks = 1;    // As many for each task.
  int64_t block;         // Squares in each.
  int64_t tasks = 1;
};

}  // namespace kerf::codegen
