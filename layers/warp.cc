#include "layers/warp.h"

#include "layers/builtin.h"
#include "tensor/checks.h"

namespace kerf::layers {
namespace {

Tensor Inside(const Tensor& position, int64_t size, const std::string& fill_mode) {
  if (fill_mode == "wrap") return Mod(position, size);
  if (fill_mode != "reflect") return Clip(position, 0, size - 1);
  const Tensor phase = Mod(position, 2 * size);
  return Minimum(phase, 2 * size - 1 - phase);
}

// The pixels at whole positions, which may lie outside the image.
Tensor Pixel(const Tensor& x, const Tensor& row, const Tensor& column, const WarpOptions& options) {
  const Tensor inner_row = Inside(row, x.shape(1), options.fill_mode);
  const Tensor inner_column = Inside(column, x.shape(2), options.fill_mode);
  const Tensor image = Reshape(Arange(x.size(0)), {x.size(0), 1, 1, 1});
  const Tensor flat = (image * x.shape(1) + Cast(inner_row, DType::kInt32)) * x.shape(2) +
                      Cast(inner_column, DType::kInt32);
  Tensor found = tensor::TakeClamped(Reshape(x, {-1, x.shape(3)}), Squeeze(flat, -1), 0);
  if (options.fill_mode != "constant") return found;
  return Where(LogicalAnd(Equal(row, inner_row), Equal(column, inner_column)), found,
               options.fill_value);
}

}  // namespace

Tensor Warp(const Tensor& x, const WarpOptions& options,
            const std::function<Point(const Point&)>& source) {
  RequireOneOf("fill_mode", options.fill_mode, {"reflect", "constant", "wrap", "nearest"});
  RequireOneOf("interpolation", options.interpolation, {"bilinear", "nearest"});
  if (x.shape(1) == kNone || x.shape(2) == kNone) return x;
  const Point centre = {static_cast<double>(x.shape(1) - 1) / 2,
                        static_cast<double>(x.shape(2) - 1) / 2};
  const Point from =
      source({Reshape(Arange(x.shape(1), x.dtype()), {1, x.shape(1), 1, 1}) - centre.row,
              Reshape(Arange(x.shape(2), x.dtype()), {1, 1, x.shape(2), 1}) - centre.column});
  const Tensor row = from.row + centre.row;
  const Tensor column = from.column + centre.column;
  if (options.interpolation == "nearest")
    return Pixel(x, Floor(row + 0.5), Floor(column + 0.5), options);
  const auto between = [](const Tensor& position, const auto& at) {
    const Tensor below = Floor(position);
    const Tensor low = at(below);
    return low + (at(below + 1) - low) * (position - below);
  };
  return between(row, [&](const Tensor& r) {
    return between(column, [&](const Tensor& c) { return Pixel(x, r, c, options); });
  });
}

}  // namespace kerf::layers
