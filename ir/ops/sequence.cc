// Ops in which an element depends on others along one axis: sorting, and running sums and products.
#include <algorithm>
#include <numeric>

#include "ir/ops/definition.h"
#include "ir/reduction.h"

namespace kerf::ir {
namespace {

Types InferArgsort(const Instruction& sort, const Types& declared) {
  Sizes sizes = sort.operands[0].sizes();
  const Sizes stated = OnlyDeclared(declared).sizes();
  Require(!sizes.empty() && stated.size() == sizes.size(), "needs an axis to sort along");
  Require(MayBeAtMost(stated.back(), sizes.back()), "cannot give more positions than there are");
  Require(MayBeAtMost(sizes.back(), INT32_MAX), "the positions do not fit int32");
  sizes.back() = stated.back();
  return {Type::Of(DType::kInt32, sizes)};
}

Arrays EvaluateArgsort(const Instruction& sort, const Arrays& operands) {
  const int64_t length = operands[0].shape().back(), count = sort.result().shape().back();
  const bool descends = sort.as<Ordering>().descending;
  return {InWideArithmetic(operands[0].dtype(), sort.result().type(), [&]<typename T>(T) {
    const std::vector<T> x = Widened<T>(operands[0]);
    // NOLINTNEXTLINE(misc-redundant-expression): NaN is the largest.
    const auto less = [](T a, T b) { return a < b || (a == a && b != b); };
    std::vector<T> positions;
    for (int64_t row = 0; row < std::ssize(x); row += length) {
      Dims order(length);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, [&](int64_t i, int64_t j) {
        return descends ? less(x[row + j], x[row + i]) : less(x[row + i], x[row + j]);
      });
      positions.insert(positions.end(), order.begin(), order.begin() + count);
    }
    return positions;
  })};
}

Types InferCumulative(const Instruction& op, const Types& /*declared*/) {
  const Value x = op.operands[0];
  RequireAxes({op.as<Running>().axis}, x.rank());
  Require(x.dtype() != DType::kBool, "is not defined on bool");
  return {Type::Of(x.dtype(), x.sizes())};
}

Arrays EvaluateCumulative(const Instruction& op, const Arrays& operands) {
  const auto [axis, backwards] = op.as<Running>();
  const Type& type = op.result().type();
  const int64_t stride = RowMajorStrides(type.shape)[axis], length = type.shape[axis];
  const Op combiner = Combiner(op.op);
  return {InWideArithmetic(type.dtype, type, [&]<typename T>(T) {
    std::vector<T> y = Widened<T>(operands[0]);
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      if (i / stride % length == 0) continue;
      const int64_t at = backwards ? std::ssize(y) - 1 - i : i;
      y[at] = Combine(combiner, y[backwards ? at + stride : at - stride], y[at]);
    }
    return y;
  })};
}

IndexMap MapCumulative(const Instruction& op, size_t /*result*/) {
  return SameIndex(op, {op.as<Running>().axis});
}

OpDefinition CumulativeBy(Op op, std::string_view name, Op combiner) {
  return {.op = op,
          .name = name,
          .operands = {1},
          .traits = kArithmetic | kRoutine,
          .attributes = Running(),
          .infer = InferCumulative,
          .evaluate = EvaluateCumulative,
          .index_map = MapCumulative,
          .combiner = combiner};
}

}  // namespace

Definitions SequenceOps() {
  return {
      {.op = Op::kArgsort,
       .name = "argsort",
       .operands = {1},
       .traits = kArithmetic | kRoutine,
       .attributes = Ordering(),
       .infer = InferArgsort,
       .evaluate = EvaluateArgsort,
       .index_map = MapBesideLastAxis},
      CumulativeBy(Op::kCumsum, "cumsum", Op::kAdd),
      CumulativeBy(Op::kCumprod, "cumprod", Op::kMul),
  };
}

}  // namespace kerf::ir
