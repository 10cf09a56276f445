#include "tensor/checks.h"

#include <fmt/format.h>

#include <utility>

#include "ir/builder.h"
#include "kerf/tensor/ops.h"
#include "tensor/lazy.h"
#include "tensor/promotion.h"
#include "tensor/trace.h"

namespace kerf::tensor {

Tensor Checked(const Tensor& x, const Tensor& holds, std::string message) {
  return InTrace([&] { return Wrap(ir::Check(ValueOf(x), ValueOf(holds), std::move(message))); })
      .leaf();
}

Tensor IsWithin(const Tensor& x, int64_t low, int64_t end) {
  const bool fits_int64 = !IsFloat(x.dtype()) && x.dtype() != DType::kUInt64;
  const Tensor wide = Cast(x, fits_int64 ? DType::kInt64 : DType::kFloat64);
  return LogicalAnd(wide > low - 1, wide < end);
}

Tensor AsIndices(const Tensor& x) {
  const bool is_wide = IsInteger(x.dtype()) && InfoOf(x.dtype()).digits > 31;
  return Cast(x, is_wide ? DType::kInt64 : DType::kInt32);
}

Tensor WrappedIndices(const Tensor& indices, int64_t size) {
  if (IsFloat(indices.dtype())) throw Error("Indices must be integers. Cast them to int32.");
  const Tensor inside = Checked(
      indices, IsWithin(indices, -size, size),
      fmt::format("The index {{}} is outside an axis of size {}. Keep indices from {} to {}.", size,
                  -size, size - 1));
  const Tensor wide = AsIndices(inside);
  return Where(wide < 0, wide + size, wide);
}

Tensor TakeClamped(const Tensor& x, const Tensor& indices, int64_t axis) {
  return Wrap(ir::Gather(ValueOf(x), ValueOf(indices), ResolveAxis(axis, x.rank())));
}

}  // namespace kerf::tensor
