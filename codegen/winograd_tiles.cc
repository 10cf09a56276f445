#include "codegen/winograd_tiles.h"

#include <algorithm>
#include <utility>

namespace kerf::codegen {
namespace {

using ir::CeilDivide;

ir::Sizes TileCounts(int64_t side, const ir::Sizes& image) {
  return {image[0], CeilDivide(image[1], side), CeilDivide(image[2], side)};
}

int Combination(NestBuilder& nest, const std::vector<double>& weights, const std::vector<int>& xs) {
  const DType dtype = nest.nest().expressions[xs[0]].dtype;
  // A weight of 1 needs no multiplication.
  const size_t one = std::ranges::find(weights, 1.0) - weights.begin();
  int sum = one < xs.size() ? xs[one] : nest.Constant(0, dtype);
  for (size_t i = 0; i < xs.size(); ++i) {
    if (i != one && weights[i] != 0)
      sum = nest.MultiplyAdd(xs[i], nest.Constant(weights[i], dtype), sum);
  }
  return sum;
}

}  // namespace

Tile Transform(NestBuilder& nest, const ir::Winograd::Matrix& matrix, Tile tile) {
  for (int axis = 0; axis < 2; ++axis) {
    Tile transposed(matrix.size());
    for (size_t i = 0; i < matrix.size(); ++i) {
      for (const std::vector<int>& row : tile)
        transposed[i].push_back(Combination(nest, matrix[i], row));
    }
    tile = std::move(transposed);
  }
  return tile;
}

ir::Type PointMatrices(DType dtype, const Shape& shape) {
  return {dtype, shape, {{0, 1, 2}, {{1, shape[1] | 1}, {2, InOddLines(shape[2], dtype)}}}};
}

ir::WinogradPlan PlanBlocks(int64_t side, const ir::Sizes& image, const ir::Type& kernel,
                            int64_t fewest, const Machine& machine) {
  const ir::Dim tiles = ProductOf(TileCounts(side, image));
  const int64_t count = tiles.most();
  const auto bytes = static_cast<int64_t>(ByteSize(kernel.dtype));
  const int64_t tile_bytes = kernel.shape[0] * (kernel.shape[1] + kernel.shape[2]) * bytes;
  const int64_t kernel_bytes = kernel.size() * bytes;
  if (tiles.constant() && count * tile_bytes <= kernel_bytes)
    return {.side = side, .blocks = 1, .tasks = 1};

  const int64_t room = machine.CacheShare(machine.costs.winograd_block_share),
                least = machine.costs.fewest_winograd_tiles;
  const int64_t most = machine.Fits(kernel_bytes)
                           ? std::max(least, (room - kernel_bytes) / tile_bytes)
                           : std::max(fewest, room / tile_bytes);
  const int64_t tasks = std::min<int64_t>(machine.threads, CeilDivide(count, least / 2));
  return {
      .side = side, .blocks = CeilDivide(CeilDivide(count, most), tasks) * tasks, .tasks = tasks};
}

WinogradTiles::WinogradTiles(const ir::WinogradPlan& plan, const ir::Sizes& image, DType dtype)
    : dtype(dtype),
      side(plan.side),
      points((plan.side + 2) * (plan.side + 2)),
      shape(TileCounts(plan.side, image)),
      block(CeilDivide(ProductOf(shape).most(), plan.blocks)),
      blocks(ProductOf(shape).constant() ? plan.blocks : CeilDivide(ProductOf(shape), block)),
      tasks(plan.tasks) {}

LoopNest WinogradTiles::TransformNest(const ir::Function& body, ir::Value x, const ir::Sizes& low,
                                      const ir::Winograd::Matrix& matrix, int64_t first) const {
  const int64_t channels = x.shape().back();
  Elements nest(body, Loops(channels));
  const Index at = nest.Unflatten(Number(nest), shape);
  const int exists = nest.Inside(Number(nest), ProductOf(shape));
  Index pixel = {at[0], {}, {}, nest.counters()[2]};
  // Most of a tile's places lie inside the image in every tile, and need no guard.
  const auto move = [&](int axis, int64_t offset, int guard) {
    offset -= low[axis - 1].most();
    pixel[axis] = at[axis] * side + offset;
    const bool is_safe = offset >= 0 && (x.size(axis) - (shape[axis] - 1) * side).least() > offset;
    return is_safe ? guard : nest.Inside(pixel[axis], x.size(axis), guard);
  };
  Tile tile(matrix[0].size());
  for (int64_t i = 0; i < std::ssize(tile); ++i) {
    for (int64_t j = 0; j < std::ssize(tile); ++j) {
      const int inside = move(2, j, move(1, i, exists));
      tile[i].push_back(nest.At(x, pixel, inside));
    }
  }
  for (int64_t point = 0; const std::vector<int>& row : Transform(nest, matrix, tile)) {
    for (const int value : row) {
      const Index place = {nest.Fixed(point++), nest.counters()[1], nest.counters()[2]};
      nest.nest().stores.push_back(
          {nest.ScratchBuffer(), nest.Position(place, Transformed(channels)) + first, value});
    }
  }
  return std::move(nest.nest());
}

}  // namespace kerf::codegen
