// Activations, normalisation, attention, convolution and ops on images.
#include <cmath>

#include "graph/operations/row.h"
#include "kerf/graph/named_function.h"
#include "kerf/tensor/attention.h"
#include "tensor/checks.h"
#include "tensor/promotion.h"
#include "tensor/resample.h"

namespace kerf::graph {
namespace {

constexpr double kEpsilon = 1e-7;  // keras.backend.epsilon()

// Activations and encodings.

Tensors CallSparsemax(Given& x) {
  const int64_t axis = x.integer("axis", -1);
  const ActivationFunction sparsemax(x.flag("revised_formula") ? "revised_sparsemax" : "sparsemax");
  return MoveAxis(sparsemax(MoveAxis(x[0], axis, -1)), -1, axis);
}

// Keras 3.9 had the second name of each pair.
Tensors CallThreshold(Given& x) {
  const double threshold = x.number("threshold", x.number("threshold_value", 0));
  return Where(x[0] > threshold, x[0], x.number("default_value", x.number("value", 0)));
}

Tensors CallSoftShrink(Given& x) {
  const double threshold = x.number("threshold", 0.5);
  return x[0] - Clip(x[0], -threshold, threshold);
}

Tensor Hot(Given& x) {
  x.options().Only("sparse", false);
  const Tensor y = OneHot(x[0], x.integer("num_classes"), x.dtype().value_or(DType::kFloat32));
  return MoveAxis(y, -1, x.integer("axis", -1));
}

Tensors CallMultiHot(Given& x) {
  if (x.integer("axis", -1) != -1 || x[0].rank() == 0) return Max(Hot(x), x[0].rank() > 1 ? 1 : 0);
  x.options().Only("sparse", false);
  const Tensor counts =
      tensor::CountIndices(x[0], x.integer("num_classes"), Ones({}, DType::kInt32));
  return Cast(counts > 0, x.dtype().value_or(DType::kFloat32));
}

// Normalisation.

Tensors CallNormalize(Given& x) {
  const Ints axes = x.ints("axis", -1);
  const double epsilon = x.number("epsilon", kEpsilon);
  const double order = x.number("order", 2);
  if (order == 2) return Normalize(Float(x[0]), axes, epsilon);
  const Tensor norm = Power(Sum(Power(Abs(Wide(x[0])), order), axes, kKeepDims), 1 / order);
  return AsFloatOf(x[0], x[0] / Maximum(norm, epsilon));
}

Tensors CallMoments(Given& x) {
  x.options().Ignore("synchronized");
  const Ints axes = x.ints("axes");
  return {Mean(x[0], axes, x.flag("keepdims")), Var(x[0], axes, x.flag("keepdims"))};
}

// Gives a parameter that has the sizes of `x` along `axes` the rank of x.
Tensor Spread(const Tensor& parameter, const Tensor& x, const Ints& axes) {
  if (!parameter || parameter.rank() == 0 || parameter.rank() == x.rank()) return parameter;
  Shape shape(x.rank(), 1);
  for (const int64_t axis : tensor::ResolveAxes(axes, x.rank())) shape[axis] = x.shape(axis);
  return Reshape(parameter, shape);
}

Tensor ScaleAndShift(const Tensor& x, const Tensor& scale, const Tensor& shift) {
  const Tensor scaled = scale ? x * scale : x;
  return shift ? scaled + shift : scaled;
}

Tensors CallBatchNorm(Given& x) {
  const auto spread = [&](const Tensor& vector) { return Spread(vector, x[0], x.ints("axis")); };
  const Tensor y = (x[0] - spread(x[1])) * Rsqrt(spread(x[2]) + x.number("epsilon", 1e-3));
  return ScaleAndShift(y, spread(x.tensor("scale")), spread(x.tensor("offset")));
}

Tensors CallLayerNorm(Given& x) {
  const Ints axes = x.ints("axis", -1);
  const double epsilon = x.number("epsilon", kEpsilon);
  const Tensor gamma = Spread(x.tensor("gamma"), x[0], axes);
  const Tensor beta = Spread(x.tensor("beta"), x[0], axes);
  return x.flag("rms_scaling")
             ? ScaleAndShift(
                   AsFloatOf(x[0], x[0] * Rsqrt(Var(Wide(x[0]), axes, kKeepDims) + epsilon)), gamma,
                   {})
             : ScaleAndShift(Standardize(x[0], axes, epsilon).value, gamma, beta);
}

Tensors CallRmsNorm(Given& x) {
  const Tensor power = Mean(Square(Wide(x[0])), x.ints("axis", -1), kKeepDims);
  const Tensor y = AsFloatOf(x[0], x[0] * Rsqrt(power + x.number("epsilon", kEpsilon)));
  return ScaleAndShift(y, x.tensor("scale"), {});
}

// A cap on the scores is the one thing that the attention kernel lacks.
Tensor CappedAttention(Given& x, double scale, double cap) {
  const auto per_head = [&](const Tensor& shared) {
    return Repeat(shared, x[0].shape(2) / std::max<int64_t>(shared.shape(2), 1), 2);
  };

  const DType dtype = tensor::FloatResultType({x[0], x[1], x[2]});
  Tensor logits =
      Einsum("bthd,bshd->bhts", {Cast(x[0], ComputedAs(dtype)), per_head(x[1])}) * scale;
  if (const Tensor bias = x.tensor("bias")) logits += bias;

  logits = Tanh(logits / cap) * cap;
  constexpr double kMasked = -0.7 * std::numeric_limits<float>::max();
  if (const Tensor mask = x.tensor("mask")) logits = Where(mask, logits, kMasked);
  if (x.flag("is_causal")) {
    const Tensor is_past = Arange(x[1].size(1)) <= ExpandDims(Arange(x[0].size(1)), -1);
    logits = Where(is_past, logits, kMasked);
  }
  return Einsum("bhts,bshd->bthd", {Cast(Softmax(logits), dtype), per_head(x[2])});
}

// The operands are (batch, steps, heads, depth), and the keys may have fewer heads.
Tensors CallAttention(Given& x) {
  x.options().Ignore("flash_attention").Require(x[0].rank() == 4, "The query needs four axes");
  const double scale = x.number("scale", 1 / std::sqrt(static_cast<double>(x[0].shape(3))));
  if (const double cap = x.number("attn_logits_soft_cap", 0); cap != 0)
    return CappedAttention(x, scale, cap);
  DotProductAttentionOptions options = {.scale = scale,
                                        .bias = x.tensor("bias"),
                                        .causal = x.flag("is_causal"),
                                        .averages_if_all_hidden = true};
  if (const Tensor mask = x.tensor("mask")) options.masks.push_back(mask);
  return DotProductAttention(x[0], x[1], x[2], options);
}

// Images.

WindowOptions Window(Given& x) {
  return {x.ints("strides"), x.text("padding", "valid"), x.text("data_format", "channels_last"),
          x.ints("dilation_rate", 1)};
}

int64_t ChannelAxis(Given& x) { return x.text("data_format") == "channels_first" ? -3 : -1; }

Tensors CallSeparableConv(Given& x) {
  const WindowOptions window = Window(x);
  return Conv(DepthwiseConv(x[0], x[1], window), x[2], {.data_format = window.data_format});
}

// A convolution whose every filter picks one element of the patch.
Tensors CallExtractPatches(Given& x) {
  Ints size = x.ints("size");
  if (size.size() == 1) size.push_back(size[0]);
  x.options().Require(size.size() == 2 && x[0].rank() == 4, "It takes a batch of flat images");
  WindowOptions window = Window(x);
  if (window.strides.empty()) window.strides = size;
  const int64_t channels = x[0].shape(ChannelAxis(x));
  const int64_t count = size[0] * size[1] * channels;
  const Tensor identity = OneHot(Arange(count), count, tensor::FloatResultType({x[0]}));
  return Conv(x[0], Reshape(identity, {size[0], size[1], channels, count}), window);
}

Tensors CallResize(Given& x) {
  x.options().Only("fill_mode", "constant");
  const Ints size = x.ints("size");
  x.options().Require(size.size() == 2 && size[0] > 0 && size[1] > 0 && x[0].rank() >= 3,
                      "It takes images, and a positive height and width");
  const tensor::ResizeOptions options = {
      x.text("interpolation", "bilinear"), x.flag("antialias"),
      x.flag("crop_to_aspect_ratio"),      x.flag("pad_to_aspect_ratio"),
      x.number("fill_value", 0),           x.text("data_format", "channels_last")};
  tensor::CheckInterpolation(options.interpolation);
  const Tensor resized = tensor::Resize(x[0], size, options);
  return IsFloat(x[0].dtype()) ? resized : Cast(Round(resized), x[0].dtype());
}

// Keras 2's resizing to the height and width of other images. Keras 3 has no such op.
Tensors CallResizeLike(Given& x) {
  x.options().Require(x[0].rank() >= 3 && x[1].rank() == 4, "It takes two batches of images");
  return tensor::Resize(x[0], {x[1].size(1), x[1].size(2)},
                        {x.text("interpolation", "bilinear"), x.flag("antialias")});
}

Tensors CallRgbToGrayscale(Given& x) {
  const int64_t axis = ChannelAxis(x);
  if (x[0].shape(axis) == 1) return x[0];
  const Tensor luma = Spread(Array({3}, {0.2989f, 0.587f, 0.114f}), x[0], axis);
  return Cast(Sum(x[0] * luma, axis, kKeepDims), x[0].dtype());
}

// clang-format off
constexpr OperationRow kRows[] = {
  {"nn",    "Relu",          1, Unary<Relu>},
  {"nn",    "Relu6",         1, Unary<Relu6>},
  {"nn",    "LeakyRelu",     1, KERF_CALL(LeakyRelu(x[0], x.number("negative_slope", 0.2)))},
  {"nn",    "Elu",           1, KERF_CALL(Elu(x[0], x.number("alpha", 1)))},
  {"nn",    "Selu",          1, Unary<Selu>},
  {"nn",    "Celu",          1, KERF_CALL(Celu(x[0], x.number("alpha", 1)))},
  {"nn",    "Gelu",          1, KERF_CALL(Gelu(x[0], x.flag("approximate", true)))},
  {"nn",    "Silu",          1, Unary<Silu>},
  {"nn",    "HardSilu",      1, Unary<HardSilu>},
  {"nn",    "Sigmoid",       1, Unary<Sigmoid>},
  {"nn",    "HardSigmoid",   1, Unary<HardSigmoid>},
  {"nn",    "LogSigmoid",    1, Unary<LogSigmoid>},
  {"nn",    "Softplus",      1, Unary<Softplus>},
  {"nn",    "Softsign",      1, Unary<Softsign>},
  {"nn",    "Glu",           1, KERF_CALL(Glu(x[0], x.integer("axis", -1)))},
  {"nn",    "Threshold",     1, CallThreshold},
  {"nn",    "Softmax",       1, KERF_CALL(Softmax(x[0], x.ints("axis", -1)))},
  {"nn",    "LogSoftmax",    1, KERF_CALL(LogSoftmax(x[0], x.ints("axis", -1)))},
  {"nn",    "Sparsemax",     1, CallSparsemax},
  {"nn",    "SparseSigmoid", 1, KERF_CALL(ActivationFunction("sparse_sigmoid")(x[0]))},
  {"nn",    "SparsePlus",    1, KERF_CALL(ActivationFunction("sparse_plus")(x[0]))},
  {"nn",    "TanhShrink",    1, KERF_CALL(ActivationFunction("tanh_shrink")(x[0]))},
  {"nn",    "HardTanh",      1, KERF_CALL(ActivationFunction("hard_tanh")(x[0]))},
  {"nn",    "SoftShrink",    1, CallSoftShrink},
  {"nn",    "HardShrink",    1, KERF_CALL(Where(Abs(x[0]) > x.number("threshold", 0.5), x[0], 0))},
  {"nn",    "Squareplus",    1, KERF_CALL(AsFloatOf(x[0], (x[0] + Sqrt(Square(Wide(x[0])) + x.number("b", 4))) / 2))},
  {"nn",    "OneHot",        1, KERF_CALL(Hot(x))},
  {"nn",    "MultiHot",      1, CallMultiHot},

  {"nn",    "Normalize",     1, CallNormalize},
  {"nn",    "Moments",       1, CallMoments},
  {"nn",    "BatchNorm",     3, CallBatchNorm, "offset scale"},
  {"nn",    "LayerNorm",     1, CallLayerNorm, "gamma beta"},
  {"nn",    "RMSNorm",       1, CallRmsNorm, "scale"},
  {"nn",    "DotProductAttention", 3, CallAttention, "bias mask scale"},

  {"nn",    "Conv",          2, KERF_CALL(Conv(x[0], x[1], Window(x)))},
  {"nn",    "DepthwiseConv", 2, KERF_CALL(DepthwiseConv(x[0], x[1], Window(x)))},
  {"nn",    "ConvTranspose", 2, KERF_CALL(ConvTranspose(x[0], x[1], Window(x), x.ints("output_padding")))},
  {"nn",    "MaxPool",       1, KERF_CALL(MaxPool(x[0], x.ints("pool_size"), Window(x)))},
  {"nn",    "AveragePool",   1, KERF_CALL(AveragePool(x[0], x.ints("pool_size"), Window(x)))},
  {"nn",    "SeparableConv", 3, CallSeparableConv},
  {"image", "Resize",        1, CallResize},
  {"image", "ResizeLike",    2, CallResizeLike},
  {"image", "ExtractPatches", 1, CallExtractPatches},
  {"image", "RGBToGrayscale", 1, CallRgbToGrayscale},
};
// clang-format on

}  // namespace

std::span<const OperationRow> NeuralRows() { return kRows; }

}  // namespace kerf::graph
