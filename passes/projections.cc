#include "passes/projections.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "ir/builder.h"
#include "ir/rewriter.h"
#include "ir/widening.h"
#include "passes/dead_code.h"
#include "passes/invariance.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

// reshape(dot(x, weights) + bias), where the last two are optional.
struct Projection {
  const Instruction* dot;
  Value bias{}, heads{};
};

std::optional<Projection> ProjectionAt(const Instruction& dot, const ir::Uses& uses,
                                       const std::vector<bool>& invariant) {
  if (dot.op != Op::kDot) return std::nullopt;
  const Value x = dot.operands[0], weights = dot.operands[1];
  const auto& at = dot.as<ir::DotAxes>();
  if (invariant[x.id()] || !invariant[weights.id()] || ir::IsWidened(weights) ||
      !IsFloat(x.dtype()) || x.dtype() != weights.dtype() || x.dtype() != dot.result().dtype() ||
      !at.lhs_batch.empty() || at.lhs_contract != ir::Dims{x.rank() - 1})
    return std::nullopt;
  Projection found = {.dot = &dot, .heads = dot.result()};
  const Instruction* next = uses.only(found.heads);
  if (const Instruction* bias =
          next && next->op == Op::kAdd ? next->operands[1].ProducedBy(Op::kBroadcast) : nullptr;
      bias && invariant[bias->operands[0].id()] &&
      bias->axes() == ir::AxesBetween(x.rank() - 1, found.heads.rank()) &&
      bias->operands[0].sizes() == ir::Pick(found.heads.sizes(), bias->axes())) {
    found.bias = bias->operands[0];
    next = uses.only(found.heads = next->result());
  }
  if (next && next->op == Op::kReshape) next = uses.only(found.heads = next->result());
  const ir::Dims rows = ir::AxesBesides(x.rank() - 1);
  // An epilogue is worth more.
  if (found.heads.rank() != x.rank() + 1 || (next && IsPointwise(next->op)) ||
      ir::Pick(found.heads.sizes(), rows) != ir::Pick(x.sizes(), rows) ||
      ir::Contains({found.heads.shape().end() - 2, found.heads.shape().end()}, kNone))
    return std::nullopt;
  return found;
}

// A fixed value, ahead of its place in the program.
Value Early(Value x, ir::Rewriter& rewriter) {
  if (rewriter[x]) return rewriter[x];
  for (const Value operand : x.producer()->operands) Early(operand, rewriter);
  rewriter.Keep(*x.producer());
  return rewriter[x];
}

// Gives the heads of each.
std::vector<Value> Merge(const std::vector<Projection>& group, ir::Rewriter& rewriter) {
  const Value x = rewriter[group[0].dot->operands[0]];
  const int64_t axis = x.rank() - 1, depth = group[0].heads.shape().back();
  std::vector<Value> matrices, biases;
  for (const auto& [dot, bias, heads] : group) {
    const Value weights = Early(dot->operands[1], rewriter);
    const ir::Dims& summed = dot->as<ir::DotAxes>().rhs_contract;
    const int64_t columns = heads.shape()[axis] * depth;
    matrices.push_back(
        Reshape(Transpose(weights, ir::Join(summed, ir::AxesBesides(weights.rank(), summed))),
                {weights.size(summed[0]), columns}));
    biases.push_back(bias ? Reshape(Early(bias, rewriter), {columns})
                          : Full(x.function(), {x.dtype(), {columns}}, 0));
  }
  x.function().set_scope(group[0].dot->scope);
  Value all = Dot(x, Concatenate(matrices, 1), {{axis}, {0}});
  if (std::ranges::any_of(group, [](const Projection& each) { return !!each.bias; }))
    all = all + Concatenate(biases, 0);
  all = Reshape(all, ir::Join<ir::Dim>(
                         all.type().WithSize(axis, all.shape().back() / depth).sizes(), {depth}));
  std::vector<Value> parts;
  for (int64_t first = 0; const Projection& each : group) {
    parts.push_back(SliceAxis(all, axis, first, first + each.heads.shape()[axis]));
    first += each.heads.shape()[axis];
  }
  return parts;
}

}  // namespace

std::unique_ptr<ir::Function> MergeProjections(const ir::Function& function) {
  const ir::Uses uses(function);
  const std::vector<bool> invariant = InvariantValues(function);
  // By input, and size of a head.
  std::map<std::pair<int, int64_t>, std::vector<Projection>> groups;
  for (const Instruction& op : function.instructions()) {
    if (const std::optional<Projection> found = ProjectionAt(op, uses, invariant))
      groups[{op.operands[0].id(), found->heads.shape().back()}].push_back(*found);
  }
  std::map<int, const std::vector<Projection>*> starts;  // By position.
  for (const auto& [key, group] : groups) {
    if (group.size() > 1) starts[group[0].dot->position] = &group;
  }
  ir::Rewriter rewriter(function);
  std::map<int, Value> merged;  // By value id.
  for (const Instruction& op : function.instructions()) {
    if (const auto start = starts.find(op.position); start != starts.end()) {
      for (size_t i = 0; const Value part : Merge(*start->second, rewriter))
        merged[(*start->second)[i++].heads.id()] = part;
    }
    rewriter.Keep(op);
    if (const auto part = merged.find(op.result().id()); part != merged.end())
      rewriter.Replace(op.result(), part->second);
  }
  return starts.empty() ? rewriter.Finish() : RemoveDeadCode(*rewriter.Finish());
}

}  // namespace kerf::passes
