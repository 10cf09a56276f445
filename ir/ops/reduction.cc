// Ops that combine elements along axes: reductions and the general dot product.
#include "ir/reduction.h"

#include <array>
#include <limits>

#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

Types InferReduce(const Instruction& reduce, const Types& /*declared*/) {
  const Value x = reduce.operands[0];
  const Dims& axes = reduce.attributes.axes;
  Require(!axes.empty(), "needs an axis");
  RequireAscendingAxes(axes, x.rank());
  Require(x.dtype() != DType::kBool || reduce.op == Op::kReduceMax || reduce.op == Op::kReduceMin,
          "is not defined on bool");
  return {{x.dtype(), Pick(x.shape(), AxesBesides(x.rank(), axes))}};
}

// For each element of a part of an array, the distance from the first. The part spans `axes`.
Dims Offsets(const Shape& shape, const Dims& axes) {
  const Dims strides = Pick(RowMajorStrides(shape), axes);
  Dims offsets;
  ForEachIndex(Pick(shape, axes), [&](const Dims& index, int64_t) {
    offsets.push_back(0);
    for (size_t i = 0; i < index.size(); ++i) offsets.back() += index[i] * strides[i];
  });
  return offsets;
}

Arrays EvaluateReduce(const Instruction& reduce, const Arrays& operands) {
  const Array& x = operands[0];
  const Dims kept = Offsets(x.shape(), AxesBesides(x.rank(), reduce.attributes.axes));
  const Dims reduced = Offsets(x.shape(), reduce.attributes.axes);
  return {InWideArithmetic(x.dtype(), reduce.result().type(), [&]<typename T>(T) {
    const std::vector<T> values = x.ToVector<T>();
    std::vector<T> result(kept.size(), ReductionIdentity(reduce.op, x.dtype()).ToVector<T>()[0]);
    for (size_t i = 0; i < kept.size(); ++i) {
      for (const int64_t offset : reduced) {
        result[i] = Combine(Combiner(reduce.op), result[i], values[kept[i] + offset]);
      }
    }
    return result;
  })};
}

Types InferDot(const Instruction& dot, const Types& /*declared*/) {
  const Attributes& at = dot.attributes;
  const Value lhs = dot.operands[0];
  const Value rhs = dot.operands[1];
  RequireSameDType(lhs.type(), rhs.type());
  Require(lhs.dtype() != DType::kBool, "is not defined on bool");
  const Dims lhs_paired = Join(at.lhs_batch, at.lhs_contract);
  const Dims rhs_paired = Join(at.rhs_batch, at.rhs_contract);
  RequireAxes(lhs_paired, lhs.rank());
  RequireAxes(rhs_paired, rhs.rank());
  Unify(Pick(lhs.shape(), at.lhs_contract), Pick(rhs.shape(), at.rhs_contract));
  Shape shape = Unify(Pick(lhs.shape(), at.lhs_batch), Pick(rhs.shape(), at.rhs_batch));
  shape = Join(shape, Pick(lhs.shape(), AxesBesides(lhs.rank(), lhs_paired)));
  shape = Join(shape, Pick(rhs.shape(), AxesBesides(rhs.rank(), rhs_paired)));
  return {{lhs.dtype(), shape}};
}

struct DotOperand {
  DotOperand(const Array& x, const Dims& batch_axes, const Dims& contracted_axes)
      : batch(Offsets(x.shape(), batch_axes)),
        free(Offsets(x.shape(), AxesBesides(x.rank(), Join(batch_axes, contracted_axes)))),
        contracted(Offsets(x.shape(), contracted_axes)) {}
  Dims batch, free, contracted;
};

Arrays EvaluateDot(const Instruction& dot, const Arrays& operands) {
  const DotOperand lhs(operands[0], dot.attributes.lhs_batch, dot.attributes.lhs_contract);
  const DotOperand rhs(operands[1], dot.attributes.rhs_batch, dot.attributes.rhs_contract);
  return {InWideArithmetic(operands[0].dtype(), dot.result().type(), [&]<typename T>(T) {
    const std::vector<T> x = operands[0].ToVector<T>();
    const std::vector<T> y = operands[1].ToVector<T>();
    std::vector<T> result;
    for (size_t b = 0; b < lhs.batch.size(); ++b) {
      for (const int64_t row : lhs.free) {
        for (const int64_t column : rhs.free) {
          T sum = 0;
          for (size_t k = 0; k < lhs.contracted.size(); ++k) {
            sum = Combine(Op::kAdd, sum,
                          Combine(Op::kMul, x[lhs.batch[b] + row + lhs.contracted[k]],
                                  y[rhs.batch[b] + column + rhs.contracted[k]]));
          }
          result.push_back(sum);
        }
      }
    }
    return result;
  })};
}

constexpr auto kOps = std::to_array<OpDefinition>({
    {Op::kReduceSum, "reduce_sum", 1, "axes", InferReduce, EvaluateReduce},
    {Op::kReduceProd, "reduce_prod", 1, "axes", InferReduce, EvaluateReduce},
    {Op::kReduceMax, "reduce_max", 1, "axes", InferReduce, EvaluateReduce},
    {Op::kReduceMin, "reduce_min", 1, "axes", InferReduce, EvaluateReduce},
    {Op::kDot, "dot", 2, "lhs_batch rhs_batch lhs_contract rhs_contract", InferDot, EvaluateDot},
});

}  // namespace

Op Combiner(Op reduction) {
  constexpr std::array kCombiners = {Op::kAdd, Op::kMul, Op::kMax, Op::kMin};
  return kCombiners[static_cast<size_t>(reduction) - static_cast<size_t>(Op::kReduceSum)];
}

Array ReductionIdentity(Op reduction, DType dtype) {
  // An infinity saturates to an integer type's extreme, but any nonzero number is `true`.
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (reduction == Op::kReduceMin) return Array::Full({}, kInfinity, dtype);
  if (reduction == Op::kReduceMax && dtype != DType::kBool)
    return Array::Full({}, -kInfinity, dtype);
  return Array::Full({}, reduction == Op::kReduceProd ? 1 : 0, dtype);
}

std::span<const OpDefinition> ReductionOps() { return kOps; }

}  // namespace kerf::ir
