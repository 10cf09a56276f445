#include "passes/division.h"

#include <utility>

#include "ir/scan.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

Axis Shifted(Axis axis, int64_t by) { return axis ? Axis(*axis + by) : axis; }

// A reshape may merge the samples' axis with later ones, whose slices still lie together.
std::optional<Axes> OfReshape(const Instruction& reshape, int64_t axis, int64_t batch) {
  const Shape& from = reshape.operands[0].shape();
  const Shape& to = reshape.result().shape();
  const int64_t before = ElementCount({to.begin(), to.begin() + axis});
  for (int64_t i = 0; i < std::ssize(from); ++i) {
    if (from[i] % batch == 0 && ElementCount({from.begin(), from.begin() + i}) == before)
      return Axes{i};
  }
  return std::nullopt;
}

// Every way to cut the op into `batch` equal parts.
std::vector<Division> WaysToCut(const Instruction& op, int64_t batch) {
  const ir::Attributes& at = op.attributes;
  std::vector<Division> ways;
  for (int64_t axis = 0; axis < op.result().rank(); ++axis) {
    if (op.result().shape()[axis] % batch != 0) continue;
    const std::optional<Axes> operands =
        op.op == Op::kReshape ? OfReshape(op, axis, batch) : OperandAxes(op, 0, axis);
    if (!operands) continue;
    Axes results(op.results.size(), axis);
    if (op.op == Op::kNormalize) {
      results[1] = results[2] =
          axis - std::ranges::count_if(at.axes, [&](int64_t gone) { return gone < axis; });
    }
    ways.push_back({*operands, results});
  }
  const auto sum = [&](Axes operands) { ways.push_back({std::move(operands), Axes(1)}); };
  if (op.op == Op::kConvKernelGrad) sum({0, 0});
  for (size_t i = 0; op.op == Op::kReduceSum && i < at.axes.size(); ++i) sum({at.axes[i]});
  for (size_t i = 0; i < at.lhs_contract.size(); ++i) sum({at.lhs_contract[i], at.rhs_contract[i]});
  return ways;
}

// An operand that holds no samples can be cut in any way.
bool Suits(const Division& division, const Axes& operands) {
  return std::ranges::equal(operands, division.operands,
                            [](Axis has, Axis wants) { return !has || has == wants; });
}

// Whether no samples meet in a step, and it makes all the parts that it needs. Those may be parts
// of further parameters, such as a first state of zeros, which it adds to `parameters`.
bool StepDivides(const Instruction& scan, const SampleFlow& flow, Axes& parameters) {
  const ir::Function& body = *scan.body;
  bool divides = true;
  const auto demand = [&](Value x, Axis axis) {
    while (axis && !flow.axes[x.id()] && x.ProducedBy(Op::kBroadcast)) {
      axis = OperandAxes(*x.producer(), 0, *axis)->front();
      x = x.producer()->operands[0];
    }
    if (axis && !x.producer() && !flow.axes[x.id()]) parameters[body.PositionOf(x)] = axis;
    divides &= axis == flow.axes[x.id()];
  };
  for (const Instruction& op : body.instructions()) {
    const std::optional<Division>& division = flow.divisions[op.position];
    divides &= division ? !division->IsSum() : !flow.ReadsSamples(op);
    for (size_t i = 0; division && i < op.operands.size(); ++i)
      demand(op.operands[i], division->operands[i]);
  }
  for (size_t i = 0; IsCarry(scan, i); ++i) {
    const Value before = body.parameters()[i].value, after = body.results()[i];
    flow.axes[before.id()] ? demand(after, flow.axes[before.id()])
                           : demand(before, flow.axes[after.id()]);
  }
  return divides;
}

std::optional<Division> DivideScan(const Instruction& scan, Axes axes, int64_t batch) {
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!IsSequence(scan, i)) continue;
    if (axes[i] == 0) return std::nullopt;
    axes[i] = Shifted(axes[i], -1);
  }
  auto flow = std::make_shared<SampleFlow>();
  bool divides = false;
  for (Axes before; before != axes;) {
    before = axes;
    *flow = FollowSamples(*scan.body, axes, batch);
    divides = StepDivides(scan, *flow, axes);
  }
  Division division = {.body = flow};
  for (size_t i = 0; i < axes.size(); ++i)
    division.operands.push_back(Shifted(axes[i], IsSequence(scan, i) ? 1 : 0));
  for (size_t i = 0; i < scan.results.size(); ++i) {
    division.results.push_back(
        IsCarry(scan, i) ? axes[i] : Shifted(flow->axes[scan.body->results()[i].id()], 1));
  }
  return divides && std::ranges::all_of(division.results, &Axis::has_value)
             ? std::optional(division)
             : std::nullopt;
}

std::optional<Division> Divide(const Instruction& op, const Axes& operands, int64_t batch) {
  if (op.op == Op::kScan) return DivideScan(op, operands, batch);
  for (Division& way : WaysToCut(op, batch)) {
    if (Suits(way, operands)) return std::move(way);
  }
  return std::nullopt;
}

}  // namespace

SampleFlow FollowSamples(const ir::Function& function, const Axes& parameters, int64_t batch) {
  SampleFlow flow = {Axes(function.value_count())};
  for (size_t i = 0; i < parameters.size(); ++i)
    flow.axes[function.parameters()[i].value.id()] = parameters[i];
  for (const Instruction& op : function.instructions()) {
    std::optional<Division>& division = flow.divisions.emplace_back();
    if (!flow.ReadsSamples(op)) continue;
    Axes operands;
    for (const Value x : op.operands) operands.push_back(flow.axes[x.id()]);
    division = Divide(op, operands, batch);
    for (size_t i = 0; const Value result : op.results) {
      // Where they have met, as in batch normalization, they may well part again.
      const bool leads = result.rank() > 0 && result.shape()[0] == batch;
      flow.axes[result.id()] = division ? division->results[i++] : (leads ? Axis(0) : std::nullopt);
    }
  }
  return flow;
}

}  // namespace kerf::passes
