#include "tensor/checks.h"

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

Tensor TakeClamped(const Tensor& x, const Tensor& indices, int64_t axis) {
  return Wrap(ir::Gather(ValueOf(x), ValueOf(indices), ResolveAxis(axis, x.rank())));
}

}  // namespace kerf::tensor
