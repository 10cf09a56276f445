// Reading images between their pixels. A grid has its coordinates last, x first, from -1 to 1.
#include "kerf/tensor/indexing.h"
#include "onnx/node.h"

namespace kerf::onnx {
namespace {

// A pixel along one axis, and its weight.
struct Tap {
  Tensor place, weight;
};

// Back and forth between the two ends.
Tensor Reflected(const Tensor& at, const Tensor& low, const Tensor& high) {
  const Tensor span = high - low;
  return Where(span > 0, high - Abs(Mod(at - low, 2 * span) - span), low);
}

std::vector<Tap> TapsAlong(Node& x, const Tensor& coordinate, const Size& size) {
  const std::string mode = x.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  const std::string padding = x.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool is_cubic = mode.ends_with("cubic");
  const Tensor last = Cast(size - 1, coordinate.dtype()),
               margin = Full({}, x.flag("align_corners") ? 0 : 0.5, last.dtype());
  const auto inside = [&](const Tensor& at) {
    return Clip(padding == "reflection" ? Reflected(at, -margin, last + margin) : at, 0, last);
  };
  Tensor at = (coordinate + 1) / 2 * (last + 2 * margin) - margin;
  if (padding != "zeros" && !is_cubic) at = inside(at);
  std::vector<Tap> taps;
  const auto add = [&](const Tensor& place, const Tensor& weight) {
    const Tensor read = Where(IsNan(place), 0, inside(place));
    taps.push_back({Cast(read, DType::kInt32),
                    padding == "zeros" ? Where(Equal(read, place), weight, 0) : weight});
  };
  if (mode == "nearest") add(Round(at), OnesLike(at));
  for (int offset = is_cubic ? -1 : 0; mode != "nearest" && offset <= (is_cubic ? 2 : 1);
       ++offset) {
    const Tensor place = Floor(at) + offset, distance = Abs(place - at);
    add(place, is_cubic ? CubicWeight(distance, -0.75) : 1 - distance);
  }
  return taps;
}

Tensors SampleGrid(Node& x) {
  const int64_t axes = x[0].rank() - 2;
  Require(axes >= 1 && axes <= 3 && x[1].rank() == axes + 2,
          "It takes one to three spatial axes, and a grid of as many.");
  const Tensor grid = Wide(x[1]), image = Cast(MoveAxis(x[0], 1, -1), grid.dtype());
  std::vector<std::pair<TensorList, Tensor>> corners = {
      {{OnAxis(Arange(grid.size(0)), 0, axes + 1)}, 1}};
  for (int64_t axis = 0; axis < axes; ++axis) {
    const std::vector<Tap> taps =
        TapsAlong(x, Along(grid, -1, axes - 1 - axis), x[0].size(2 + axis));
    for (const auto& [places, weight] : std::exchange(corners, {})) {
      for (const Tap& tap : taps)
        corners.emplace_back(places, weight * tap.weight).first.push_back(tap.place);
    }
  }
  Tensor sum = 0;
  for (const auto& [places, weight] : corners)
    sum += Gather(image, places) * ExpandDims(weight, -1);
  return Cast(MoveAxis(sum, -1, 1), x[0].dtype());
}

Tensors AffineGrid(Node& x) {
  const Sizes sizes = x.sizes(1);
  const int64_t axes = std::ssize(sizes) - 2;
  Require(axes == 2 || axes == 3, "It takes two or three spatial axes.");
  const Tensor theta = Wide(x[0]);
  const auto column = [&](int64_t i) { return ExpandDims(Along(theta, -1, i), 1); };
  Sizes result(sizes.begin() + 2, sizes.end());
  const Sizes image = result;
  Tensor sum = column(axes);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Tensor places = Arange(image[axis], theta.dtype()),
                 size = Cast(image[axis], theta.dtype());
    const Tensor unit = x.flag("align_corners") ? DivideNoNan(2 * places, size - 1) - 1
                                                : (2 * places + 1) / size - 1;
    sum += Reshape(BroadcastTo(OnAxis(unit, axis, axes), image), {image.product(), 1}) *
           column(axes - 1 - axis);
  }
  result.insert(result.begin(), theta.size(0));
  result.emplace_back(axes);
  return Cast(Reshape(sum, result), x[0].dtype());
}

constexpr OperatorRow kRows[] = {{"GridSample", SampleGrid}, {"AffineGrid", AffineGrid}};

}  // namespace

Tensor CubicWeight(const Tensor& d, double a) {
  return Where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1,
               Where(d < 2, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a, 0));
}

std::span<const OperatorRow> SamplingRows() { return kRows; }

}  // namespace kerf::onnx
