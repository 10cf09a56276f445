#include "export/time_flow.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/control_flow.h"
#include "ir/index_map.h"
#include "ir/symbols.h"
#include "kerf/base/error.h"

namespace kerf::aot {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

ir::Dim SizeBefore(Value x, int64_t axis) {
  const ir::Sizes sizes = x.sizes();
  return ir::ProductOf({sizes.begin(), sizes.begin() + axis});
}

// Whether it is the same all along the axis, and so can be made at any length.
bool IsUniform(Value x, int64_t axis) {
  const Instruction* op = x.producer();
  if (op == nullptr || op->operands.empty() || op->results.size() > 1) return false;
  const std::optional<OperandAxes> axes = AxesBehind(*op, 0, axis);
  for (size_t i = 0; axes && i < axes->size(); ++i) {
    if (const std::optional<int64_t> own = (*axes)[i]; own && !IsUniform(op->operands[i], *own))
      return false;
  }
  return axes.has_value();
}

class Follower {
 public:
  Follower(const ir::Function& whole, const std::vector<int64_t>& time_axes)
      : whole_(whole), found_{std::vector<Flow>(whole.value_count())} {
    for (size_t input = 0; const ir::Parameter& parameter : whole.parameters()) {
      const int64_t axis = parameter.is_variable ? -1 : time_axes.at(input++);
      if (axis >= 0) Set(parameter.value, {Flow::kFrames, axis});
    }
  }

  TimeFlow Follow() && {
    for (const Instruction& op : whole_.instructions()) found_.treatments.push_back(Treat(op));
    for (const Value y : whole_.results()) {
      const bool is_sequence = y.rank() > 2 || (y.rank() == 2 && y.size(1) == lengths_.at(0).first);
      if (found_[y].repeated != nullptr && is_sequence) RefuseToStream(*found_[y].repeated);
    }
    return std::move(found_);
  }

 private:
  bool Is(Flow::Kind kind, Value x) const { return found_[x].kind == kind; }
  bool Takes(Flow::Kind kind, const Instruction& op) const {
    return std::ranges::any_of(op.operands, [&](Value x) { return Is(kind, x); });
  }
  ir::Dim LengthOf(Value frames) const { return frames.size(found_[frames].axis); }

  void Set(Value x, const Flow& flow) {
    found_.flows[x.id()] = flow;
    if (flow.kind == Flow::kFrames) lengths_.emplace_back(x.size(flow.axis), flow.clock);
  }
  void SetSoFar(const Instruction& op, const Instruction* repeated = nullptr) {
    for (const Value x : op.operands) {
      if (found_[x].repeated != nullptr) repeated = found_[x].repeated;
    }
    for (const Value y : op.results) Set(y, {.kind = Flow::kSoFar, .repeated = repeated});
  }

  Treatment Treat(const Instruction& op) {
    if (op.op == Op::kSize && HasSymbols(op)) return Count(op);
    if (!Takes(Flow::kFrames, op)) {
      if (Takes(Flow::kSoFar, op)) SetSoFar(op);
      return {};
    }
    if (!Takes(Flow::kSoFar, op)) {
      for (const auto way : {&Follower::EachFrame, &Follower::Scan, &Follower::LastSteps,
                             &Follower::Window, &Follower::Running}) {
        if (const std::optional<Treatment> treatment = (this->*way)(op)) return *treatment;
      }
    }
    if (HasSymbols(op)) RefuseToStream(op);
    const auto is_long = [&](Value x) { return Is(Flow::kFrames, x) && LengthOf(x) != 1; };
    SetSoFar(op, std::ranges::any_of(op.operands, is_long) ? &op : nullptr);
    return {Treatment::kLatest};
  }

  // The one clock of the operands that have frames, if those and the others all run along `axes`.
  std::optional<Clock> CommonClock(const Instruction& op, const OperandAxes& axes) const {
    std::optional<Clock> clock;
    for (size_t i = 0; i < axes.size(); ++i) {
      const Value x = op.operands[i];
      const std::optional<int64_t> axis = axes[i];
      const Flow& flow = found_[x];
      const bool fits = flow.kind == Flow::kFrames
                            ? axis == flow.axis && flow.clock == clock.value_or(flow.clock)
                            : !axis || IsUniform(x, *axis);
      if (!fits) return std::nullopt;
      if (flow.kind == Flow::kFrames) clock = flow.clock;
    }
    return clock;
  }

  std::optional<Treatment> EachFrame(const Instruction& op) {
    // Among axes of size 1, a reshape does not tell which is time.
    if (op.op == Op::kReshape && LengthOf(op.operands[0]) == 1) return std::nullopt;
    // A window, though of one step, needs a frame to lie on, and a chunk may have none.
    const int64_t time = found_[op.operands[0]].axis;
    if (std::holds_alternative<ir::Window>(op.attributes) && time > 0 &&
        time < op.operands[0].rank() - 1)
      return std::nullopt;
    std::vector<Flow> flows;
    for (size_t result = 0; result < op.results.size(); ++result) {
      for (int64_t axis = 0; axis < op.results[result].rank() && flows.size() == result; ++axis) {
        const std::optional<OperandAxes> axes = AxesBehind(op, result, axis);
        if (const auto clock = axes ? CommonClock(op, *axes) : std::nullopt)
          flows.push_back({Flow::kFrames, axis, *clock});
      }
      if (flows.size() == result) return std::nullopt;
    }
    for (size_t i = 0; i < flows.size(); ++i) Set(op.results[i], flows[i]);
    return Treatment{.kind = Treatment::kEachFrame, .clock = flows[0].clock};
  }

  std::optional<Treatment> Scan(const Instruction& op) {
    if (op.op != Op::kScan || op.as<ir::Recurrence>().backwards) return std::nullopt;
    OperandAxes axes(op.operands.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      if (IsSequence(op, i)) axes[i] = 0;
    }
    const std::optional<Clock> clock = CommonClock(op, axes);
    if (!clock) return std::nullopt;
    for (size_t i = 0; i < op.results.size(); ++i)
      Set(op.results[i], {IsCarry(op, i) ? Flow::kSoFar : Flow::kFrames, 0, *clock});
    return Treatment{.kind = Treatment::kScan, .clock = *clock};
  }

  std::optional<Treatment> LastSteps(const Instruction& op) {
    if (op.op != Op::kSlice) return std::nullopt;
    const Value x = op.operands[0];
    const int64_t axis = found_[x].axis;
    const std::optional<int64_t> frames =
        (x.size(axis) - op.as<ir::Strided>().start[axis]).constant();
    if (!frames || (x.size(axis).constant() && op.result().size(axis) != 1)) return std::nullopt;
    SetSoFar(op);
    return Treatment{.kind = Treatment::kLatest, .frames = frames};
  }

  static std::optional<Reach> ReachOfPad(const Instruction& pad, int64_t axis) {
    const auto& [low, high] = pad.as<ir::Padding>();
    const std::optional<double> fill = ir::ConstantValue(pad.operands[1]);
    if (high[axis] != 0 || !low[axis].constant() || !fill) return std::nullopt;
    return Reach{.source = pad.operands[0], .lead = low[axis].most(), .fill = *fill};
  }

  static std::optional<Reach> ReachOfSlice(const Instruction& slice, int64_t axis) {
    const ir::Dim& start = slice.as<ir::Strided>().start[axis];
    const int64_t stride = slice.as<ir::Strided>().strides[axis];
    const ir::Dim rest = slice.operands[0].size(axis) - start, taken = slice.result().size(axis);
    const std::optional<int64_t> wait =
        taken == CeilDivide(rest, stride) ? 0 : (rest - (taken - 1) * stride - 1).constant();
    if (!start.constant() || !wait) return std::nullopt;
    return Reach{
        .source = slice.operands[0], .stride = stride, .lead = -start.most(), .wait = *wait};
  }

  // It takes in a padding of time alone that comes just before it, as a causal convolution has.
  static std::optional<Reach> ReachOfWindow(const Instruction& op, int64_t axis) {
    const auto& at = op.as<ir::Window>();
    const int64_t spatial = axis - 1;
    if (spatial < 0 || spatial >= std::ssize(at.strides)) return std::nullopt;
    const ir::Dim& low = at.low[spatial];
    if (at.high[spatial] != 0 || !low.constant() || (low != 0 && IsPool(op.op)))
      return std::nullopt;
    Reach reach = {.source = op.operands[0], .lead = low.most()};
    if (const Instruction* pad = reach.source.ProducedBy(Op::kPad); pad != nullptr && low == 0) {
      const Value x = pad->operands[0];
      if (reach.source.type() == x.type().WithSize(axis, reach.source.size(axis)))
        reach = ReachOfPad(*pad, axis).value_or(reach);
    }
    reach.stride = at.strides[spatial];
    reach.taps = IsPool(op.op) ? at.size[spatial] : op.operands[1].shape()[spatial];
    reach.dilation = at.dilation(spatial);
    return reach;
  }

  std::optional<Treatment> Window(const Instruction& op) {
    if (!Is(Flow::kFrames, op.operands[0]) ||
        (op.operands.size() > 1 && Is(Flow::kFrames, op.operands[1])))
      return std::nullopt;
    const int64_t axis = found_[op.operands[0]].axis;
    std::optional<Reach> reach;
    if (op.op == Op::kPad) reach = ReachOfPad(op, axis);
    if (op.op == Op::kSlice) reach = ReachOfSlice(op, axis);
    if (op.op == Op::kConv || op.op == Op::kMaxPool || op.op == Op::kAvgPool)
      reach = ReachOfWindow(op, axis);
    if (!reach) return std::nullopt;
    const auto [period, first] = found_[reach->source].clock;
    const Clock clock = {period * reach->stride, first + (reach->history() - reach->lead) * period};
    Set(op.result(), {Flow::kFrames, axis, clock});
    return Treatment{Treatment::kWindow, *reach, clock};
  }

  // At a fixed length it covers the latest frames instead, as it did in training.
  std::optional<Treatment> Running(const Instruction& op) {
    if (!IsReduction(op.op) || !HasSymbols(op)) return std::nullopt;
    SetSoFar(op);
    return Treatment{.kind = Treatment::kRunning, .clock = found_[op.operands[0]].clock};
  }

  Treatment Count(const Instruction& op) {
    for (const auto& [length, clock] : lengths_) {
      const std::optional<ir::Dim> factor = ExactQuotient(op.as<ir::Measure>().size, length);
      if (!factor || !factor->constant()) continue;
      SetSoFar(op);
      return {.kind = Treatment::kCount, .clock = clock, .factor = factor->most()};
    }
    RefuseToStream(op);
  }

  const ir::Function& whole_;
  TimeFlow found_;
  std::vector<std::pair<ir::Dim, Clock>> lengths_;  // In a whole sequence. The input's is first.
};

}  // namespace

TimeFlow FollowTime(const ir::Function& whole, const std::vector<int64_t>& time_axes) {
  return Follower(whole, time_axes).Follow();
}

std::optional<OperandAxes> AxesBehind(const Instruction& op, size_t result, int64_t axis) {
  const Value y = op.results[result];
  const ir::IndexMap map = IndexMapOf(op, result);
  for (int64_t own = 0; map.keeps_positions && own < op.operands[0].rank(); ++own) {
    const Value x = op.operands[0];
    if (x.size(own) == y.size(axis) && SizeBefore(x, own) == SizeBefore(y, axis))
      return OperandAxes{own};
  }
  if (IsControlFlow(op.op) || axis >= std::ssize(map.axes)) return std::nullopt;
  const std::optional<ir::Accesses>& accesses = map.axes[axis];
  if (!accesses) return std::nullopt;
  OperandAxes axes;
  for (const std::optional<ir::Access>& access : *accesses) {
    const Value x = op.operands[axes.size()];
    if (access && (!access->is_same_index() || x.size(access->axis) != y.size(axis)))
      return std::nullopt;
    axes.push_back(access ? std::optional(access->axis) : std::nullopt);
  }
  return axes;
}

void RefuseToStream(const Instruction& op) {
  throw Error(fmt::format(
      "{:?} cannot stream: its {} needs later steps of the sequence, or all of them at once. Use "
      "causal or valid padding, and recurrent layers that go forwards.",
      op.scope, Name(op.op)));
}

}  // namespace kerf::aot
