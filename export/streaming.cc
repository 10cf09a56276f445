#include "export/streaming.h"

#include <fmt/format.h>

#include <bit>
#include <map>
#include <ranges>

#include "base/limits.h"
#include "export/time_flow.h"
#include "ir/builder.h"
#include "ir/control_flow.h"
#include "ir/reduction.h"
#include "ir/rewriter.h"
#include "ir/symbols.h"
#include "passes/dead_code.h"
#include "passes/differentiate.h"

namespace kerf::aot {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;
using Values = std::vector<Value>;

Value MoveAxis(Value x, int64_t from, int64_t to) {
  ir::Dims order = ir::AxesBesides(x.rank(), {from});
  order.insert(order.begin() + to, from);
  return Transpose(x, order);
}

Value Larger(Value x, double least) { return Apply(Op::kMax, {x, ScalarLike(x, least)}); }

class Streamer {
 public:
  Streamer(const ir::Function& whole, TimeFlow time, Variables variables, int64_t longest_chunk)
      : whole_(whole),
        time_(std::move(time)),
        variables_(std::move(variables)),
        chunk_(ir::Dim::Symbol("chunk", longest_chunk)),
        mapped_(whole.value_count()) {}

  StreamingStep Stream() && {
    for (const auto& [x, name, is_variable] : whole_.parameters()) {
      const ir::Type type =
          time_[x].kind == Flow::kFrames ? x.type().WithSize(time_[x].axis, chunk_) : x.type();
      mapped_[x.id()] =
          is_variable ? function_->AddVariable(type, name) : function_->AddInput(type, name);
    }
    const Value before = AddState(Array::Zeros({}, DType::kInt64));
    const Value after = before + ValueOfSize(*function_, chunk_);
    function_->AddUpdate(before, after);
    const std::vector<const Instruction*> needed = Needed();
    // A size that is computed may fail the run, and only after the last such can a ring change in
    // place.
    ticks_[Clock()] = {before, after, chunk_};
    for (const Instruction* op : needed)
      AddTicks(time_.treatments[op->position].clock, before, after);
    for (const Instruction* op : needed) {
      function_->set_scope(op->scope);
      const Values results = Emit(*op, time_.treatments[op->position]);
      for (size_t i = 0; i < results.size(); ++i) mapped_[op->results[i].id()] = results[i];
    }
    std::vector<int64_t> axes;
    for (const Value y : whole_.results()) {
      function_->AddResult(Mapped(y));
      axes.push_back(time_[y].kind == Flow::kFrames ? time_[y].axis : -1);
    }
    for (const auto& [variable, value] : whole_.updates())
      function_->AddUpdate(Mapped(variable), Mapped(value));
    return {{passes::RemoveDeadCode(*function_), std::move(variables_)}, axes};
  }

 private:
  // How many frames of a clock there were before this chunk, and are after it.
  struct Ticks {
    Value before, after;
    ir::Dim count;
  };

  // Time comes first in it, and its length is a power of two.
  struct Ring {
    Value frames;

    Value Wrapped(Value places) const {
      const Value mask = ScalarLike(places, static_cast<double>(frames.shape()[0] - 1));
      return Convert(Apply(Op::kAnd, {places, mask}), DType::kInt32);
    }
    // start + offsets, where the first is i64.
    Value Places(Value start, Value offsets) const { return Wrapped(Wrapped(start) + offsets); }
  };

  // In program order, without a padding that its convolution has taken in.
  std::vector<const Instruction*> Needed() const {
    std::vector<bool> is_read(whole_.value_count());
    for (const Value y : whole_.results()) is_read[y.id()] = true;
    for (const ir::Update& update : whole_.updates()) is_read[update.value.id()] = true;
    std::vector<const Instruction*> needed;
    for (const Instruction& op : std::views::reverse(whole_.instructions())) {
      if (std::ranges::none_of(op.results, [&](Value y) { return is_read[y.id()]; })) continue;
      needed.push_back(&op);
      Values read = op.operands;
      if (const Value source = time_.treatments[op.position].reach.source) read[0] = source;
      for (const Value x : read) is_read[x.id()] = true;
    }
    std::ranges::reverse(needed);
    return needed;
  }

  Value AddState(const Array& initial) {
    variables_.push_back(std::make_shared<runtime::Storage>(initial));
    return function_->AddVariable({initial.dtype(), initial.shape()},
                                  fmt::format("history{}", variables_.size()));
  }

  void AddTicks(const Clock& clock, Value steps_before, Value steps_after) {
    if (ticks_.contains(clock)) return;
    const auto frames = [&](Value steps) {
      const auto period = static_cast<double>(clock.period);
      const Value complete =
          Larger(steps + (period - static_cast<double>(clock.first)), 0) / period;
      // Padding comes with the first chunk.
      return Select(Equal(steps, ZerosLike(steps)), steps, complete);
    };
    const int64_t bound =
        ir::CeilDivide(chunk_.most() + std::max<int64_t>(1 - clock.first, 0), clock.period);
    const Ticks ticks = {frames(steps_before), frames(steps_after),
                         ir::Dim::Symbol(fmt::format("frames{}", ticks_.size()), bound)};
    Range(ticks.after - ticks.before, ticks.count);
    ticks_[clock] = ticks;
  }

  Value Counting(const ir::Dim& count) {
    return Iota(*function_, ir::Type::Of(DType::kInt32, {count}), {0});
  }

  // A value that has the length of the whole sequence has no counterpart of its own.
  Value Mapped(Value x) const {
    if (!mapped_[x.id()]) RefuseToStream(*x.producer());
    return mapped_[x.id()];
  }

  // A timeless value is made anew, with `count` frames.
  Values OperandsAlong(const Instruction& op, const OperandAxes& axes, const ir::Dim& count) {
    Values operands;
    for (const Value x : op.operands) {
      const std::optional<int64_t> axis = axes[operands.size()];
      const bool is_stretched = axis && time_[x].kind == Flow::kTimeless;
      operands.push_back(is_stretched ? OnFrames(*x.producer(), {*axis}, count)[0] : Mapped(x));
    }
    return operands;
  }

  // `axes` has the axis of time of each result.
  Values OnFrames(const Instruction& op, const ir::Dims& axes, const ir::Dim& count) {
    std::vector<ir::Type> types;
    for (const Value y : op.results) types.push_back(y.type().WithSize(axes[types.size()], count));
    const OperandAxes behind = AxesBehind(op, 0, axes[0]).value_or(OperandAxes(op.operands.size()));
    return Clone(op, *function_, OperandsAlong(op, behind, count), {.types = types});
  }

  // It has the frames of this chunk, and at least `history` before them.
  Ring Remember(Value x, int64_t history, double fill = 0) {
    const Ticks& ticks = ticks_.at(time_[x].clock);
    const Value frames = MoveAxis(Mapped(x), time_[x].axis, 0);
    limits::CheckCount("frames of history in a layer", history, limits::kWindowSize / 2);
    Shape shape = frames.bounds();
    shape[0] = static_cast<int64_t>(std::bit_ceil<uint64_t>(history + ticks.count.most()));
    const Ring ring = {AddState(Array::Full(shape, fill, x.dtype()))};
    const Value written = Scatter(Op::kScatterSet, ring.frames, frames,
                                  {ring.Places(ticks.before, Counting(ticks.count))}, {});
    function_->AddUpdate(ring.frames, written);
    return {written};
  }

  Values Emit(const Instruction& op, const Treatment& how) {
    const Ticks& ticks = ticks_.at(how.clock);
    switch (how.kind) {
      case Treatment::kEachFrame: {
        ir::Dims axes;
        for (const Value y : op.results) axes.push_back(time_[y].axis);
        return OnFrames(op, axes, ticks.count);
      }
      case Treatment::kWindow:
        return {Window(op, how.reach, ticks)};
      case Treatment::kScan:
        return Scan(op, ticks);
      case Treatment::kRunning:
        return {Running(op, ticks)};
      case Treatment::kCount:  // A mean of no frames is zero.
        return {Larger(ticks.after, 1) * static_cast<double>(how.factor)};
      case Treatment::kLatest:
        return OnLatest(op, how.frames);
      case Treatment::kAsItIs:
        break;
    }
    Values operands;
    for (const Value x : op.operands) operands.push_back(mapped_[x.id()]);
    if (HasSymbols(op) || std::ranges::count(operands, Value()) > 0) return {};
    return Clone(op, *function_, operands);
  }

  // For each new frame, its taps, each with the source's other axes.
  Value Taps(const Reach& reach, const Ticks& ticks) {
    if (reach.history() == 0 && reach.stride == 1 && reach.lead == 0) {
      const Value frames = MoveAxis(Mapped(reach.source), time_[reach.source].axis, 0);
      ir::Sizes sizes = frames.sizes();
      sizes.insert(sizes.begin() + 1, 1);
      return Reshape(frames, sizes);
    }
    const Ring ring = Remember(reach.source, reach.history(), reach.fill);
    const auto stride = static_cast<double>(reach.stride);
    const Value offsets = Reshape(Counting(ticks.count) * stride, {ticks.count, 1}) +
                          Counting(reach.taps) * static_cast<double>(reach.dilation);
    return Gather(ring.frames,
                  ring.Places(ticks.before * stride - static_cast<double>(reach.lead), offsets), 0);
  }

  Value Window(const Instruction& op, const Reach& reach, const Ticks& ticks) {
    const int64_t axis = time_[op.result()].axis;
    const Value taps = Taps(reach, ticks);

    if (op.op == Op::kConv && op.operands[1].rank() == 3) {
      return MoveAxis(Dot(taps, Mapped(op.operands[1]),
                          {.lhs_contract = {1, 3}, .rhs_contract = {0, 1}}, op.result().dtype()),
                      0, axis);
    }
    Values operands = {{}};
    if (op.operands.size() > 1) operands.push_back(Mapped(op.operands[1]));
    ir::Attributes attributes = op.attributes;
    const ir::Type wanted = op.result().type().WithSize(axis, ticks.count);
    if (auto* const window = std::get_if<ir::Window>(&attributes)) {
      // Each frame becomes a sample, whose one window is its taps.
      window->strides[axis - 1] = 1;
      window->low[axis - 1] = 0;
      if (!window->dilations.empty()) window->dilations[axis - 1] = 1;
      ir::Sizes samples = op.operands[0].sizes(), frames = wanted.sizes();
      samples[0] = samples[0] * ticks.count;
      samples[axis] = reach.taps;
      operands[0] = Reshape(MoveAxis(taps, 1, axis + 1), samples);
      frames.erase(frames.begin() + axis);
      const Value y = Clone(op, *function_, operands, {.attributes = attributes})[0];
      return MoveAxis(Reshape(y, ir::Join({ticks.count}, frames)), 0, axis);
    }
    if (auto* const padding = std::get_if<ir::Padding>(&attributes)) padding->low[axis] = 0;
    if (auto* const slice = std::get_if<ir::Strided>(&attributes))
      slice->start[axis] = 0, slice->strides[axis] = 1;
    ir::Sizes frames = taps.sizes();
    frames.erase(frames.begin() + 1);
    operands[0] = MoveAxis(Reshape(taps, frames), 0, axis);
    return Clone(op, *function_, operands, {.attributes = attributes, .types = {{wanted}}})[0];
  }

  Values Scan(const Instruction& op, const Ticks& ticks) {
    OperandAxes axes(op.operands.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      if (IsSequence(op, i)) axes[i] = 0;
    }
    Values operands = OperandsAlong(op, axes, ticks.count), kept;
    for (size_t i = 0; IsCarry(op, i); ++i) {
      kept.push_back(AddState(Array::Zeros(operands[i].shape(), operands[i].dtype())));
      operands[i] = Select(Equal(ticks.before, ZerosLike(ticks.before)), operands[i], kept[i]);
    }
    const Values results = Clone(op, *function_, operands,
                                 {.attributes = ir::Recurrence{CarryCount(op), ticks.count}});
    for (size_t i = 0; i < kept.size(); ++i) function_->AddUpdate(kept[i], results[i]);
    return results;
  }

  // Floats are kept as doubles, so that a long sum does not drift.
  Value Running(const Instruction& op, const Ticks& ticks) {
    const Value part = Clone(op, *function_, {Mapped(op.operands[0])})[0];
    const DType dtype = IsFloat(part.dtype()) ? DType::kFloat64 : part.dtype();
    const Value kept = AddState(Array::Zeros(part.shape(), dtype)), wide = Convert(part, dtype);
    const Value total = Select(Equal(ticks.before, ZerosLike(ticks.before)), wide,
                               Apply(Combiner(op.op), {kept, wide}));
    function_->AddUpdate(kept, total);
    return Convert(total, part.dtype());
  }

  Value Latest(Value x, int64_t count) {
    Value& latest = latest_[{x.id(), count}];
    if (latest) return latest;
    const Ring ring = Remember(x, count);
    const Value start = ticks_.at(time_[x].clock).after - static_cast<double>(count);
    return latest = MoveAxis(Gather(ring.frames, ring.Places(start, Counting(count)), 0), 0,
                             time_[x].axis);
  }

  Values OnLatest(const Instruction& op, std::optional<int64_t> frames) {
    Values operands;
    for (const Value x : op.operands) {
      const bool has_frames = time_[x].kind == Flow::kFrames;
      operands.push_back(has_frames ? Latest(x, frames.value_or(x.shape()[time_[x].axis]))
                                    : Mapped(x));
    }
    ir::Attributes attributes = op.attributes;
    if (frames) std::get<ir::Strided>(attributes).start[time_[op.operands[0]].axis] = 0;
    return Clone(op, *function_, operands, {.attributes = attributes});
  }

  const ir::Function& whole_;
  const TimeFlow time_;
  Variables variables_;
  const ir::Dim chunk_;
  std::unique_ptr<ir::Function> function_ = std::make_unique<ir::Function>();
  Values mapped_;  // By the ids of the whole program's values.
  std::map<Clock, Ticks> ticks_;
  std::map<std::pair<int, int64_t>, Value> latest_;
};

}  // namespace

StreamingStep MakeStreaming(const ExportedStep& whole, const std::vector<int64_t>& time_axes,
                            int64_t longest_chunk) {
  const std::unique_ptr<ir::Function> live =
      passes::RemoveDeadCode(*passes::Differentiate(*whole.function));
  StreamingStep streaming =
      Streamer(*live, FollowTime(*live, time_axes), whole.variables, longest_chunk).Stream();
  streaming.step.batch = whole.batch;
  return streaming;
}

}  // namespace kerf::aot
