#include "graph/checks.h"

#include <utility>

#include "graph/program.h"
#include "graph/trace.h"
#include "ir/builder.h"
#include "kerf/graph/ops.h"

namespace kerf::graph {

Tensor Checked(const Tensor& x, const Tensor& holds, std::string message) {
  if (!Tracing()) return RunAtOnce([&] { return Checked(x, holds, message); }).leaf();
  return Wrap(ir::Check(ValueOf(x), ValueOf(holds), std::move(message)));
}

Tensor IsWithin(const Tensor& x, int64_t low, int64_t end) {
  const Tensor wide = Cast(x, IsFloat(x.dtype()) ? DType::kFloat64 : DType::kInt64);
  return LogicalAnd(wide > low - 1, wide < end);
}

Tensor TakeClamped(const Tensor& x, const Tensor& indices, int64_t axis) {
  return Wrap(ir::Gather(ValueOf(x), ValueOf(indices), ResolveAxis(axis, x.rank())));
}

}  // namespace kerf::graph
