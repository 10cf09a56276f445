// Normalizations. Channels are along axis 1.
#include "base/limits.h"
#include "ir/type.h"
#include "onnx/node.h"
#include "tensor/promotion.h"

namespace kerf::onnx {
namespace {

double Epsilon(Node& x) {
  x.Ignore("stash_type");  // Statistics are never narrower than float32.
  return x.number("epsilon", 1e-5F);
}

Tensor ByChannel(const Tensor& y, const Tensor& scale, const Tensor& shift) {
  return y * OnAxis(scale, 1, y.rank()) + OnAxis(shift, 1, y.rank());
}

Tensor KeepingAxes(const Tensor& statistic, int rank) {
  return statistic.rank() < rank ? KeepingAxes(ExpandDims(statistic, -1), rank) : statistic;
}

Tensors Batch(Node& x) {
  Require(x.flag("spatial", true), "Kerf does not implement spatial=0.");
  const double epsilon = Epsilon(x), momentum = x.number("momentum", 0.9F);
  const Tensor y = Wide(x[0]);
  if (!x.flag("training_mode")) {
    const Tensor centred = y - OnAxis(x[3], 1, y.rank());
    return Cast(ByChannel(centred, x[1] * Rsqrt(Wide(x[4]) + epsilon), x[2]), x[0].dtype());
  }
  const auto [value, mean, variance] = Standardize(y, ir::AxesBesides(y.rank(), {1}), epsilon);
  const auto moved = [&](const Tensor& old, const Tensor& seen) {
    return Cast(old * momentum + seen * (1 - momentum), old.dtype());
  };
  return {Cast(ByChannel(value, x[1], x[2]), x[0].dtype()), moved(x[3], mean),
          moved(x[4], variance)};
}

Tensors Instance(Node& x) {
  Require(x[0].rank() > 2, "It needs a spatial axis.");
  return Cast(ByChannel(Standardize(Wide(x[0]), ir::AxesBetween(2, x[0].rank()), Epsilon(x)).value,
                        x[1], x[2]),
              x[0].dtype());
}

// Before opset 21 the scale and the shift were for each group.
Tensors Group(Node& x) {
  const int64_t groups = x.integer("num_groups");
  Require(groups > 0 && x[0].shape(1) % groups == 0, "num_groups must divide the channels.");
  Sizes grouped = x[0].sizes();
  grouped[1] = x[0].shape(1) / groups;
  grouped.insert(grouped.begin() + 1, groups);
  const Tensor y =
      Standardize(Reshape(Wide(x[0]), grouped), ir::AxesBetween(2, x[0].rank() + 1), Epsilon(x))
          .value;
  const auto shaped = [&](const Tensor& z) { return Reshape(z, x[0].sizes()); };
  return Cast(x.opset() < 21 ? shaped(ByChannel(y, x[1], x[2])) : ByChannel(shaped(y), x[1], x[2]),
              x[0].dtype());
}

// The result, the mean, and one over the deviation.
TensorList LayerNormalized(const Tensor& given, int64_t axis, const Tensor& scale,
                           const Tensor& shift, double epsilon) {
  const auto [value, mean, variance] =
      Standardize(Wide(given), ir::AxesBetween(axis, given.rank()), epsilon);
  const Tensor scaled = Cast(value, given.dtype()) * scale;
  return {shift ? scaled + shift : scaled, KeepingAxes(Cast(mean, DType::kFloat32), given.rank()),
          KeepingAxes(Cast(Rsqrt(variance + epsilon), DType::kFloat32), given.rank())};
}

// The result, and one over the root mean square.
TensorList RmsNormalized(const Tensor& given, int64_t axis, const Tensor& scale, double epsilon) {
  const Tensor y = Wide(given),
               factor = Rsqrt(Mean(y * y, ir::AxesBetween(axis, y.rank()), kKeepDims) + epsilon);
  return {Cast(y * factor, scale.dtype()) * scale, Cast(factor, DType::kFloat32)};
}

Tensors Rms(Node& x) { return RmsNormalized(x[0], x.axis(-1), x[1], Epsilon(x)); }

// Of the sum of an input, a residual and perhaps a bias, which is also their last output.
template <bool kIsRms>
Tensors Skip(Node& x) {
  const Tensor bias = x.optional(kIsRms ? 3 : 4), sum = (bias ? x[0] + bias : x[0]) + x[1];
  const double epsilon = x.number("epsilon", 1e-12F);
  if (!kIsRms)
    return ir::Join(LayerNormalized(sum, sum.rank() - 1, x[2], x.optional(3), epsilon), {sum});
  const TensorList made = RmsNormalized(sum, sum.rank() - 1, x[2], epsilon);
  return {made[0], ZerosLike(made[1]), made[1], sum};
}

Tensors Lp(Node& x) {
  const int64_t p = x.integer("p", 2), axis = x.axis(-1);
  Require(p == 1 || p == 2, "p must be 1 or 2.");
  const Tensor y = Wide(x[0]);
  return Cast(
      DivideNoNan(y, p == 1 ? Sum(Abs(y), axis, kKeepDims) : Sqrt(Sum(y * y, axis, kKeepDims))),
      x[0].dtype());
}

Tensors MeanVariance(Node& x) {
  const Ints axes = x.has("axes") ? x.ints("axes") : Ints{0, 2, 3};
  const Tensor y = Wide(x[0]);
  return Cast(
      (y - Mean(y, axes, kKeepDims)) / (Std(y, axes, kKeepDims) + x.number("epsilon", 1e-9F)),
      x[0].dtype());
}

Tensors LocalResponse(Node& x) {
  const int64_t size = x.integer("size"), channels = x[0].shape(1);
  Require(size > 0, "Its size must be positive.");
  limits::CheckCount("channels in a window", size);
  PadWidths widths(x[0].rank());
  widths[1] = {(size - 1) / 2, size / 2};
  const Tensor squares = Pad(Square(Wide(x[0])), widths);
  Tensor sum = 0;
  for (int64_t i = 0; i < size; ++i) sum += Along(squares, 1, Range{i, i + channels});
  return Cast(x[0] / Power(x.number("bias", 1) + x.number("alpha", 1e-4F) * sum / size,
                           x.number("beta", 0.75)),
              x[0].dtype());
}

// clang-format off
constexpr OperatorRow kRows[] = {
  {"BatchNormalization",           Batch},
  {"InstanceNormalization",        Instance},
  {"GroupNormalization",           Group},
  {"LayerNormalization",           KERF_FORMULA(LayerNormalized(x[0], x.axis(-1), x[1], x.optional(2), Epsilon(x)))},
  {"RMSNormalization",             Rms},
  {"SimplifiedLayerNormalization", Rms},
  {"LpNormalization",              Lp},
  {"MeanVarianceNormalization",    MeanVariance},
  {"LRN",                          LocalResponse},
  {"com.microsoft.SkipLayerNormalization",           Skip<false>},
  {"com.microsoft.SkipSimplifiedLayerNormalization", Skip<true>},
};
// clang-format on

}  // namespace

std::span<const OperatorRow> NormalizationRows() { return kRows; }

}  // namespace kerf::onnx
