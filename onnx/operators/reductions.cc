// Reductions, running sums, softmaxes and losses.
#include <cmath>

#include "ir/builder.h"
#include "kerf/tensor/control_flow.h"
#include "kerf/tensor/gradient.h"
#include "onnx/node.h"
#include "tensor/checks.h"
#include "tensor/promotion.h"
#include "tensor/trace.h"

namespace kerf::onnx {
namespace {

using ir::Op;

// Over nothing it gives the op's identity, where Keras's would refuse.
template <Op kOp>
Tensor Fold(const Tensor& x, const Ints& axes) {
  return tensor::Wrap(ir::Reduce(kOp, tensor::ValueOf(x), axes));
}

Tensor Total(const Tensor& x, const Ints& axes) { return Fold<Op::kReduceSum>(x, axes); }
Tensor Average(const Tensor& x, const Ints& axes) { return axes.empty() ? x : Mean(x, axes); }
Tensor TotalSquare(const Tensor& x, const Ints& axes) { return Total(x * x, axes); }
Tensor NormL1(const Tensor& x, const Ints& axes) { return Total(Abs(x), axes); }
Tensor NormL2(const Tensor& x, const Ints& axes) { return Sqrt(TotalSquare(x, axes)); }
Tensor LogTotal(const Tensor& x, const Ints& axes) { return Log(Total(x, axes)); }
Tensor LogTotalExp(const Tensor& x, const Ints& axes) {
  return axes.empty() || x.sizes().product().Is(0) ? LogTotal(Exp(x), axes) : LogSumExp(x, axes);
}

template <Tensor (*kReduce)(const Tensor&, const Ints&)>
Tensors Reduction(Node& x) {
  const Ints given = x.ints(1, "axes");
  const bool is_none = x.flag("noop_with_empty_axes") && given.empty();
  const ir::Dims axes = is_none ? ir::Dims() : ir::Sorted(tensor::ResolveAxes(given, x[0].rank()));
  const Tensor y = Cast(kReduce(Wide(x[0]), axes), x[0].dtype());
  Sizes kept = x[0].sizes();
  for (const int64_t axis : axes) kept[axis] = 1;
  return x.flag("keepdims", true) ? Reshape(y, kept) : y;
}

template <Tensor (*kFind)(const Tensor&, std::optional<int64_t>, bool)>
Tensors Position(Node& x) {
  const int64_t axis = x.axis(0);
  const bool keeps = x.flag("keepdims", true);
  const Tensor place = x.flag("select_last_index")
                           ? x[0].size(axis) - 1 - kFind(Flip(x[0], axis), axis, keeps)
                           : kFind(x[0], axis, keeps);
  return Cast(place, DType::kInt64);
}

template <Op kOp>
Tensors Running(Node& x) {
  const int64_t axis = tensor::ResolveAxis(x.size(1).number(), x[0].rank());
  const bool is_backwards = x.flag("reverse");
  Tensor y = x[0];
  if (x.flag("exclusive")) {
    PadWidths widths(y.rank());
    (is_backwards ? widths[axis].second : widths[axis].first) = 1;
    y = Along(Pad(y, widths, kOp == Op::kCumsum ? 0 : 1), axis,
              is_backwards ? Range{1} : Range{0, -1});
  }
  return tensor::Wrap(ir::Cumulative(kOp, tensor::ValueOf(y), axis, is_backwards));
}

Tensors LogCumSumExp(Node& x) {
  const int64_t axis = x.axis(0);
  const Tensor terms = MoveAxis(Wide(x[0]), axis, 0);
  const Sizes sizes = terms.sizes();
  const auto add = [](const Tensors& sum, const Tensors& term) {
    const Tensor &a = sum.leaf(), &b = term.leaf();
    const Tensor next = Maximum(a, b) + Log1p(Exp(Where(Equal(a, b), 0, -Abs(a - b))));
    return Scanned{next, next};
  };
  const Tensor none = Full({sizes.begin() + 1, sizes.end()}, -INFINITY, terms.dtype());
  return Cast(MoveAxis(Scan(add, none, terms).output.leaf(), 0, axis), x[0].dtype());
}

Tensor LogShares(const Tensor& x, const Ints& axes) {
  if (x.sizes().product().Is(0)) return x;
  const auto [largest, rest] = LogSumExpInParts(Wide(x), axes);
  return Cast(Wide(x) - largest - rest, x.dtype());
}

// Before opset 13 they took all the axes from theirs on.
template <Tensor (*kOp)(const Tensor&, const Ints&)>
Tensors OverAxis(Node& x) {
  return kOp(x[0], x.opset() < 13 ? ir::AxesBetween(x.axis(1), x[0].rank()) : Ints(x.axis(-1)));
}

Tensor Hardmax(const Tensor& x, const Ints& axes) {
  const Sizes all = x.sizes();
  Sizes merged(all.begin(), all.begin() + axes[0]);
  merged.push_back(Sizes(all.begin() + axes[0], all.begin() + axes.back() + 1).product());
  merged.insert(merged.end(), all.begin() + axes.back() + 1, all.end());
  const Tensor places = OnAxis(Arange(merged[axes[0]]), axes[0], std::ssize(merged));
  return Reshape(Cast(Equal(places, ArgMax(Reshape(x, merged), axes[0], kKeepDims)), x.dtype()),
                 all);
}

// The classes are along axis 1.
Tensor Likelihood(Node& x, const Tensor& logs) {
  const Tensor counts = x.has("ignore_index") ? NotEqual(x[1], x.integer("ignore_index"))
                                              : OnesLike(x[1], DType::kBool);
  const Tensor labels = Where(counts, x[1], 0);
  const Tensor weights =
      Where(counts, x.optional(2) ? Wide(Take(x[2], labels, 0)) : Ones({}, logs.dtype()), 0);
  const Tensor losses =
      Where(counts, -Squeeze(TakeAlongAxis(logs, ExpandDims(labels, 1), 1), 1) * weights, 0);
  const std::string reduction = x.choice("reduction", {"mean", "sum", "none"});
  return Cast(reduction == "none" ? losses : Sum(losses) / (reduction == "mean" ? Sum(weights) : 1),
              x[0].dtype());
}

Tensors CrossEntropy(Node& x) {
  const Tensor logs = LogShares(Wide(x[0]), 1);
  return {Likelihood(x, logs), Cast(logs, x[0].dtype())};
}

// clang-format off
constexpr OperatorRow kRows[] = {
  {"ReduceSum",       Reduction<Total>},
  {"ReduceProd",      Reduction<Fold<Op::kReduceProd>>},
  {"ReduceMax",       Reduction<Fold<Op::kReduceMax>>},
  {"ReduceMin",       Reduction<Fold<Op::kReduceMin>>},
  {"ReduceMean",      Reduction<Average>},
  {"ReduceSumSquare", Reduction<TotalSquare>},
  {"ReduceL1",        Reduction<NormL1>},
  {"ReduceL2",        Reduction<NormL2>},
  {"ReduceLogSum",    Reduction<LogTotal>},
  {"ReduceLogSumExp", Reduction<LogTotalExp>},
  {"ArgMax",          Position<ArgMax>},
  {"ArgMin",          Position<ArgMin>},
  {"CumSum",          Running<Op::kCumsum>},
  {"CumProd",         Running<Op::kCumprod>},
  {"LogCumSumExp",    LogCumSumExp},
  {"Softmax",         OverAxis<Softmax>},
  {"LogSoftmax",      OverAxis<LogShares>},
  {"Hardmax",         OverAxis<Hardmax>},
  {"NegativeLogLikelihoodLoss", KERF_FORMULA(Likelihood(x, Wide(x[0])))},
  {"SoftmaxCrossEntropyLoss",   CrossEntropy},
};
// clang-format on

}  // namespace

// The 1 of a largest term is left out of the sum. Its slope stays in.
std::pair<Tensor, Tensor> LogSumExpInParts(const Tensor& x, const Ints& axes) {
  const Tensor peak = Max(x, axes, kKeepDims),
               largest = StopGradient(Where(Abs(peak) < INFINITY, peak, 0));
  const Tensor shifted = x - largest, is_largest = Equal(shifted, 0);
  const Tensor ties = Sum(Cast(is_largest, x.dtype()), axes, kKeepDims) - 1;
  return {largest, Log1p(Sum(Where(is_largest, shifted, Exp(shifted)), axes, kKeepDims) + ties)};
}

std::span<const OperatorRow> ReductionRows() { return kRows; }

}  // namespace kerf::onnx
