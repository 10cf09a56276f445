#include "passes/precision.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/cost.h"
#include "ir/rewriter.h"
#include "ir/widening.h"
#include "passes/common_subexpressions.h"
#include "passes/dead_code.h"
#include "passes/invariance.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;
using Values = std::vector<Value>;

// Whether each of its elements is one of a bfloat16 tensor, or a zero.
bool IsBFloat16(Value x) {
  const auto moves = [](const Instruction* op) {
    return op && (Has(op->op, ir::kView) || op->op == Op::kReshape ||
                  (op->op == Op::kPad && ConstantValue(op->operands[1]) == 0));
  };
  while (moves(x.producer())) x = x.producer()->operands[0];
  return x.ProducedBy(Op::kConvert) && x.producer()->operands[0].dtype() == DType::kBFloat16;
}

// A transpose moves whole pairs if they are rounded first, and the forward pass has them too.
Value AsBFloat16(Value x) {
  const Instruction* op = x.producer();
  if (x.ProducedBy(Op::kTranspose) || x.ProducedBy(Op::kReverse))
    return Clone(*op, x.function(), {AsBFloat16(op->operands[0])})[0];
  if (IsBFloat16(x) && op->op == Op::kConvert) return op->operands[0];
  return ir::Convert(x, DType::kBFloat16);
}

// Whether its kernel would take pairs, and enough of them to pay for making them.
bool GainsFromPairs(const Instruction& op, bool has_fixed_weights, const ir::CostModel& costs) {
  const Value left = op.operands[0], right = op.operands[1], y = op.result();
  if (y.rank() < 2 || y.bounds().back() < costs.least_bfloat16_columns) return false;
  const int64_t depth = Multiplications(op) / y.type().size();
  if (depth < costs.least_bfloat16_depth) return false;
  if (op.op == Op::kConvKernelGrad) return y.rank() == left.rank();
  if (op.op == Op::kDot) {
    const auto& at = op.as<ir::DotAxes>();
    if (at.lhs_contract.back() != left.rank() - 1) {  // Split-K pairs them as it copies them.
      return at.lhs_batch.empty() && depth > costs.deepest_strided_reduction &&
             !y.type().is_symbolic() && !ir::Contains(at.rhs_contract, right.rank() - 1);
    }
  }
  const ir::Dim run = op.op == Op::kDot ? left.sizes().back() : right.size(left.rank() - 2);
  return IsMultiple(run, 2) && (has_fixed_weights || Multiplications(op) / right.type().size() >=
                                                         costs.least_bfloat16_rows);
}

}  // namespace

bool TakesBFloat16(const Instruction& op, bool has_fixed_weights, const ProductOptions& options,
                   const ir::Machine& machine) {
  if (!machine.narrow.bfloat16_dot ||
      (op.op != Op::kDot && op.op != Op::kConv && op.op != Op::kConvKernelGrad) ||
      op.result().dtype() != DType::kFloat32 || op.operands[0].dtype() != DType::kFloat32)
    return false;
  const bool is_narrower =
      has_fixed_weights && ir::IsWidened(op.operands[1]) && !IsBFloat16(op.operands[1]);
  const bool may_round = options.precision == DType::kBFloat16
                             ? !is_narrower
                             : std::ranges::all_of(op.operands, IsBFloat16);
  if (!may_round || !GainsFromPairs(op, has_fixed_weights, machine.costs)) return false;
  const auto winograd =
      options.winograd ? CheapestWinograd(op, has_fixed_weights, machine) : std::nullopt;
  return !winograd || winograd->share * machine.costs.bfloat16_dot_speedup > 1;
}

std::unique_ptr<ir::Function> LowerPrecision(const ir::Function& function,
                                             const ProductOptions& options,
                                             const ir::Machine& machine) {
  const std::vector<bool> invariant = InvariantValues(function);
  bool has_changed = false;
  std::unique_ptr<ir::Function> lowered =
      ir::Rewrite(function, [&](const Instruction& op, const Values& in, ir::Function& target) {
        if (!Has(op.op, ir::kProduct) || invariant[op.result().id()] ||
            !TakesBFloat16(op, invariant[op.operands[1].id()], options, machine))
          return Values();
        has_changed = true;
        return Clone(op, target, {AsBFloat16(in[0]), AsBFloat16(in[1])});
      });
  return has_changed ? RemoveDeadCode(*MergeCommonSubexpressions(*lowered)) : std::move(lowered);
}

}  // namespace kerf::passes
