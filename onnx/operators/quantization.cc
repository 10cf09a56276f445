// Quantization, and the operators on quantized tensors. They are spelled out in int32 and in
// floats, and narrow-products finds the codes again.
#include <algorithm>

#include "onnx/node.h"
#include "tensor/bit_fields.h"
#include "tensor/checks.h"
#include "tensor/trace.h"

namespace kerf::onnx {
namespace {

bool IsOneNumber(const Tensor& x) { return x.sizes().product().Is(1); }

// Symmetric weights come with a vector of zeros.
bool HasOffset(const Tensor& zero) {
  return zero &&
         (!tensor::IsConstant(zero) ||
          std::ranges::any_of(zero.ToArray().ToVector<double>(), [](double x) { return x != 0; }));
}

// Some codes, and what they stand for. There may be no zero point.
struct Codes {
  Tensor values, scale, zero;

  // Three inputs in a row.
  static Codes At(Node& x, size_t first) { return {x[first], x[first + 1], x.optional(first + 2)}; }

  Tensor centred() const {
    return !HasOffset(zero) ? Cast(values, DType::kInt32)
                            : Cast(values, DType::kInt32) - Cast(zero, DType::kInt32);
  }
  Tensor real() const { return Cast(centred(), DType::kFloat32) * Wide(scale); }
  Codes Map(const auto& place) const {
    return {values, scale ? place(scale) : scale, HasOffset(zero) ? place(zero) : Tensor()};
  }
};

Codes ByPlaceOn(const Codes& x, int64_t axis) {
  return x.Map([&](const Tensor& each) {
    return IsOneNumber(each) ? Reshape(each, {}) : OnAxis(each, axis, x.values.rank());
  });
}

Codes InGroups(const Codes& x, const Tensor& groups, int64_t axis) {
  return x.Map([&](const Tensor& each) { return tensor::TakeClamped(each, groups, axis); });
}

Codes InBlocks(const Codes& x, int64_t block, int64_t axis) {
  Require(block > 0 && block <= INT32_MAX, "Its block_size is out of range.");
  const Size blocks = FloorDivide(x.values.size(axis) + (block - 1), block);
  x.Map([&](const Tensor& each) {
    Require(each.rank() == x.values.rank() && each.size(axis) == blocks,
            "Its scales or zero points do not fit its block_size.");
    return each;
  });
  return InGroups(x, FloorDivide(Arange(x.values.size(axis)), block), axis);
}

// A scale or a zero point is one number, one for each place on the axis, or one for each block.
Codes Spread(Node& x) {
  const int64_t axis = x.integer("axis", 1), block = x.integer("block_size", 0);
  return block > 0 ? InBlocks(Codes::At(x, 0), block, x.axis(1)) : ByPlaceOn(Codes::At(x, 0), axis);
}

Tensor Rounded(const Tensor& steps, const Tensor& zero, DType dtype) {
  return Cast(zero ? Wide(Round(steps)) + zero : Round(steps), dtype);
}

// With the scale and the zero point that are the inputs from `first` on.
Tensor Requantized(const Tensor& y, Node& x, size_t first) {
  return Rounded(y / x[first], x.optional(first + 1), x[0].dtype());
}

Tensors Quantize(Node& x) {
  x.Ignore("saturate");
  const auto [y, scale, zero] = Spread(x);
  const DType precision = x.dtype("precision", scale.dtype());
  return Rounded(Cast(y, precision) / Cast(scale, precision), zero,
                 x.dtype("output_dtype", x.optional(2) ? x[2].dtype() : DType::kUInt8));
}

Codes QuantizedByRange(const Tensor& x) {
  const Tensor low = Minimum(Min(x), 0), range = Maximum(Max(x), 0) - low;
  const Tensor scale = Where(Equal(range, 0), 1, range / 255), zero = Round(-low / scale);
  return {Rounded(x / scale, zero, DType::kUInt8), scale, Cast(zero, DType::kUInt8)};
}

Tensors QuantizeDynamically(Node& x) {
  const auto [values, scale, zero] = QuantizedByRange(x[0]);
  return {values, scale, zero};
}

// A vector has a number for each of the left operand's rows, or of the right one's columns.
Codes ByRow(const Codes& x) {
  return x.Map([](const Tensor& each) { return each.rank() == 1 ? ExpandDims(each, 1) : each; });
}

Tensor IntegerProduct(const Codes& left, const Codes& right) {
  return Matmul(ByRow(left).centred(), right.centred());
}

Tensor RealProduct(const Codes& left, const Codes& right) {
  return Cast(IntegerProduct(left, right), DType::kFloat32) * Wide(ByRow(left).scale * right.scale);
}

Tensor WithBias(const Tensor& y, Node& x, size_t input) {
  return x.optional(input) ? y + x[input] : y;
}

Tensors QuantizedProduct(Node& x) {
  const Codes left = Codes::At(x, 0), right = Codes::At(x, 3);
  return Rounded(IntegerProduct(left, right) * Wide(ByRow(left).scale * right.scale / x[6]), x[7],
                 x[7].dtype());
}

Tensors QuantizedGemm(Node& x) {
  Codes left = Codes::At(x, 0), right = Codes::At(x, 3);
  if (x.flag("transA")) left.values = Transpose(left.values);
  if (x.flag("transB")) right.values = Transpose(right.values);
  const Tensor sums = WithBias(IntegerProduct(left, right), x, 6),
               scale = left.scale * right.scale * x.number("alpha", 1);
  return x.optional(7) ? Rounded(sums * (scale / x[7]), x[8], x[8].dtype()) : sums * scale;
}

Tensor IntegerConvolution(Node& x, const Codes& image, const Codes& kernel, const Tensor& bias) {
  return Convolved(x, ByPlaceOn(image, 0).centred(), ByPlaceOn(kernel, 0).centred(), bias);
}

Tensors QuantizedConvolution(Node& x) {
  const Tensor sums = IntegerConvolution(x, Codes::At(x, 0), Codes::At(x, 3), x.optional(8));
  return Rounded(sums * ByPlaceOn({sums, x[1] * x[4] / x[6], {}}, 1).scale, x[7], x[7].dtype());
}

Tensors QuantizedAverage(Node& x) {
  const bool is_last = x.flag("channels_last");
  Shape axes;
  for (int64_t axis = 2; axis < x[0].rank(); ++axis) axes.push_back(is_last ? axis - 1 : axis);
  return Requantized(Mean(Codes::At(x, 0).real(), axes, kKeepDims), x, 3);
}

Tensors QuantizedConcatenation(Node& x) {
  TensorList parts;
  for (size_t first = 2; x.optional(first); first += 3) parts.push_back(Codes::At(x, first).real());
  return Rounded(Concatenate(parts, x.integer("axis")) / x[0], x[1], x[1].dtype());
}

int BitsOf(Node& x) {
  const int64_t bits = x.integer("bits", 4);
  Require(bits == 2 || bits == 4 || bits == 8, "Kerf implements it for 2, 4 and 8 bits.");
  return static_cast<int>(bits);
}

// Each row of its weights is a column, and is packed in blocks.
Tensors ProductWithBits(Node& x) {
  x.Ignore("accuracy_level");  // The least that it allows.
  const int bits = BitsOf(x);
  const int64_t depth = x.integer("K"), columns = x.integer("N");
  Require(depth > 0 && columns > 0 && x[0].size(-1) == depth, "K or N does not fit its inputs.");
  const auto by_column = [&](const Tensor& y) { return Reshape(y, {columns, -1}); };
  Codes weights = {tensor::BitFields(by_column(x[1]), bits, depth, false), by_column(x[2])};
  if (x.optional(3))
    weights.zero = IsFloat(x[3].dtype())
                       ? by_column(x[3])
                       : tensor::BitFields(by_column(x[3]), bits, weights.scale.shape(1), false);
  const int64_t block = x.integer("block_size");

  weights = x.optional(4) ? InGroups(weights, x[4], 1) : InBlocks(weights, block, 1);
  const Tensor centred =
      Cast(weights.values, DType::kFloat32) - (weights.zero    ? weights.zero
                                               : x.optional(3) ? 0
                                                               : 1 << (bits - 1));
  return Cast(WithBias(Matmul(Wide(x[0]), Transpose(centred * Wide(weights.scale))), x, 5),
              x[0].dtype());
}

// clang-format off
constexpr OperatorRow kRows[] = {
  {"QuantizeLinear",        Quantize},
  {"DequantizeLinear",      KERF_FORMULA(Cast(Spread(x).real(), x.dtype("output_dtype", x[1].dtype())))},
  {"DynamicQuantizeLinear", QuantizeDynamically},
  {"MatMulInteger",         KERF_FORMULA(IntegerProduct({x[0], {}, x.optional(2)}, {x[1], {}, x.optional(3)}))},
  {"ConvInteger",           KERF_FORMULA(IntegerConvolution(x, {x[0], {}, x.optional(2)}, {x[1], {}, x.optional(3)}, {}))},
  {"QLinearMatMul",         QuantizedProduct},
  {"QLinearConv",           QuantizedConvolution},
  {"com.microsoft.MatMulNBits",              ProductWithBits},
  {"com.microsoft.MatMulIntegerToFloat",     KERF_FORMULA(WithBias(RealProduct({x[0], x[2], x.optional(4)}, {x[1], x[3], x.optional(5)}), x, 6))},
  {"com.microsoft.DynamicQuantizeMatMul",    KERF_FORMULA(WithBias(DynamicProduct(x[0], x[1], x[2], x.optional(3)), x, 4))},
  {"com.microsoft.QGemm",                    QuantizedGemm},
  {"com.microsoft.QLinearAdd",               KERF_FORMULA(Requantized(Codes::At(x, 0).real() + Codes::At(x, 3).real(), x, 6))},
  {"com.microsoft.QLinearMul",               KERF_FORMULA(Requantized(Codes::At(x, 0).real() * Codes::At(x, 3).real(), x, 6))},
  {"com.microsoft.QLinearSigmoid",           KERF_FORMULA(Requantized(Sigmoid(Codes::At(x, 0).real()), x, 3))},
  {"com.microsoft.QLinearLeakyRelu",         KERF_FORMULA(Requantized(LeakyRelu(Codes::At(x, 0).real(), x.number("alpha", 0.01F)), x, 3))},
  {"com.microsoft.QLinearGlobalAveragePool", QuantizedAverage},
  {"com.microsoft.QLinearConcat",            QuantizedConcatenation},
};
// clang-format on

}  // namespace

Tensor DynamicProduct(const Tensor& x, const Tensor& codes, const Tensor& scale,
                      const Tensor& zero) {
  return RealProduct(QuantizedByRange(x), {codes, scale, zero});
}

std::span<const OperatorRow> QuantizationRows() { return kRows; }

}  // namespace kerf::onnx
