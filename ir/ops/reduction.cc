// Ops that combine elements along axes: reductions and the general dot product.
#include "ir/reduction.h"

#include <array>
#include <limits>

#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

Types InferReduce(const Instruction& reduce, const Types& /*declared*/) {
  const Value x = reduce.operands[0];
  const Dims& axes = reduce.axes();
  Require(!axes.empty(), "needs an axis");
  RequireAscendingAxes(axes, x.rank());
  Require(x.dtype() != DType::kBool || reduce.op == Op::kReduceMax || reduce.op == Op::kReduceMin,
          "is not defined on bool");
  return {Type::Of(x.dtype(), Pick(x.sizes(), AxesBesides(x.rank(), axes)))};
}

IndexMap MapSum(const Instruction& sum, size_t result) {
  IndexMap map = MapReduced(sum, result);
  for (const int64_t axis : sum.axes()) map.summed.push_back({Access{axis}});
  return map;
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
  const Dims kept = Offsets(x.shape(), AxesBesides(x.rank(), reduce.axes()));
  const Dims reduced = Offsets(x.shape(), reduce.axes());
  return {InWideArithmetic(x.dtype(), reduce.result().type(), [&]<typename T>(T) {
    const std::vector<T> values = Widened<T>(x);
    std::vector<T> result(kept.size(), Widened<T>(ReductionIdentity(reduce.op, x.dtype()))[0]);
    for (size_t i = 0; i < kept.size(); ++i) {
      for (const int64_t offset : reduced) {
        result[i] = Combine(Combiner(reduce.op), result[i], values[kept[i] + offset]);
      }
    }
    return result;
  })};
}

Types InferDot(const Instruction& dot, const Types& declared) {
  const auto& at = dot.as<DotAxes>();
  const Value lhs = dot.operands[0];
  const Value rhs = dot.operands[1];
  const Dims lhs_paired = Join(at.lhs_batch, at.lhs_contract);
  const Dims rhs_paired = Join(at.rhs_batch, at.rhs_contract);
  RequireAxes(lhs_paired, lhs.rank());
  RequireAxes(rhs_paired, rhs.rank());
  const Sizes left = lhs.sizes(), right = rhs.sizes();
  Unify(Pick(left, at.lhs_contract), Pick(right, at.rhs_contract));
  Sizes sizes = Unify(Pick(left, at.lhs_batch), Pick(right, at.rhs_batch));
  sizes = Join(sizes, Pick(left, AxesBesides(lhs.rank(), lhs_paired)));
  sizes = Join(sizes, Pick(right, AxesBesides(rhs.rank(), rhs_paired)));
  return {Type::Of(ProductType(dot, declared), sizes)};
}

IndexMap MapDot(const Instruction& dot, size_t /*result*/) {
  const auto& at = dot.as<DotAxes>();
  IndexMap map;
  for (size_t i = 0; i < at.lhs_batch.size(); ++i) {
    map.axes.emplace_back(Accesses{Access{at.lhs_batch[i]}, Access{at.rhs_batch[i]}});
  }
  for (const int64_t row : AxesBesides(dot.operands[0].rank(), Join(at.lhs_batch, at.lhs_contract)))
    map.axes.emplace_back(Accesses{Access{row}, std::nullopt});
  for (const int64_t column :
       AxesBesides(dot.operands[1].rank(), Join(at.rhs_batch, at.rhs_contract)))
    map.axes.emplace_back(Accesses{std::nullopt, Access{column}});
  for (size_t i = 0; i < at.lhs_contract.size(); ++i) {
    map.summed.push_back({Access{at.lhs_contract[i]}, Access{at.rhs_contract[i]}});
  }
  return map;
}

int64_t CountDot(const Instruction& dot) {
  return dot.result().type().size() *
         ElementCount(Pick(dot.operands[0].bounds(), dot.as<DotAxes>().lhs_contract));
}

struct DotOperand {
  DotOperand(const Array& x, const Dims& batch_axes, const Dims& contracted_axes)
      : batch(Offsets(x.shape(), batch_axes)),
        free(Offsets(x.shape(), AxesBesides(x.rank(), Join(batch_axes, contracted_axes)))),
        contracted(Offsets(x.shape(), contracted_axes)) {}
  Dims batch, free, contracted;
};

Arrays EvaluateDot(const Instruction& dot, const Arrays& operands) {
  const auto& at = dot.as<DotAxes>();
  const DotOperand lhs(operands[0], at.lhs_batch, at.lhs_contract);
  const DotOperand rhs(operands[1], at.rhs_batch, at.rhs_contract);
  return {InWideArithmetic(operands[0].dtype(), dot.result().type(), [&]<typename T>(T) {
    const std::vector<T> x = Widened<T>(operands[0]);
    const std::vector<T> y = Widened<T>(operands[1]);
    std::vector<T> result;
    for (size_t b = 0; b < lhs.batch.size(); ++b) {
      for (const int64_t row : lhs.free) {
        for (const int64_t column : rhs.free) {
          T sum = 0;
          for (size_t k = 0; k < lhs.contracted.size(); ++k) {
            sum = MultiplyAdd(x[lhs.batch[b] + row + lhs.contracted[k]],
                              y[rhs.batch[b] + column + rhs.contracted[k]], sum);
          }
          result.push_back(sum);
        }
      }
    }
    return result;
  })};
}

OpDefinition Reduction(Op op, std::string_view name, Op combiner) {
  return {.op = op,
          .name = name,
          .operands = {1},
          .traits = kArithmetic | kReduction | kRunsInLoop | kCommutesWithTranspose,
          .attributes = Along(),
          .infer = InferReduce,
          .evaluate = EvaluateReduce,
          .index_map = combiner == Op::kAdd ? MapSum : MapReduced,
          .combiner = combiner};
}

}  // namespace

Op Combiner(Op reduction) {
  const std::optional<Op> combiner = Definition(reduction).combiner;
  if (!combiner) throw Error(fmt::format("{} combines no elements", Name(reduction)));
  return *combiner;
}

Array ReductionIdentity(Op reduction, DType dtype) {
  // An infinity saturates to an integer type's extreme, but any nonzero number is `true`.
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (reduction == Op::kReduceMin) return Array::Full({}, kInfinity, dtype);
  if (reduction == Op::kReduceMax && dtype != DType::kBool)
    return Array::Full({}, -kInfinity, dtype);
  return Array::Full({}, reduction == Op::kReduceProd ? 1 : 0, dtype);
}

Definitions ReductionOps() {
  return {
      Reduction(Op::kReduceSum, "reduce_sum", Op::kAdd),
      Reduction(Op::kReduceProd, "reduce_prod", Op::kMul),
      Reduction(Op::kReduceMax, "reduce_max", Op::kMax),
      Reduction(Op::kReduceMin, "reduce_min", Op::kMin),
      {.op = Op::kDot,
       .name = "dot",
       .operands = {2},
       .traits = kArithmetic | kProduct | kAnchor | kReadsAnyLayout,
       .attributes = DotAxes(),
       .infer = InferDot,
       .evaluate = EvaluateDot,
       .index_map = MapDot,
       .multiplications = CountDot},
  };
}

}  // namespace kerf::ir
