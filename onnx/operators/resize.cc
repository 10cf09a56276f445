// Resize and Upsample, an axis at a time.
#include <algorithm>
#include <cmath>

#include "base/limits.h"
#include "onnx/node.h"
#include "tensor/checks.h"
#include "tensor/promotion.h"

namespace kerf::onnx {
namespace {

Tensor Exact(const Tensor& x) { return Cast(x, DType::kFloat64); }

// How one axis changes.
struct Stretch {
  int64_t axis;
  Size from, to;
  std::optional<double> given_scale{};
  Tensor start = 0.0, end = 1.0;  // Of the region that tf_crop_and_resize takes.

  Tensor scale() const { return given_scale ? Exact(*given_scale) : Exact(to) / Exact(from); }
  double scale_number() const {
    return given_scale ? *given_scale
                       : static_cast<double>(to.number()) / static_cast<double>(from.number());
  }
};

// A scale stands for the simple fraction that rounds to it, under which a free size stays free.
Size Scaled(const Size& size, double scale) {
  constexpr int64_t kLargestDivisor = 1024;
  Require(scale > 0 && scale <= limits::kResizedSide && 1 / scale <= limits::kResizedSide,
          "A scale is out of range.");
  for (int64_t divisor = 1; divisor <= kLargestDivisor; ++divisor) {
    const double factor = std::round(scale * static_cast<double>(divisor));
    if (static_cast<float>(factor / static_cast<double>(divisor)) == scale)
      return FloorDivide(size * static_cast<int64_t>(factor), divisor);
  }
  return static_cast<int64_t>(static_cast<double>(size.number()) * scale);
}

std::vector<Stretch> Stretches(Node& x) {
  const bool is_old = x.opset() < 11;
  const auto is_given = [&](size_t input) {
    return x.optional(input) && !x[input].sizes().product().Is(0);
  };
  const ir::Dims axes = tensor::ResolveAxes(x.ints("axes"), x[0].rank());
  const std::string policy =
      x.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  std::vector<Stretch> all;
  if (is_given(3)) {
    const Sizes sizes = x.sizes(3);
    Require(sizes.size() == axes.size(), "It needs a size for each axis.");
    for (const int64_t axis : axes) all.push_back({axis, x[0].size(axis), sizes[all.size()]});
    if (policy == "stretch" || all.empty()) return all;
    const auto [least, most] = std::ranges::minmax(all, {}, &Stretch::scale_number);
    const double scale = (policy == "not_larger" ? least : most).scale_number();
    for (Stretch& each : all)
      each = {each.axis, each.from, std::llround(scale * static_cast<double>(each.from.number())),
              scale};
    return all;
  }
  const std::vector<double> scales =
      x.has("scales") ? x.numbers("scales") : x.constant(is_old ? 1 : 2).ToVector<double>();
  Require(scales.size() == axes.size(), "It needs a scale for each axis.");
  for (const int64_t axis : axes)
    all.push_back(
        {axis, x[0].size(axis), Scaled(x[0].size(axis), scales[all.size()]), scales[all.size()]});
  return all;
}

// Where in the input each element of the result lies.
Tensor Coordinates(const Stretch& s, const std::string& mode) {
  const Tensor places = Arange(s.to, DType::kFloat64), last = Exact(s.from) - 1;
  const Tensor width = s.given_scale ? Exact(s.from) * *s.given_scale : Exact(s.to);
  Tensor centred = (places + 0.5) / s.scale() - 0.5;
  if (mode == "asymmetric") return places / s.scale();
  if (mode == "tf_half_pixel_for_nn") return (places + 0.5) / s.scale();
  if (mode == "pytorch_half_pixel") return Where(Exact(s.to) > 1, centred, 0);
  if (mode == "half_pixel_symmetric")
    return Exact(s.from) / 2 * (1 - Exact(s.to) / width) + centred;
  if (mode == "align_corners") return DivideNoNan(places * last, Exact(s.to) - 1);
  if (mode == "half_pixel") return centred;
  const Tensor span = (s.end - s.start) * last;
  return s.start * last + Where(Equal(width, 1), span / 2, DivideNoNan(places * span, width - 1));
}

Tensor Nearest(Node& x, const Stretch& s, const Tensor& at) {
  std::string rounding =
      x.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  if (x.opset() < 11) rounding = s.scale_number() < 1 ? "ceil" : "floor";
  if (rounding == "floor") return Floor(at);
  if (rounding == "ceil") return Ceil(at);
  return rounding == "round_prefer_floor" ? Ceil(at - 0.5) : Floor(at + 0.5);
}

Tensor Interpolate(Node& x, const Tensor& y, const Stretch& s, const Tensor& at, bool is_cubic) {
  const double narrowing = x.flag("antialias") ? std::min(s.scale_number(), 1.0) : 1,
               a = x.number("cubic_coeff_a", -0.75);
  Require(narrowing > 0, "A size is zero.");
  const auto reach = static_cast<int64_t>(std::ceil((is_cubic ? 2 : 1) / narrowing));
  limits::CheckCount("taps for each element", 2 * reach);
  Tensor sum = 0, total = 0;
  for (int64_t tap = 1 - reach; tap <= reach; ++tap) {
    const Tensor source = Floor(at) + tap, d = Abs(source - at) * narrowing;
    Tensor weight = is_cubic ? CubicWeight(d, a) : Maximum(1 - d, 0);
    if (x.flag("exclude_outside"))
      weight = Where(LogicalAnd(source >= 0, source < s.from), weight, 0);
    sum += tensor::TakeClamped(y, Cast(source, DType::kInt32), s.axis) *
           OnAxis(Cast(weight, y.dtype()), s.axis, y.rank());
    total += weight;
  }
  return narrowing < 1 || x.flag("exclude_outside")
             ? sum / OnAxis(Cast(total, y.dtype()), s.axis, y.rank())
             : sum;
}

Tensors Resize(Node& x) {
  for (const char* unless_used : {"nearest_mode", "antialias", "cubic_coeff_a", "exclude_outside"})
    x.Ignore(unless_used);
  const std::string filter = x.choice("mode", {"nearest", "linear", "cubic"});
  const std::string mode =
      x.opset() < 11
          ? "asymmetric"
          : x.choice("coordinate_transformation_mode",
                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                      "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  const bool crops = mode == "tf_crop_and_resize";
  const double outside = x.number("extrapolation_value", 0);
  Tensor y = filter == "nearest" ? x[0] : Wide(Cast(x[0], tensor::FloatResultType({x[0]}))),
         is_inside = true;
  const std::vector<Stretch> all = Stretches(x);
  // Images are resized with channels last, as the convolutions round them are computed.
  const bool is_image = y.rank() > 3;
  if (is_image) y = MoveAxis(y, 1, -1);
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    Stretch s = all[i];
    if (is_image && s.axis > 0) s.axis = s.axis == 1 ? y.rank() - 1 : s.axis - 1;
    if (!crops && s.to.Is(s.from) && s.given_scale.value_or(1) == 1) continue;
    Require(s.to >= 0, "A size is negative.");
    if (crops)
      std::tie(s.start, s.end) = std::pair(Exact(x[1][i]), Exact(x[1][i + std::ssize(all)]));
    const Tensor at = Coordinates(s, mode);
    y = filter == "nearest" ? tensor::TakeClamped(y, Cast(Nearest(x, s, at), DType::kInt32), s.axis)
                            : Interpolate(x, y, s, at, filter == "cubic");
    is_inside =
        LogicalAnd(is_inside, OnAxis(LogicalAnd(at >= 0, at <= s.from - 1), s.axis, y.rank()));
  }
  y = Cast(crops ? Where(is_inside, y, outside) : y, x[0].dtype());
  return is_image ? MoveAxis(y, -1, 1) : y;
}

constexpr OperatorRow kRows[] = {{"Resize", Resize}, {"Upsample", Resize}};

}  // namespace

std::span<const OperatorRow> ResizeRows() { return kRows; }

}  // namespace kerf::onnx
