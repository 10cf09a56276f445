#include "passes/parts.h"

#include <algorithm>

#include "ir/index_map.h"
#include "ir/rewriter.h"
#include "ir/widening.h"

namespace kerf::passes {

using ir::Value;

std::optional<Axes> OperandAxes(const ir::Instruction& op, size_t result, int64_t axis,
                                int64_t count) {
  const int64_t size = op.results[result].shape()[axis];
  if (size == kNone || size % count != 0) return std::nullopt;
  const std::optional<ir::Splits> splits = OperandSplits(op, result, {axis, size / count}, count);
  if (!splits) return std::nullopt;
  Axes axes;
  for (const std::optional<ir::Split>& split : *splits) {
    if (split && split->run * count != op.operands[axes.size()].shape()[split->axis])
      return std::nullopt;
    axes.push_back(split ? Axis(split->axis) : std::nullopt);
  }
  return axes;
}

Value ParallelLoop::Part(const ir::Type& type, const std::function<Value()>& all) {
  if (parts_taken_++ == cut_.size()) {
    outer_.set_scope(region_->scope());
    cut_.push_back(all());
  }
  return region_->AddInput(type);
}

Value ParallelLoop::Whole(Value x) {
  // Narrow weights go in as they are, for the kernels there to widen.
  std::map<int, Value> made;
  for (const ir::Instruction* op : ir::WideningOps(x)) {
    std::vector<Value> operands;
    for (const Value operand : op->operands)
      operands.push_back(made.contains(operand.id()) ? made[operand.id()] : Invariant(operand));
    made[op->result().id()] = Clone(*op, *region_, operands)[0];
  }
  return made.empty() ? Invariant(x) : made[x.id()];
}

Value ParallelLoop::Invariant(Value x) {
  Value& inside = wholes_[x.id()];
  if (inside) return inside;
  if (wholes_.size() > invariants_.size()) invariants_.push_back(x);
  return inside = region_->AddVariable(x.type());
}

std::shared_ptr<const ir::Function> ParallelLoop::MakeRegion(const Body& body, int64_t size) {
  region_ = std::make_unique<ir::Function>();
  parts_taken_ = 0;
  wholes_.clear();
  for (const Value result : body(size)) region_->AddResult(result);

  std::vector<ir::Parameter> parameters = region_->parameters();
  std::ranges::stable_sort(parameters, {}, &ir::Parameter::is_variable);
  ir::Rewriter sorted(*region_, parameters);
  for (const ir::Instruction& op : region_->instructions()) sorted.Keep(op);
  return sorted.Finish();
}

std::vector<Value> ParallelLoop::Append(const Body& body, const std::vector<ir::Type>& results,
                                        int64_t tasks, const std::string& scope) && {
  ir::Regions regions = {MakeRegion(body, partition_.size)};
  if (partition_.is_ragged()) regions.push_back(MakeRegion(body, partition_.last_size()));
  outer_.set_scope(scope);
  return outer_
      .Append(ir::Op::kParallel, ir::Join(cut_, invariants_), ir::Parts{partition_.count()},
              results, std::move(regions), {.tasks = tasks > 1 ? tasks : 0})
      .results;
}

}  // namespace kerf::passes
