// Choosing among a detector's boxes.
#include <cmath>

#include "kerf/tensor/control_flow.h"
#include "kerf/tensor/indexing.h"
#include "onnx/node.h"

namespace kerf::onnx {
namespace {

// Corners are along the last axis, in `low` and `high`.
struct Boxes {
  Tensor low, high;

  Tensor area() const { return Prod(Maximum(high - low, 0), -1); }
};

Tensor Overlap(const Boxes& a, const Boxes& b) {
  const Tensor shared = Boxes{Maximum(a.low, b.low), Minimum(a.high, b.high)}.area();
  return DivideNoNan(shared, a.area() + b.area() - shared);
}

// In each round, every class of every sample takes its best box, and drops those that overlap it.
Tensors Suppress(Node& x) {
  Require(x[0].rank() == 3 && x[1].rank() == 3, "Its boxes and its scores need three axes.");
  const Tensor first = ExpandDims(Along(x[0], -1, Range{0, 2}), 1),
               second = ExpandDims(Along(x[0], -1, Range{2}), 1);
  const Boxes all = x.flag("center_point_box")
                        ? Boxes{first - second / 2, first + second / 2}
                        : Boxes{Minimum(first, second), Maximum(first, second)};
  const auto option = [&](size_t input, double fallback) {
    return x.optional(input) ? Reshape(x[input], {}) : fallback;
  };
  const Tensor places = Arange(x[1].size(2));
  // The round, the boxes that are left, and the box that each round has taken or else -1.
  const TensorList initial = {Zeros({}, DType::kInt64), x[1] > option(4, -INFINITY),
                              Full(x[1].sizes(), -1, DType::kInt32)};
  const auto goes_on = [&](const TensorList& state) {
    return LogicalAnd(state[0] < option(2, 0), Any(state[1]));
  };
  const auto round = [&](const TensorList& state) {
    const Tensor best = ArgMax(Where(state[1], x[1], -INFINITY), -1, kKeepDims);
    const auto of_best = [&](const Tensor& corners) {
      return TakeAlongAxis(corners, ExpandDims(best, -1), 2);
    };
    const Tensor is_apart = Overlap(all, {of_best(all.low), of_best(all.high)}) <= option(3, 0);
    const Tensor takes = LogicalAnd(Equal(places, state[0]), Any(state[1], -1, kKeepDims));
    return TensorList{state[0] + 1,
                      LogicalAnd(state[1], LogicalAnd(is_apart, NotEqual(places, best))),
                      Where(takes, best, state[2])};
  };
  const Tensor taken = While(goes_on, round, initial)[2];
  const TensorList at = Nonzero(taken >= 0);
  return Cast(Stack({at[0], at[1], Gather(taken, at)}, 1), DType::kInt64);
}

constexpr OperatorRow kRows[] = {{"NonMaxSuppression", Suppress}};

}  // namespace

std::span<const OperatorRow> DetectionRows() { return kRows; }

}  // namespace kerf::onnx
