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

Tensor WrappedIndices(const Tensor& indices, const Size& size) {
  if (IsFloat(indices.dtype())) throw Error("Indices must be integers. Cast them to int32.");
  const int64_t number = size.is_free() ? kNone : size.number();
  const auto is_within = [&](const Tensor& x) {
    return LogicalAnd(x >= Tensor(0 - size), x < Tensor(size));
  };
  const Tensor inside =
      size.is_free()
          ? Checked(indices, is_within(Cast(indices, DType::kFloat64)),
                    "The index {} is outside its axis. Keep indices below the size of that.")
          : Checked(indices, IsWithin(indices, -number, number),
                    fmt::format(
                        "The index {{}} is outside an axis of size {}. Keep indices from {} to {}.",
                        number, -number, number - 1));
  const Tensor signed_indices = AsIndices(inside);
  return Where(signed_indices < 0, signed_indices + Tensor(size), signed_indices);
}

Tensor TakeClamped(const Tensor& x, const Tensor& indices, int64_t axis) {
  return Wrap(ir::Gather(ValueOf(x), ValueOf(indices), ResolveAxis(axis, x.rank())));
}

}  // namespace kerf::tensor
