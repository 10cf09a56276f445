// Dots, convolutions and pooling.
#include <algorithm>

#include "ir/symbols.h"
#include "onnx/writer/translator.h"

namespace kerf::onnx {
namespace {

using formats::OnnxAttributes;
using ir::Dims, ir::Instruction, ir::Op, ir::Sizes, ir::Value;

Helds Dot(Translator& to, const Instruction& op) {
  const auto& at = op.as<ir::DotAxes>();
  const Value lhs = op.operands[0], rhs = op.operands[1];
  const Dims rows = ir::AxesBesides(lhs.rank(), ir::Join(at.lhs_batch, at.lhs_contract));
  const Dims columns = ir::AxesBesides(rhs.rank(), ir::Join(at.rhs_batch, at.rhs_contract));
  const Sizes batch = ir::Pick(lhs.sizes(), at.lhs_batch), row_sizes = ir::Pick(lhs.sizes(), rows);
  const ir::Dim depth = ir::ProductOf(ir::Pick(lhs.sizes(), at.lhs_contract)),
                width = ir::ProductOf(ir::Pick(rhs.sizes(), columns));
  // MatMul takes any number of axes of rows, unless both operands have a batch.
  const Sizes leading =
      batch.empty() && !rows.empty() ? row_sizes : ir::Join(batch, {ir::ProductOf(row_sizes)});
  const Name left = to.In(lhs, ir::Join(ir::Join(at.lhs_batch, rows), at.lhs_contract),
                          ir::Join(leading, {depth}));
  const Name right = to.In(rhs, ir::Join(ir::Join(at.rhs_batch, at.rhs_contract), columns),
                           ir::Join(batch, {depth, width}));
  const Name product = to.graph.Add("MatMul", {left, right});
  return {{ir::Join(leading, {width}) == op.result().sizes()
               ? product
               : to.graph.Reshape(product, op.result().sizes())}};
}

Dims ImageOrder(Value x) { return ChannelsFirst(x.rank(), x.rank() - 1); }

Shape NumbersOf(const Instruction& op, const Sizes& sizes) {
  Shape numbers;
  for (const ir::Dim& size : sizes) numbers.push_back(ir::NumberFor(op, size));
  return numbers;
}

// Of a convolution, or a transposed one.
Held Convolution(Translator& to, const Instruction& op, const Name& bias) {
  const Value x = op.operands[0], kernel = op.operands[1];
  const auto& window = op.as<ir::Window>();
  const int64_t axes = x.rank() - 2,
                groups = kernel.rank() > x.rank() ? kernel.shape()[axes + 1] : 1;
  const Shape taps(kernel.shape().begin(), kernel.shape().begin() + axes);
  const Dims order =
      ir::Join(ir::Join(ir::AxesBetween(axes + 1, kernel.rank()), {axes}), ir::AxesBesides(axes));
  // A quantized kernel has all its groups' outputs on one axis.
  const Value joined =
      groups > 1 && kernel.ProducedBy(Op::kReshape) ? kernel.producer()->operands[0] : kernel;
  const bool is_joined =
      joined.shape() == ir::Join(taps, {kernel.shape()[axes], groups * kernel.shape().back()});
  const Name quantized =
      is_joined ? DequantizedWeights(to, joined, ir::Join({axes + 1, axes}, ir::AxesBesides(axes)))
                : "";
  Names inputs = {to.In(x, ImageOrder(x)),
                  !quantized.empty()
                      ? quantized
                      : to.In(kernel, order,
                              ir::ToSizes(ir::Join(
                                  {groups * kernel.shape().back(), kernel.shape()[axes]}, taps)))};
  if (!bias.empty()) inputs.push_back(bias);
  OnnxAttributes attributes = {
      {"kernel_shape", taps}, {"strides", window.strides}, {"group", groups}};
  if (!window.dilations.empty()) attributes["dilations"] = window.dilations;

  if (op.op == Op::kConv) {
    const Sizes pads = ir::Join(window.low, window.high);
    if (ElementCount(ir::ToShape(pads)) != kNone) {
      attributes["pads"] = ir::ToShape(pads);
    } else {
      inputs[0] = to.graph.Add(
          "Pad", {inputs[0], to.graph.SizeList(ir::Join(ir::Join({0, 0}, window.low),
                                                        ir::Join({0, 0}, window.high)))});
    }
    return {to.graph.Add("Conv", inputs, attributes), ImageOrder(x)};
  }
  Shape low = NumbersOf(op, window.low), high, extra;
  for (int64_t i = 0; i < axes; ++i) {
    const ir::Dim reach =
        (x.size(i + 1) - 1) * window.strides[i] + (taps[i] - 1) * window.dilation(i) + 1;
    const int64_t cropped = ir::NumberFor(op, reach - low[i] - op.result().size(i + 1));
    high.push_back(std::max<int64_t>(cropped, 0));
    extra.push_back(high.back() - cropped);
  }
  attributes.insert({{"pads", ir::Join(low, high)}, {"output_padding", extra}});
  return {to.graph.Add("ConvTranspose", inputs, attributes), ImageOrder(x)};
}

Helds Convolve(Translator& to, const Instruction& op) { return {Convolution(to, op, "")}; }

Helds ConvolveWithBias(Translator& to, const Instruction& add) {
  Helds results;
  EitherWay(Op::kAdd, add.result(), [&](Value sums, Value addend) {
    const Instruction* conv =
        sums.ProducedBy(sums.ProducedBy(Op::kConv) ? Op::kConv : Op::kConvInputGrad);
    const std::optional<Spread> bias = KnownSpread(to, addend);
    if (conv == nullptr || !bias || bias->value.type().size() != sums.shape().back() ||
        (bias->axes != Dims{sums.rank() - 1} && !bias->axes.empty()))
      return false;
    results = {Convolution(
        to, *conv,
        to.In(bias->value, ir::AxesBesides(bias->value.rank()), Sizes{sums.shape().back()}))};
    return true;
  });
  return results;
}

// Whether the padding is what Keras calls "same".
bool KeepsSize(const Instruction& pool) {
  const auto& window = pool.as<ir::Window>();
  for (int64_t i = 0; i < std::ssize(window.size); ++i) {
    const ir::Dim size = pool.operands[0].size(i + 1),
                  total = (CeilDivide(size, window.strides[i]) - 1) * window.strides[i] +
                          window.size[i] - size;
    if (window.size[i] < window.strides[i] || window.low[i] != FloorDivide(total, 2) ||
        window.low[i] + window.high[i] != total)
      return false;
  }
  return true;
}

Helds Pool(Translator& to, const Instruction& op) {
  const auto& window = op.as<ir::Window>();
  const Sizes pads = ir::Join(window.low, window.high);
  OnnxAttributes attributes = {{"kernel_shape", window.size}, {"strides", window.strides}};
  if (ElementCount(ir::ToShape(pads)) == kNone && KeepsSize(op)) {
    attributes["auto_pad"] = "SAME_UPPER";
  } else {
    attributes["pads"] = NumbersOf(op, pads);
  }
  const Dims order = ImageOrder(op.result());
  return {{to.graph.Add(op.op == Op::kMaxPool ? "MaxPool" : "AveragePool",
                        {to.In(op.operands[0], order)}, attributes),
           order}};
}

constexpr Rule kRules[] = {{Op::kDot, Dot},
                           {Op::kConv, Convolve},
                           {Op::kConvInputGrad, Convolve},
                           {Op::kAdd, ConvolveWithBias},
                           {Op::kMaxPool, Pool},
                           {Op::kAvgPool, Pool}};

}  // namespace

std::span<const Rule> ProductRules() { return kRules; }

}  // namespace kerf::onnx
