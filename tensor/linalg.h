// Linear algebra on small dense matrices: the last two axes, with any batch axes before them. It is
// written in other ops, a column at a time, so it differentiates, maps and exports as they do.
#pragma once

#include <cstdint>
#include <utility>

#include "kerf/base/api.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

KERF_API Tensor Eye(std::int64_t size, DType dtype = DType::kFloat32);

// The lower triangular L with L Lᵀ = (a + aᵀ) / 2. It fails the run unless that is positive
// definite.
KERF_API Tensor Cholesky(const Tensor& a);

// The x with a x = b. `b` is vectors if it has one axis, or one fewer than `a`, and otherwise
// matrices. A singular `a` gives infinities or NaN.
KERF_API Tensor Solve(const Tensor& a, const Tensor& b);
// The same, for which it reads only one triangle of `a`.
KERF_API Tensor SolveTriangular(const Tensor& a, const Tensor& b, bool lower = false);
KERF_API Tensor Inv(const Tensor& a);
KERF_API Tensor Det(const Tensor& a);

// Q and R, with LAPACK's signs. Unless it is `complete`, Q has no more columns than `a`.
KERF_API std::pair<Tensor, Tensor> Qr(const Tensor& a, bool complete = false);

}  // namespace kerf
