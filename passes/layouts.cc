#include "passes/layouts.h"

#include <algorithm>
#include <vector>

#include "ir/builder.h"
#include "ir/index_map.h"
#include "ir/rewriter.h"
#include "passes/dead_code.h"

namespace kerf::passes {
namespace {

using ir::Dims;
using ir::Instruction;
using ir::Op;
using ir::Value;
using Values = std::vector<Value>;

// The permutation that puts values sorted by `axes` back in the order of `axes`.
Dims Ranks(const Dims& axes) {
  Dims ranks;
  for (const int64_t axis : axes) {
    ranks.push_back(std::ranges::count_if(axes, [&](int64_t other) { return other < axis; }));
  }
  return ranks;
}

Value TransposeOnce(Value x, const Dims& permutation) {
  const Instruction* inner = x.ProducedBy(Op::kTranspose);
  if (inner == nullptr) return ir::Transpose(x, permutation);
  return ir::Transpose(inner->operands[0], ir::Pick(inner->axes(), permutation));
}

// What `x` is the transpose of by `permutation`, or null if finding that would move data.
Value Untransposed(Value x, const Dims& permutation) {
  if (x.rank() == 0) return x;
  if (const Instruction* transpose = x.ProducedBy(Op::kTranspose)) {
    return transpose->axes() == permutation ? transpose->operands[0] : Value();
  }
  const Instruction* broadcast = x.ProducedBy(Op::kBroadcast);
  if (broadcast == nullptr) return {};
  const Dims axes = ir::Pick(permutation, broadcast->axes());
  return ir::Broadcast(TransposeOnce(broadcast->operands[0], ir::InversePermutation(Ranks(axes))),
                       ir::Pick(x.sizes(), ir::InversePermutation(permutation)), ir::Sorted(axes));
}

// The attributes of the same op on operands that have not been through `permutation`.
ir::Attributes BeforeTransposing(ir::Attributes attributes, const Dims& permutation) {
  const auto rename = [&](Dims& axes) { axes = ir::Sorted(ir::Pick(permutation, axes)); };
  const auto reorder = [&](auto& each) {
    each = ir::Pick(each, ir::InversePermutation(permutation));
  };
  if (auto* along = std::get_if<ir::Along>(&attributes)) rename(along->axes);
  if (auto* normalization = std::get_if<ir::Normalization>(&attributes))
    rename(normalization->axes);
  if (auto* slice = std::get_if<ir::Strided>(&attributes))
    reorder(slice->start), reorder(slice->strides);
  if (auto* padding = std::get_if<ir::Padding>(&attributes))
    reorder(padding->low), reorder(padding->high);
  return attributes;
}

// The transpose that a result then needs. It may lack some of the operands' axes.
Dims ResultPermutation(const Instruction& op, size_t result, const Dims& permutation) {
  if (op.results[result].rank() == std::ssize(permutation)) return permutation;
  Dims kept;
  for (const std::optional<ir::Accesses>& accesses : IndexMapOf(op, result).axes) {
    kept.push_back(permutation[accesses->front()->axis]);
  }
  return Ranks(kept);
}

// f(transpose(x), ...) => transpose(f(x, ...))
Values SinkTranspose(const Instruction& instruction, Values operands) {
  const auto transposed =
      std::ranges::find_if(operands, [](Value x) { return x.ProducedBy(Op::kTranspose); });
  if (transposed == operands.end()) return {};
  const Dims permutation = transposed->producer()->axes();
  for (Value& operand : operands) {
    if (operand = Untransposed(operand, permutation); !operand) return {};
  }

  std::vector<Dims> orders;
  std::vector<ir::Type> types = ir::TypesOf(instruction.results);
  for (ir::Type& type : types) {
    orders.push_back(ResultPermutation(instruction, orders.size(), permutation));
    type = ir::Type::Of(type.dtype, ir::Pick(type.sizes(), ir::InversePermutation(orders.back())));
  }
  Values results =
      Clone(instruction, operands[0].function(), operands,
            {.attributes = BeforeTransposing(instruction.attributes, permutation), .types = types});
  std::ranges::transform(results, orders, results.begin(), ir::Transpose);
  return results;
}

// The same for a gather by a vector, as in padding by reflection.
Values SinkThroughGather(const ir::Indexing& at, const Values& in) {
  const Instruction* transpose = in[0].ProducedBy(Op::kTranspose);
  if (transpose == nullptr || in.size() != 2 || in[1].rank() != 1 || at.batch != 0) return {};
  return {ir::Transpose(ir::Gather(transpose->operands[0], in[1], transpose->axes()[at.axis]),
                        transpose->axes())};
}

struct DotOperand {
  Value value;
  Dims batch, contract;

  Dims free() const { return ir::AxesBesides(value.rank(), ir::Join(batch, contract)); }
};

bool IsMatrix(const Dims& batch, const Dims& free, const Dims& contract) {
  return std::ranges::is_sorted(ir::Join(ir::Join(batch, free), contract)) ||
         std::ranges::is_sorted(ir::Join(ir::Join(batch, contract), free));
}

DotOperand AsMatrix(DotOperand x) {
  Dims free = x.free();
  if (const Instruction* transpose = x.value.ProducedBy(Op::kTranspose)) {
    const Dims& axes = transpose->axes();
    free = ir::Pick(axes, free);
    x = {transpose->operands[0], ir::Pick(axes, x.batch), ir::Pick(axes, x.contract)};
  }
  if (IsMatrix(x.batch, free, x.contract)) return x;
  // What runs through memory still does.
  const bool ends_free = ir::Contains(free, x.value.rank() - 1);
  const Dims order =
      ir::Join(x.batch, ends_free ? ir::Join(x.contract, free) : ir::Join(free, x.contract));
  const Dims moved = ir::InversePermutation(order);
  return {ir::Transpose(x.value, order), ir::Pick(moved, x.batch), ir::Pick(moved, x.contract)};
}

Value DotOfMatrices(const ir::DotAxes& at, const Values& operands) {
  const DotOperand lhs = AsMatrix({operands[0], at.lhs_batch, at.lhs_contract});
  const DotOperand rhs = AsMatrix({operands[1], at.rhs_batch, at.rhs_contract});
  return ir::Dot(lhs.value, rhs.value, {lhs.contract, rhs.contract, lhs.batch, rhs.batch});
}

Values Propagate(const Instruction& instruction, const Values& in, ir::Function& /*target*/) {
  if (instruction.op == Op::kDot) return {DotOfMatrices(instruction.as<ir::DotAxes>(), in)};
  if (instruction.op == Op::kGather) return SinkThroughGather(instruction.as<ir::Indexing>(), in);
  if (Has(instruction.op, ir::kCommutesWithTranspose)) return SinkTranspose(instruction, in);
  if (instruction.op == Op::kTranspose) return {TransposeOnce(in[0], instruction.axes())};
  return {};
}

}  // namespace

std::unique_ptr<ir::Function> PropagateLayouts(const ir::Function& function) {
  return RemoveDeadCode(*ir::Rewrite(function, Propagate));
}

}  // namespace kerf::passes
