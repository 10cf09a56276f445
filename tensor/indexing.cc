#include "kerf/tensor/indexing.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "ir/builder.h"
#include "kerf/base/error.h"
#include "kerf/tensor/ops.h"
#include "tensor/checks.h"
#include "tensor/lazy.h"
#include "tensor/promotion.h"
#include "tensor/trace.h"

namespace kerf {
namespace {

using tensor::InTrace;
using tensor::ValueOf;
using tensor::Values;
using tensor::Wrap;

// Of one shape and type, and each within its axis.
Values Positions(const Tensor& x, const std::vector<Tensor>& indices, int64_t axis) {
  if (indices.empty() || axis + std::ssize(indices) > x.rank()) {
    throw Error(fmt::format("The shape {} cannot take {} indices from axis {} on.",
                            ShapeToString(x.shape()), indices.size(), axis));
  }
  std::vector<Tensor> wrapped;
  Tensor widest = 0;
  for (const Tensor& index : indices)
    widest += wrapped.emplace_back(tensor::WrappedIndices(index, x.size(axis++)));
  Values positions;
  for (const Tensor& index : wrapped)
    positions.push_back(ValueOf(BroadcastTo(index, widest.sizes()), widest.dtype()));
  return positions;
}

// The axes along which a part of that shape can move, and its start on each.
struct Offset {
  Offset(const Tensor& x, const std::vector<Tensor>& given, const Sizes& part) {
    if (std::ssize(given) != x.rank() || std::ssize(part) != x.rank()) {
      throw Error(
          fmt::format("A slice of the shape {} needs {} starts and sizes, but has {} and {}.",
                      ShapeToString(x.shape()), x.rank(), given.size(), part.size()));
    }
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (part[axis].dim() == x.size(axis).dim()) continue;
      const Tensor start = Reshape(given[axis], {});
      if (IsFloat(start.dtype())) throw Error("A slice starts at integers. Cast them to int32.");
      const Tensor wide = Cast(start, DType::kInt64);
      axes.push_back(axis);
      starts.push_back(ValueOf(Where(wide < 0, wide + Tensor(x.size(axis)), wide)));
    }
  }

  ir::Dims axes;
  Values starts;
};

}  // namespace

Tensor Gather(const Tensor& x, const std::vector<Tensor>& indices, int64_t axis) {
  const auto formula = [&] {
    const int64_t first = tensor::ResolveAxis(axis, x.rank());
    return Wrap(ir::Gather(ValueOf(x), Positions(x, indices, first), {.axis = first}));
  };
  return InTrace(formula).leaf();
}

Tensor Scatter(const Tensor& x, const std::vector<Tensor>& indices, const Tensor& updates,
               ScatterMode mode) {
  using enum ir::Op;
  const auto formula = [&] {
    const std::array ops =
        x.dtype() == DType::kBool
            ? std::array{kScatterSet, kScatterMax, kScatterMin, kScatterMax, kScatterMin}
            : std::array{kScatterSet, kScatterAdd, kScatterMul, kScatterMax, kScatterMin};
    const Values positions = Positions(x, indices, 0);
    const ir::Sizes picked = ir::Gather(ValueOf(x), positions, {}).sizes();
    return Wrap(ir::Scatter(ops[static_cast<size_t>(mode)], ValueOf(x),
                            ir::BroadcastTo(ValueOf(updates, x.dtype()), picked), positions, {}));
  };
  return InTrace(formula).leaf();
}

Tensor DynamicSlice(const Tensor& x, const std::vector<Tensor>& starts, const Sizes& shape) {
  const auto formula = [&] {
    const Offset at(x, starts, shape);
    return at.axes.empty()
               ? x
               : Wrap(ir::DynamicSlice(ValueOf(x), at.starts, at.axes, tensor::DimsOf(shape)));
  };
  return InTrace(formula).leaf();
}

Tensor UpdateSlice(const Tensor& x, const std::vector<Tensor>& starts, const Tensor& part) {
  const auto formula = [&] {
    const Offset at(x, starts, part.sizes());
    const ir::Value typed = ValueOf(part, x.dtype());
    return Wrap(at.axes.empty() ? typed : ir::UpdateSlice(ValueOf(x), typed, at.starts, at.axes));
  };
  return InTrace(formula).leaf();
}

Tensor ArangeTo(const Tensor& stop, int64_t bound) {
  if (stop.rank() != 0 || !IsInteger(stop.dtype()))
    throw Error("A range stops at an integer scalar. Cast it to int32.");
  tensor::Trace* const trace = tensor::Trace::Current();
  // An eager op's results have their shapes before it runs.
  if (trace == nullptr || trace->is_eager()) {
    const std::optional<Array> known =
        trace ? tensor::EvaluateEarly(ValueOf(stop)) : stop.ToArray();
    if (known) return Arange(std::max<int64_t>(known->ToVector<int64_t>()[0], 0));
  }
  const ir::Dim symbol = trace->NewSymbol(std::clamp<int64_t>(bound, 1, INT32_MAX));
  return Wrap(ir::Range(ValueOf(stop, DType::kInt64), symbol));
}

// Each goes to the place that a running count gives it, and the zeros to one past them all.
std::vector<Tensor> Nonzero(const Tensor& x) {
  if (x.rank() == 0) throw Error("Nonzero needs a tensor with an axis.");
  const auto formula = [&]() -> Tensors {
    const Tensor is_found = Cast(Reshape(x, {-1}), DType::kBool);
    const Size size = is_found.size(0);
    const Tensor places = Where(is_found, Cumsum(is_found, 0) - 1, Tensor(size));
    const Tensor packed =
        Wrap(ir::Scatter(ir::Op::kScatterSet, ValueOf(Zeros({size + 1}, DType::kInt32)),
                         ValueOf(Arange(size)), {ValueOf(places)}, {}));
    const int64_t bound = size.dim().is_unknown() ? 1 : size.dim().most();
    Tensor flat = tensor::TakeClamped(packed, ArangeTo(Sum(is_found), bound), 0);
    std::vector<Tensor> positions(x.rank());
    for (int axis = x.rank() - 1; axis > 0; --axis) {
      const ir::Value extent = ValueOf(Tensor(x.size(axis)), DType::kInt32);
      positions[axis] = Wrap(ir::Apply(ir::Op::kRem, {ValueOf(flat), extent}));
      flat = Wrap(ValueOf(flat) / extent);
    }
    positions[0] = flat;
    return positions;
  };
  return InTrace(formula).Flatten();
}

}  // namespace kerf
