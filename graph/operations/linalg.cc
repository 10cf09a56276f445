// Factorizations and solvers.
#include "kerf/tensor/linalg.h"

#include "graph/operations/row.h"

namespace kerf::graph {
namespace {

Tensors CallCholesky(Given& x) {
  const Tensor lower = Cholesky(x[0]);
  return x.flag("upper") ? SwapAxes(lower, -1, -2) : lower;
}

Tensors CallQr(Given& x) {
  const std::string mode = x.text("mode", "reduced");
  x.options().Require(mode == "reduced" || mode == "complete", "mode must be reduced or complete");
  const auto [q, r] = Qr(x[0], mode == "complete");
  return {q, r};
}

// clang-format off
constexpr OperationRow kRows[] = {
  {"linalg", "Cholesky",        1, CallCholesky},
  {"linalg", "Det",             1, Unary<Det>},
  {"linalg", "Inv",             1, Unary<Inv>},
  {"linalg", "Qr",              1, CallQr},
  {"linalg", "Solve",           2, Binary<Solve>},
  {"linalg", "SolveTriangular", 2, KERF_CALL(SolveTriangular(x[0], x[1], x.flag("lower")))},
};
// clang-format on

}  // namespace

std::span<const OperationRow> LinalgRows() { return kRows; }

}  // namespace kerf::graph
