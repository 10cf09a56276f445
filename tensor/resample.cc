#include "tensor/resample.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "base/limits.h"
#include "kerf/tensor/ops.h"
#include "tensor/checks.h"
#include "tensor/promotion.h"
#include "tensor/trace.h"

namespace kerf::tensor {
namespace {

// Up to a cubic's four, taps are summed in one elementwise loop. More become a reduction.
constexpr int64_t kMostUnrolledTaps = 4;

// The weight of a pixel at a distance below `radius`.
struct Filter {
  const char* name;
  double radius;
  Tensor (*weight)(const Tensor& distance);
};

Tensor Sinc(const Tensor& x) {
  return Where(Equal(x, 0), 1, Sin(std::numbers::pi * x) / (std::numbers::pi * x));
}

// Mitchell and Netravali's family of cubics, times 6.
Tensor Cubic(double b, double c, const Tensor& x) {
  return Where(
      x < 1, ((12 - 9 * b - 6 * c) * x + (12 * b + 6 * c - 18)) * x * x + (6 - 2 * b),
      (((-b - 6 * c) * x + (6 * b + 30 * c)) * x - (12 * b + 48 * c)) * x + (8 * b + 24 * c));
}

constexpr Filter kFilters[] = {
    {"bilinear", 1, [](const Tensor& x) { return 1 - x; }},
    {"bicubic", 2, [](const Tensor& x) { return Cubic(0, 0.5, x); }},
    {"mitchellcubic", 2, [](const Tensor& x) { return Cubic(1. / 3, 1. / 3, x); }},
    {"gaussian", 1.5, [](const Tensor& x) { return Exp(-2 * x * x); }},
    {"lanczos3", 3, [](const Tensor& x) { return Sinc(x) * Sinc(x / 3); }},
    {"lanczos5", 5, [](const Tensor& x) { return Sinc(x) * Sinc(x / 5); }},
};

const Filter* FindFilter(const std::string& name) {
  const auto* found = std::ranges::find(kFilters, name, &Filter::name);
  return found == std::end(kFilters) ? nullptr : found;
}

// For each tap and each output pixel: which input pixel it reads, and with what weight.
struct Taps {
  Tensor positions, weights;
};

// Of the result's pixels, in the source's.
Tensor Centres(const Size& from, const Size& to, DType dtype) {
  return (Arange(to, dtype) + 0.5) * (Cast(from, dtype) / Cast(to, dtype));
}

// Pixels beyond the edge take no part, so the others' weights are scaled to a sum of 1.
Taps TapsFor(const Size& from, const Size& to, const ResizeOptions& options) {
  const Filter* filter = FindFilter(options.interpolation);  // There is none for "area".
  // Where the number of taps depends on the sizes, those cannot be free.
  const auto step = [&] {
    return static_cast<double>(from.number()) / static_cast<double>(to.number());
  };
  const double stretch = options.antialias ? std::max(step(), 1.0) : 1;
  const double reach = filter != nullptr ? filter->radius * stretch : (step() + 1) / 2;
  const Tensor centre = Centres(from, to, DType::kFloat64) - 0.5;
  const Tensor source =
      Floor(centre - reach) + 1 + ExpandDims(Arange(static_cast<int64_t>(std::ceil(2 * reach))), 1);
  const Tensor distance = Abs(source - centre);
  const Tensor weights = Where(LogicalAnd(LogicalAnd(source >= 0, source < from), distance < reach),
                               filter != nullptr ? filter->weight(distance / stretch)
                                                 : Minimum(reach - distance, std::min(step(), 1.0)),
                               0);
  // Zero times a NaN is NaN, so a tap without weight reads a pixel that counts anyway.
  return {Cast(Where(Equal(weights, 0), Round(centre), source), DType::kInt32),
          weights / Sum(weights, 0)};
}

void CheckSides(const Sizes& sides) {
  for (const Size& side : sides)
    limits::CheckCount("pixels along a side", side.is_free() ? side.dim().most() : side.number(),
                       limits::kResizedSide);
}

// `axis` counts from the end.
Tensor Resample(const Tensor& x, const Size& to, int64_t axis, const ResizeOptions& options) {
  const Size from = x.size(axis);
  if (from.dim().is_unknown() || to.dim().is_unknown() || to.Is(kNone))
    return TakeClamped(x, Zeros({to}, DType::kInt32), axis);
  if (from == 0) throw Error("An image without pixels cannot be resized.");
  CheckSides({from});
  // In float32, as in TensorFlow, since rounding decides where a centre falls on a border.
  if (options.interpolation == "nearest")
    return TakeClamped(x, Cast(Centres(from, to, DType::kFloat32), DType::kInt32), axis);

  const auto [positions, exact] = TapsFor(from, to, options);
  const int64_t count = positions.shape(0);
  Sizes spread(Shape(1 - axis, 1));
  spread[0] = count;
  spread[1] = to;
  const Tensor weights = Reshape(Cast(exact, x.dtype()), spread);
  if (count > kMostUnrolledTaps) return Sum(TakeClamped(x, positions, axis) * weights, axis - 1);
  Tensor sum;
  for (int64_t tap = 0; tap < count; ++tap) {
    const Tensor term = TakeClamped(x, positions[tap], axis) * weights[tap];
    sum = sum ? sum + term : term;
  }
  return sum;
}

}  // namespace

void CheckInterpolation(const std::string& name) {
  if (name == "nearest" || name == "area" || FindFilter(name) != nullptr) return;
  std::string known = "nearest, area";
  for (const Filter& filter : kFilters) known += fmt::format(", {}", filter.name);
  throw Error(fmt::format("There is no interpolation \"{}\". Use one of: {}.", name, known));
}

Tensor CropCentrally(const Tensor& x, int64_t size, int64_t axis) {
  const Size start = x.size(axis).dim().is_unknown() ? 0 : FloorDivide(x.size(axis) - size, 2);
  std::vector<Index> indices(ResolveAxis(axis, x.rank()), kAll);
  indices.emplace_back(Range{start, start + size});
  return GetItem(x, indices);
}

Tensor Resize(const Tensor& images, const Sizes& size, const ResizeOptions& options) {
  CheckInterpolation(options.interpolation);
  const int64_t rows = options.data_format == "channels_first" ? -2 : -3;
  const Sizes extent = {images.size(rows), images.size(rows + 1)};
  CheckSides({extent[0], extent[1], size[0], size[1]});
  Tensor x = options.interpolation == "nearest" ? images : Cast(images, FloatResultType({images}));
  for (int64_t side = 0; side < 2; ++side) {
    const int64_t axis = rows + side;
    if ((options.crop_to_aspect_ratio || options.pad_to_aspect_ratio) &&
        ElementCount(extent.numbers()) != kNone) {
      // The length at which this side would be in proportion to the other.
      const int64_t fitting = (extent[1 - side] * size[side]).number() / size[1 - side].number();
      if (options.crop_to_aspect_ratio && fitting < extent[side]) {
        x = CropCentrally(x, std::max<int64_t>(fitting, 1), axis);
      } else if (options.pad_to_aspect_ratio && fitting > extent[side]) {
        PadWidths widths(x.rank());
        widths.end()[axis].first = widths.end()[axis].second =
            (fitting - extent[side].number()) / 2;
        x = Pad(x, widths, options.fill_value);
      }
    }
    x = Resample(x, size[side], axis, options);
  }
  return x;
}

}  // namespace kerf::tensor
