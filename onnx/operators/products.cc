// Products of matrices.
#include "kerf/tensor/linalg.h"
#include "onnx/node.h"

namespace kerf::onnx {
namespace {

Tensor Turned(const Tensor& matrices, bool is_transposed) {
  return is_transposed ? SwapAxes(matrices, -1, -2) : matrices;
}
Tensor Scaled(const Tensor& y, double factor) { return factor == 1 ? y : y * factor; }

Tensor ScaledProduct(Node& x) {
  return Scaled(Matmul(Wide(Turned(x[0], x.flag("transA"))), Wide(Turned(x[1], x.flag("transB")))),
                x.number("alpha", 1));
}

Tensors Gemm(Node& x) {
  const Tensor product = ScaledProduct(x);
  const double beta = x.number("beta", 1);
  return Cast(x.optional(2) && beta != 0 ? product + Scaled(Wide(x[2]), beta) : product,
              x[0].dtype());
}

Tensors FusedMatMul(Node& x) {
  Require(!x.flag("transBatchA") && !x.flag("transBatchB"),
          "Kerf does not implement transBatchA or transBatchB.");
  return Cast(ScaledProduct(x), x[0].dtype());
}

Tensors GroupedMatMul(Node& x) {
  const Tensor chosen = Take(Wide(Turned(x[1], x.flag("transB"))), x[2], 0);
  const Tensor products = Einsum("mk,mskn->msn", {Wide(x[0]), chosen});
  return Cast(x.optional(3) ? products + Take(x[3], x[2], 0) : products, x[0].dtype());
}

// A vector has a number for each of the left operand's rows, or of the right one's columns.
Tensor ForRows(const Tensor& factor) {
  return factor && factor.rank() == 1 ? ExpandDims(factor, 1) : factor;
}

Tensor IntegerProduct(const Tensor& left, const Tensor& left_zero, const Tensor& right,
                      const Tensor& right_zero) {
  const auto centred = [](const Tensor& y, const Tensor& zero) {
    return Cast(y, DType::kInt32) - (zero ? zero : 0);
  };
  return Matmul(centred(left, ForRows(left_zero)), centred(right, right_zero));
}

Tensors QuantizedProduct(Node& x) {
  const Tensor scale = Wide(ForRows(x[1]) * x[4] / x[6]);
  return Cast(Round(IntegerProduct(x[0], x[2], x[3], x[5]) * scale) + x[7], x[7].dtype());
}

// clang-format off
constexpr OperatorRow kRows[] = {
  {"MatMul",        KERF_FORMULA(Cast(Matmul(x[0], x[1]), x[0].dtype()))},
  {"Gemm",          Gemm},
  {"GroupedMatMul", GroupedMatMul},
  {"Einsum",        KERF_FORMULA(Cast(Einsum(x.text("equation"), x.from(0)), x[0].dtype()))},
  {"Det",           KERF_FORMULA(Det(x[0]))},
  {"MatMulInteger", KERF_FORMULA(IntegerProduct(x[0], x.optional(2), x[1], x.optional(3)))},
  {"QLinearMatMul", QuantizedProduct},
  {"com.microsoft.FusedMatMul", FusedMatMul},
};
// clang-format on

}  // namespace

std::span<const OperatorRow> ProductRows() { return kRows; }

}  // namespace kerf::onnx
