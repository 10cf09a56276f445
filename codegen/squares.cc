#include "codegen/squares.h"

#include <algorithm>
#include <utility>

namespace kerf::codegen {
namespace {

using ir::CeilDivide;

constexpr int64_t kFewestSquares = 12;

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

Square Transform(NestBuilder& nest, const ir::Winograd::Matrix& matrix, Square square) {
  for (int axis = 0; axis < 2; ++axis) {
    Square transposed(matrix.size());
    for (size_t i = 0; i < matrix.size(); ++i) {
      for (const std::vector<int>& row : square)
        transposed[i].push_back(Combination(nest, matrix[i], row));
    }
    square = std::move(transposed);
  }
  return square;
}

ir::Type PointMatrices(DType dtype, const Shape& shape) {
  return {dtype, shape, {{0, 1, 2}, {{1, shape[1] | 1}, {2, InOddLines(shape[2], dtype)}}}};
}

Squares::Squares(const ir::Winograd& winograd, const Shape& image, const ir::Type& kernel,
                 int64_t fewest, const Machine& machine)
    : dtype(kernel.dtype),
      step(winograd.outputs),
      points(kernel.shape[0]),
      shape{image[0], CeilDivide(image[1], step), CeilDivide(image[2], step)} {
  const int64_t count = ElementCount(shape);
  const auto bytes = static_cast<int64_t>(ByteSize(dtype));
  const int64_t square_bytes = points * (kernel.shape[1] + kernel.shape[2]) * bytes;
  const int64_t kernel_bytes = kernel.size() * bytes;
  const int64_t room = machine.cache_bytes * 3 / 4;
  if (count * square_bytes > kernel_bytes) {
    const int64_t most = 2 * kernel_bytes <= machine.cache_bytes
                             ? std::max(kFewestSquares, (room - kernel_bytes) / square_bytes)
                             : std::max(fewest, room / square_bytes);
    tasks = std::min<int64_t>(machine.threads, CeilDivide(count, kFewestSquares / 2));
    blocks = CeilDivide(CeilDivide(count, most), tasks) * tasks;
  }
  block = CeilDivide(count, blocks);
}

LoopNest Squares::TransformNest(const ir::Function& body, ir::Value x, const ir::Dims& low,
                                const ir::Winograd::Matrix& matrix, int64_t first) const {
  const int64_t channels = x.shape().back();
  Elements nest(body, Loops(channels));
  const Index at = nest.Unflatten(Number(nest), shape);
  const int exists = nest.Inside(Number(nest), ElementCount(shape));
  Index pixel = {at[0], {}, {}, nest.counters()[2]};
  // Most of a square's places lie inside the image in every square, and need no guard.
  const auto move = [&](int axis, int64_t offset, int guard) {
    offset -= low[axis - 1];
    pixel[axis] = at[axis] * step + offset;
    const bool is_safe = offset >= 0 && offset + (shape[axis] - 1) * step < x.shape()[axis];
    return is_safe ? guard : nest.Inside(pixel[axis], x.shape()[axis], guard);
  };
  Square square(matrix[0].size());
  for (int64_t i = 0; i < std::ssize(square); ++i) {
    for (int64_t j = 0; j < std::ssize(square); ++j) {
      const int inside = move(2, j, move(1, i, exists));
      square[i].push_back(nest.At(x, pixel, inside));
    }
  }
  for (int64_t point = 0; const std::vector<int>& row : Transform(nest, matrix, square)) {
    for (const int value : row) {
      const Index place = {nest.Fixed(point++), nest.counters()[1], nest.counters()[2]};
      nest.nest().stores.push_back(
          {nest.ScratchBuffer(), nest.Position(place, Transformed(channels)) + first, value});
    }
  }
  return std::move(nest.nest());
}

}  // namespace kerf::codegen
