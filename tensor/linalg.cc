// Each factorization is a Scan over k. A step works on the whole matrix, and masks keep it to the
// rows that are left.
#include "kerf/tensor/linalg.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/builder.h"
#include "kerf/tensor/control_flow.h"
#include "kerf/tensor/ops.h"
#include "tensor/checks.h"
#include "tensor/promotion.h"
#include "tensor/recorded.h"
#include "tensor/trace.h"

namespace kerf {
namespace {

using tensor::Recorded;
using tensor::TakeClamped;

Tensor Column(const Tensor& matrix, const Tensor& k) { return TakeClamped(matrix, k, -1); }
Tensor Row(const Tensor& matrix, const Tensor& k) { return TakeClamped(matrix, k, -2); }
// It keeps its axis, so as to broadcast against the vector.
Tensor Element(const Tensor& vector, const Tensor& k) { return ExpandDims(Column(vector, k), -1); }
Tensor Outer(const Tensor& u, const Tensor& v) { return ExpandDims(u, -1) * ExpandDims(v, -2); }

// In the type to compute in.
Tensor Matrices(const Tensor& a, DType dtype, std::string_view op, bool square = true) {
  if (a.rank() < 2 || a.shape(-1) < 1 || a.shape(-2) < 1 ||
      (square && a.shape(-1) != a.shape(-2))) {
    throw Error(
        fmt::format("{} needs {}matrices of a known size in its last two axes, but got shape {}.",
                    op, square ? "square " : "", ShapeToString(a.shape())));
  }
  return Cast(a, ComputedAs(dtype));
}

// With the batch axes of both.
Tensor BroadcastBatch(const Tensor& x, const Tensor& other) {
  Sizes sizes = other.sizes();
  std::fill(sizes.end() - 2, sizes.end(), 1);
  return x * Ones(sizes, x.dtype());
}

Tensor Substitute(const Tensor& a, const Tensor& b, bool lower) {
  const Tensor rows = Arange(a.shape(-1));
  const auto step = [&](const Tensors& rest, const Tensors& given) {
    const Tensor &k = given[0], &column = given[1];
    const Tensor x = Row(rest.leaf(), k) / Element(column, k);
    return Scanned{rest.leaf() - Outer(Where(lower ? rows > k : rows < k, column, 0), x), x};
  };
  const Scanned solved = Scan(step, BroadcastBatch(b, a), {rows, MoveAxis(a, -1, 0)}, !lower);
  return MoveAxis(solved.output.leaf(), 0, -2);
}

struct Pivoted {
  Tensor matrix, sign;
};

// Swaps row k with the one, from k on, that has the largest size.
Pivoted SwapInLargest(const Tensor& matrix, const Tensor& sizes, const Tensor& k) {
  const Tensor rows = Arange(matrix.shape(-2));
  const Tensor best = ArgMax(Where(rows >= k, sizes, -1), -1, kKeepDims);
  const Tensor order = Where(Equal(rows, k), best, Where(Equal(rows, best), k, rows));
  const int64_t batch = matrix.rank() - 2;
  return {tensor::Wrap(ir::Gather(tensor::ValueOf(matrix), {tensor::ValueOf(order)},
                                  {.axis = batch, .batch = batch})),
          Where(Equal(best, k), 1, -1)};
}

// A step of Gaussian elimination. It gives the matrix with column k cleared below the diagonal, and
// the pivot, negated if rows were swapped.
Scanned Eliminate(const Tensors& matrix, const Tensors& step) {
  const Tensor& k = step.leaf();
  const auto [swapped, sign] = SwapInLargest(matrix.leaf(), Abs(Column(matrix.leaf(), k)), k);
  const Tensor column = Column(swapped, k), pivot = Element(column, k);
  const Tensor factors = Where(Arange(swapped.shape(-2)) > k, DivideNoNan(column, pivot), 0);
  return {swapped - Outer(factors, Row(swapped, k)), sign * pivot};
}

// The same after a swap of columns, so that a singular matrix has its zero pivots last, where they
// cut off no gradient.
Scanned EliminateByLargest(const Tensors& matrix, const Tensors& step) {
  const Tensor& k = step.leaf();
  const Tensor columns = SwapAxes(matrix.leaf(), -1, -2);
  const Tensor sizes = Max(Where(Arange(columns.shape(-1)) >= k, Abs(columns), 0), -1);
  const auto [swapped, sign] = SwapInLargest(columns, sizes, k);
  const auto [cleared, pivot] = Eliminate(SwapAxes(swapped, -1, -2), k);
  return {cleared, sign * pivot.leaf()};
}

Tensor SolveMatrices(const Tensor& a, const Tensor& b) {
  const Tensor both = Concatenate({BroadcastBatch(a, b), BroadcastBatch(b, a)}, -1);
  const std::vector<Tensor> reduced =
      SplitAt(Scan(Eliminate, both, Arange(a.shape(-1))).carry.leaf(), a.shape(-1), -1);
  return Substitute(reduced[0], reduced[1], /*lower=*/false);
}

template <typename Solver>
Tensor SolveBy(std::string_view op, const Tensor& a, const Tensor& b, const Solver& solver) {
  const DType dtype = tensor::FloatResultType({a, b});
  const Tensor matrices = Matrices(a, dtype, op);
  const bool are_vectors = b.rank() == 1 || b.rank() == a.rank() - 1;
  if (b.rank() == 0 || b.shape(are_vectors ? -1 : -2) != a.shape(-1)) {
    throw Error(fmt::format("{} cannot take a right-hand side of shape {} for the shape {}.", op,
                            ShapeToString(b.shape()), ShapeToString(a.shape())));
  }
  const Tensor x = solver(matrices, Cast(are_vectors ? ExpandDims(b, -1) : b, matrices.dtype()));
  return Cast(are_vectors ? Squeeze(x, -1) : x, dtype);
}

// Householder's reflection that clears column k below the diagonal.
Tensor Reflect(const Tensor& matrix, const Tensor& k) {
  const Tensor rows = Arange(matrix.shape(-2));
  const Tensor column = Where(rows >= k, Column(matrix, k), 0);
  // Scaled, so that its squares neither overflow nor vanish.
  const Tensor x = DivideNoNan(column, StopGradient(Max(Abs(column), -1, kKeepDims)));
  const Tensor squares = Sum(Square(x), -1, kKeepDims), is_zero = Equal(squares, 0);
  const Tensor norm = Sqrt(Where(is_zero, 1, squares));
  const Tensor v = x + Where(Equal(rows, k), Where(Element(x, k) < 0, -norm, norm), 0);
  const Tensor overlaps = Sum(ExpandDims(v, -1) * matrix, -2);
  const Tensor reflected = matrix - Outer(2 * v / Sum(Square(v), -1, kKeepDims), overlaps);
  // LAPACK leaves a column alone that is clear already. Undoing the sign instead keeps the
  // gradient.
  const Tensor was_clear = All(LogicalOr(rows <= k, Equal(column, 0)), -1, kKeepDims);
  return Where(ExpandDims(LogicalAnd(was_clear, Equal(rows, k)), -1), -reflected, reflected);
}

}  // namespace

Tensor Eye(int64_t size, DType dtype) { return OneHot(Arange(size), size, dtype); }

Tensor Cholesky(const Tensor& a) {
  return Recorded({"Cholesky", {a}}, [&] {
    const DType dtype = tensor::FloatResultType({a});
    const Tensor matrices = Matrices(a, dtype, "Cholesky"), rows = Arange(a.shape(-1));
    const auto step = [&](const Tensors& rest, const Tensors& x) {
      const Tensor column = Column(rest.leaf(), x.leaf()), pivot = Element(column, x.leaf());
      const Tensor positive = tensor::Checked(pivot, pivot > 0,
                                              "Cholesky needs a positive definite matrix, but met "
                                              "the pivot {}. Add a little to its diagonal.");
      const Tensor l = Where(rows >= x.leaf(), column / Sqrt(positive), 0);
      return Scanned{rest.leaf() - Outer(l, l), l};
    };
    const Tensor symmetric = (matrices + SwapAxes(matrices, -1, -2)) / 2;
    return Cast(MoveAxis(Scan(step, symmetric, rows).output.leaf(), 0, -1), dtype);
  });
}

Tensor Solve(const Tensor& a, const Tensor& b) {
  return Recorded({"Solve", {a, b}}, [&] { return SolveBy("Solve", a, b, SolveMatrices); });
}

Tensor SolveTriangular(const Tensor& a, const Tensor& b, bool lower) {
  const auto solver = [&](const Tensor& left, const Tensor& right) {
    return Substitute(left, right, lower);
  };
  return Recorded({"SolveTriangular", {a, b}, {{"lower", lower}}},
                  [&] { return SolveBy("SolveTriangular", a, b, solver); });
}

Tensor Inv(const Tensor& a) {
  return Recorded({"Inv", {a}}, [&] {
    const DType dtype = tensor::FloatResultType({a});
    const Tensor matrices = Matrices(a, dtype, "Inv");
    return Cast(SolveMatrices(matrices, Eye(a.shape(-1), matrices.dtype())), dtype);
  });
}

Tensor Det(const Tensor& a) {
  return Recorded({"Det", {a}}, [&] {
    const DType dtype = tensor::FloatResultType({a});
    const Tensor matrices = Matrices(a, dtype, "Det");
    return Cast(
        Prod(Scan(EliminateByLargest, matrices, Arange(a.shape(-1))).output.leaf(), {0, -1}),
        dtype);
  });
}

std::pair<Tensor, Tensor> Qr(const Tensor& a, bool complete) {
  const auto formula = [&] {
    const DType dtype = tensor::FloatResultType({a});
    const Tensor matrices = Matrices(a, dtype, "Qr", /*square=*/false);
    const int64_t rows = a.shape(-2), columns = a.shape(-1), steps = std::min(rows, columns);
    // What takes `a` to R takes the identity to Qᵀ.
    const Tensor both = Concatenate({matrices, BroadcastBatch(Eye(rows, matrices.dtype()), a)}, -1);
    const auto step = [](const Tensors& carry, const Tensors& k) {
      return Scanned{Reflect(carry.leaf(), k.leaf())};
    };
    const int64_t kept = complete ? rows : steps;
    const Tensor reduced =
        Scan(step, both, Arange(steps)).carry.leaf()[{kEllipsis, Range{0, kept}, kAll}];
    const std::vector<Tensor> parts = SplitAt(Cast(reduced, dtype), columns, -1);
    return Tensors{SwapAxes(parts[1], -1, -2),
                   Where(ExpandDims(Arange(kept), -1) <= Arange(columns), parts[0], 0)};
  };
  const Tensors factors =
      tensor::RecordedAll({"Qr", {a}, {{"mode", complete ? "complete" : "reduced"}}}, formula);
  return {factors[0], factors[1]};
}

}  // namespace kerf
