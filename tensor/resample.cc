#include "tensor/resample.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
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
  double (*weight)(double distance);
};

double Sinc(double x) {
  return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
}

// Mitchell and Netravali's family of cubics, times 6.
double Cubic(double b, double c, double x) {
  if (x < 1) return ((12 - 9 * b - 6 * c) * x + 12 * b + 6 * c - 18) * x * x + 6 - 2 * b;
  return (((-b - 6 * c) * x + 6 * b + 30 * c) * x - 12 * b - 48 * c) * x + 8 * b + 24 * c;
}

constexpr Filter kFilters[] = {
    {"bilinear", 1, [](double x) { return 1 - x; }},
    {"bicubic", 2, [](double x) { return Cubic(0, 0.5, x); }},
    {"mitchellcubic", 2, [](double x) { return Cubic(1. / 3, 1. / 3, x); }},
    {"gaussian", 1.5, [](double x) { return std::exp(-2 * x * x); }},
    {"lanczos3", 3, [](double x) { return Sinc(x) * Sinc(x / 3); }},
    {"lanczos5", 5, [](double x) { return Sinc(x) * Sinc(x / 5); }},
};

const Filter* FindFilter(const std::string& name) {
  const auto* found = std::ranges::find(kFilters, name, &Filter::name);
  return found == std::end(kFilters) ? nullptr : found;
}

// For each tap and each output pixel: which input pixel it reads, and with what weight.
struct Taps {
  Array positions, weights;
};

// Pixels beyond the edge take no part, so the others' weights are scaled to a sum of 1.
Taps TapsFor(int64_t from, int64_t to, const ResizeOptions& options) {
  const Filter* filter = FindFilter(options.interpolation);  // There is none for "area".
  const double step = static_cast<double>(from) / static_cast<double>(to);
  const double stretch = options.antialias ? std::max(step, 1.0) : 1;
  const double reach = filter != nullptr ? filter->radius * stretch : (step + 1) / 2;
  const auto count = static_cast<int64_t>(std::ceil(2 * reach));
  Taps taps = {Array::Zeros({count, to}, DType::kInt32),
               Array::Zeros({count, to}, DType::kFloat64)};
  std::vector<double> weights(count);
  for (int64_t pixel = 0; pixel < to; ++pixel) {
    int32_t* const positions = taps.positions.data<int32_t>() + pixel;
    const double centre = (static_cast<double>(pixel) + 0.5) * step - 0.5;
    const auto first = static_cast<int64_t>(std::floor(centre - reach)) + 1;
    for (int64_t tap = 0; tap < count; ++tap) {
      const int64_t source = std::clamp<int64_t>(first + tap, 0, from - 1);
      const double distance = std::abs(static_cast<double>(source) - centre);
      positions[tap * to] = static_cast<int32_t>(source);
      weights[tap] = 0;
      if (source != first + tap || distance >= reach) continue;
      weights[tap] = filter != nullptr ? filter->weight(distance / stretch)
                                       : std::min({reach - distance, step, 1.0});
    }
    const double total = std::reduce(weights.begin(), weights.end());
    const int64_t heaviest = std::ranges::max_element(weights) - weights.begin();
    for (int64_t tap = 0; tap < count; ++tap) {
      taps.weights.data<double>()[tap * to + pixel] = weights[tap] / total;
      // Zero times a NaN is NaN, so a tap without weight reads a pixel that counts anyway.
      if (weights[tap] == 0) positions[tap * to] = positions[heaviest * to];
    }
  }
  return taps;
}

// In float32, as in TensorFlow, since rounding decides where a centre falls on a border.
Array NearestPositions(int64_t from, int64_t to) {
  const float step = static_cast<float>(from) / static_cast<float>(to);
  Array positions = Array::Zeros({to}, DType::kInt32);
  for (int64_t pixel = 0; pixel < to; ++pixel) {
    positions.data<int32_t>()[pixel] =
        static_cast<int32_t>((static_cast<float>(pixel) + 0.5F) * step);
  }
  return positions;
}

void CheckSides(const Shape& sides) {
  limits::CheckCount("pixels along a side", std::ranges::max(sides), limits::kResizedSide);
}

// `axis` counts from the end.
Tensor Resample(const Tensor& x, int64_t to, int64_t axis, const ResizeOptions& options) {
  const int64_t from = x.shape(axis);
  if (from == kNone || to == kNone) return TakeClamped(x, Zeros({to}, DType::kInt32), axis);
  if (from == 0) throw Error("An image without pixels cannot be resized.");
  CheckSides({from});
  if (options.interpolation == "nearest") return TakeClamped(x, NearestPositions(from, to), axis);

  const auto [positions, exact] = TapsFor(from, to, options);
  const int64_t count = positions.shape()[0];
  Shape spread(1 - axis, 1);
  spread[0] = count;
  spread[1] = to;
  const Array weights = exact.AsType(x.dtype()).Reshape(spread);
  if (count > kMostUnrolledTaps) return Sum(TakeClamped(x, positions, axis) * weights, axis - 1);
  spread.erase(spread.begin());
  Tensor sum;
  for (int64_t tap = 0; tap < count; ++tap) {
    const Tensor term = TakeClamped(x, positions.Rows(tap, tap + 1).Reshape({to}), axis) *
                        weights.Rows(tap, tap + 1).Reshape(spread);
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
  const int64_t start = x.shape(axis) == kNone ? 0 : (x.shape(axis) - size) / 2;
  std::vector<Index> indices(ResolveAxis(axis, x.rank()), kAll);
  indices.emplace_back(Range{start, start + size});
  return GetItem(x, indices);
}

Tensor Resize(const Tensor& images, const Ints& size, const ResizeOptions& options) {
  CheckInterpolation(options.interpolation);
  const int64_t rows = options.data_format == "channels_first" ? -2 : -3;
  const Shape extent = {images.shape(rows), images.shape(rows + 1)};
  CheckSides({extent[0], extent[1], size[0], size[1]});
  Tensor x = options.interpolation == "nearest" ? images : Cast(images, FloatResultType({images}));
  for (int64_t side = 0; side < 2; ++side) {
    const int64_t axis = rows + side;
    if (ElementCount(extent) != kNone) {
      // The length at which this side would be in proportion to the other.
      const int64_t fitting = extent[1 - side] * size[side] / size[1 - side];
      if (options.crop_to_aspect_ratio && fitting < extent[side]) {
        x = CropCentrally(x, std::max<int64_t>(fitting, 1), axis);
      } else if (options.pad_to_aspect_ratio && fitting > extent[side]) {
        PadWidths widths(x.rank());
        widths.end()[axis].first = widths.end()[axis].second = (fitting - extent[side]) / 2;
        x = Pad(x, widths, options.fill_value);
      }
    }
    x = Resample(x, size[side], axis, options);
  }
  return x;
}

}  // namespace kerf::tensor
