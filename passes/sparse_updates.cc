#include "passes/sparse_updates.h"

#include <vector>

#include "ir/builder.h"
#include "ir/rewriter.h"
#include "passes/dead_code.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

// Sorting an index takes about as long as updating so many weights does.
constexpr int64_t kWeightsPerIndex = 256;

Value Descend(Value table, Value gradients, Value indices, Value rate) {
  const ir::Dim count = ProductOf(indices.sizes());
  const auto [ids, order] = ir::Sort(Reshape(indices, {count}));
  const Value places = Iota(table.function(), order.type(), {0});
  const Value is_new = Apply(Op::kNotEqual, {ids, Gather(ids, places - 1, 0)});
  const Value slots = Cumulative(Op::kCumsum, Convert(is_new, DType::kInt32), 0);
  const Value terms = Gather(Reshape(gradients, table.type().WithSize(0, count).sizes()), order, 0);
  const Value sums = Scatter(Op::kScatterAdd, ZerosLike(terms), terms, {slots}, {});
  // The slots that are left over add zeros to rows that change anyway.
  const Value rows = Scatter(Op::kScatterSet, ids, ids, {slots}, {});
  return Scatter(Op::kScatterAdd, table, -(sums * rate), {rows}, {});
}

}  // namespace

std::unique_ptr<ir::Function> UpdateSparsely(const ir::Function& function) {
  const ir::Uses uses(function);
  const auto rule = [&](const Instruction& op, const std::vector<Value>& in,
                        auto&) -> std::vector<Value> {
    const Instruction* step = op.op == Op::kSub ? op.operands[1].ProducedBy(Op::kMul) : nullptr;
    // A table that is no parameter has been made whole anyway.
    if (step == nullptr || op.operands[0].producer() != nullptr || !uses.only(step->result()))
      return {};
    const size_t side = step->operands[0].rank() == 0 ? 1 : 0;
    const Value rate = in[1].producer()->operands[1 - side];
    const Instruction* scatter = in[1].producer()->operands[side].ProducedBy(Op::kScatterAdd);
    if (scatter == nullptr || rate.rank() > 0 || !uses.only(step->operands[side]) ||
        scatter->operands.size() != 3 || scatter->as<ir::Indexing>().axis != 0 ||
        ConstantValue(scatter->operands[0]) != 0 || in[0].type() != in[1].type())
      return {};
    const Value gradients = scatter->operands[1], indices = scatter->operands[2];
    if (2 * gradients.type().size() + kWeightsPerIndex * indices.type().size() >
        in[0].type().size())
      return {};
    return {Descend(in[0], gradients, indices, rate)};
  };
  return RemoveDeadCode(*ir::Rewrite(function, rule));
}

}  // namespace kerf::passes
