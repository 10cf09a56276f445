#include "passes/sample_flow.h"

#include <utility>

#include "ir/control_flow.h"
#include "ir/index_map.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

Axis Shifted(Axis axis, int64_t by) { return axis ? Axis(*axis + by) : axis; }

// An operand that holds no samples can be cut in any way.
bool Suits(const Axes& cut, const Axes& operands) {
  return std::ranges::equal(operands, cut,
                            [](Axis has, Axis wants) { return !has || has == wants; });
}

// The axis of a result that can be cut into `batch` equal slices along with the samples.
std::optional<Cut> CutResult(const Instruction& op, size_t result, const Axes& operands,
                             int64_t batch) {
  for (int64_t axis = 0; axis < op.results[result].rank(); ++axis) {
    const std::optional<Axes> cut = OperandAxes(op, result, axis, batch);
    if (cut && Suits(*cut, operands)) return Cut{*cut, {axis}};
  }
  return std::nullopt;
}

std::optional<Cut> CutResults(const Instruction& op, const Axes& operands, int64_t batch) {
  std::optional<Cut> cut = CutResult(op, 0, operands, batch);
  for (size_t result = 1; cut && result < op.results.size(); ++result) {
    const std::optional<Cut> other = CutResult(op, result, cut->operands, batch);
    if (!other) return std::nullopt;
    cut->results.push_back(other->results[0]);
  }
  return cut;
}

std::optional<Cut> CutSum(const Instruction& op, const Axes& operands) {
  for (const ir::Accesses& accesses : IndexMapOf(op).summed) {
    Axes cut;
    for (const auto& access : accesses) cut.push_back(access ? Axis(access->axis) : std::nullopt);
    if (Suits(cut, operands)) return Cut{cut, Axes(1)};
  }
  return std::nullopt;
}

// Whether no samples meet in an iteration, and it makes all the parts that it needs. Those may be
// parts of further parameters, such as a first state of zeros, which it adds to `parameters`.
bool BodySplits(const Instruction& scan, const SampleFlow& flow, int64_t batch, Axes& parameters) {
  const ir::Function& body = scan.body();
  bool splits = true;
  const auto demand = [&](Value x, Axis axis) {
    while (axis && !flow.axes[x.id()] && x.ProducedBy(Op::kBroadcast)) {
      axis = OperandAxes(*x.producer(), 0, *axis, batch)->front();
      x = x.producer()->operands[0];
    }
    if (axis && !x.producer() && !flow.axes[x.id()]) parameters[body.PositionOf(x)] = axis;
    splits &= axis == flow.axes[x.id()];
  };
  for (const Instruction& op : body.instructions()) {
    const std::optional<Cut>& cut = flow.cuts[op.position];
    splits &= cut ? !cut->IsSum() : !flow.ReadsSamples(op);
    for (size_t i = 0; cut && i < op.operands.size(); ++i) demand(op.operands[i], cut->operands[i]);
  }
  for (size_t i = 0; IsCarry(scan, i); ++i) {
    const Value before = body.parameters()[i].value, after = body.results()[i];
    flow.axes[before.id()] ? demand(after, flow.axes[before.id()])
                           : demand(before, flow.axes[after.id()]);
  }
  return splits;
}

std::optional<Cut> CutScan(const Instruction& scan, Axes axes, int64_t batch) {
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!IsSequence(scan, i)) continue;
    if (axes[i] == 0) return std::nullopt;
    axes[i] = Shifted(axes[i], -1);
  }
  auto flow = std::make_shared<SampleFlow>();
  bool splits = false;
  for (Axes before; before != axes;) {
    before = axes;
    *flow = FollowSamples(scan.body(), axes, batch);
    splits = BodySplits(scan, *flow, batch, axes);
  }
  Cut cut = {.body = flow};
  for (size_t i = 0; i < axes.size(); ++i)
    cut.operands.push_back(Shifted(axes[i], IsSequence(scan, i) ? 1 : 0));
  for (size_t i = 0; i < scan.results.size(); ++i) {
    cut.results.push_back(IsCarry(scan, i) ? axes[i]
                                           : Shifted(flow->axes[scan.body().results()[i].id()], 1));
  }
  return splits && std::ranges::all_of(cut.results, &Axis::has_value) ? std::optional(cut)
                                                                      : std::nullopt;
}

std::optional<Cut> CutOp(const Instruction& op, const Axes& operands, int64_t batch) {
  if (op.op == Op::kScan) return CutScan(op, operands, batch);
  const std::optional<Cut> cut = CutResults(op, operands, batch);
  return cut ? cut : CutSum(op, operands);
}

}  // namespace

SampleFlow FollowSamples(const ir::Function& function, const Axes& parameters, int64_t batch) {
  SampleFlow flow = {Axes(function.value_count())};
  for (size_t i = 0; i < parameters.size(); ++i)
    flow.axes[function.parameters()[i].value.id()] = parameters[i];
  for (const Instruction& op : function.instructions()) {
    std::optional<Cut>& cut = flow.cuts.emplace_back();
    if (!flow.ReadsSamples(op)) continue;
    Axes operands;
    for (const Value x : op.operands) operands.push_back(flow.axes[x.id()]);
    cut = CutOp(op, operands, batch);
    for (size_t i = 0; const Value result : op.results) {
      // Where they have met, as in batch normalization, they may well part again.
      const bool leads = result.rank() > 0 && result.shape()[0] == batch;
      flow.axes[result.id()] = cut ? cut->results[i++] : (leads ? Axis(0) : std::nullopt);
    }
  }
  return flow;
}

}  // namespace kerf::passes
