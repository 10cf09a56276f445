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

// clang-format off
constexpr OperatorRow kRows[] = {
  {"MatMul",        KERF_FORMULA(Cast(Matmul(x[0], x[1]), x[0].dtype()))},
  {"Gemm",          Gemm},
  {"GroupedMatMul", GroupedMatMul},
  {"Einsum",        KERF_FORMULA(Cast(Einsum(x.text("equation"), x.from(0)), x[0].dtype()))},
  {"Det",           KERF_FORMULA(Det(x[0]))},
  {"com.microsoft.FusedMatMul", FusedMatMul},
};
// clang-format on

}  // namespace

std::span<const OperatorRow> ProductRows() { return kRows; }

}  // namespace kerf::onnx
