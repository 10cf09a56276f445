#include "passes/slice_batch.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "ir/builder.h"
#include "ir/cost.h"
#include "ir/remarks.h"
#include "ir/rewriter.h"
#include "ir/scan.h"
#include "passes/dead_code.h"
#include "passes/division.h"
#include "passes/invariance.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;
using Values = std::vector<Value>;

// A slice's activations outweigh the weights that it reads and the terms that it writes by so much.
constexpr int64_t kActivationsPerWeight = 4;
// With fewer rows, a recurrent step waits for its weights.
constexpr int64_t kFewestRecurrentSamples = 8;
// Fewer take about as long as waking a thread does.
constexpr int64_t kLeastMultiplications = 1 << 18;
// Threads that share out a kernel of so few spend much of it passing its operands between them.
constexpr int64_t kShortKernel = 1 << 20;
// With slices instead, each reads all the weights, and has to do so much with each.
constexpr int64_t kUsesToHideWeight = 32;
constexpr int64_t kMostSlices = 4096;

bool IsHeavy(const Instruction& op) { return IsAnchor(op.op) || op.op == Op::kScan; }

// What runs before the slices, in each, and after them all.
struct Region {
  enum Place : uint8_t { kBefore, kInside, kAfter };

  int64_t batch;
  SampleFlow flow;
  std::vector<Place> places;  // By position.
  std::vector<const Instruction*> members;

  const Division& DivisionOf(const Instruction& member) const {
    return *flow.divisions[member.position];
  }
};

// Where samples meet on their way to a heavy op, as in a count of those that a mask lets through,
// all that leads up to it must come first. By position.
std::vector<bool> MustComeFirst(const ir::Function& function, const SampleFlow& flow) {
  const ir::Uses uses(function);
  std::vector<bool> first(function.instructions().size()), needed(first.size());
  for (const Instruction& op : std::views::reverse(function.instructions())) {
    bool feeds = false, leads = false;
    for (const Value result : op.results) {
      for (const Instruction* user : uses.of(result)) {
        feeds |= needed[user->position];
        leads |= first[user->position];
      }
    }
    const std::optional<Division>& division = flow.divisions[op.position];
    const bool meet = division ? division->IsSum() : flow.ReadsSamples(op);
    needed[op.position] = feeds || (division && IsHeavy(op));
    first[op.position] = leads || (feeds && meet);
  }
  return first;
}

std::optional<Region> FindRegion(const ir::Function& function) {
  const auto& parameters = function.parameters();
  const auto input = std::ranges::find(parameters, false, &ir::Parameter::is_variable);
  if (input == parameters.end() || input->value.rank() == 0 || input->value.shape()[0] < 2 ||
      std::ranges::any_of(function.instructions(), CallsHost)) {
    return std::nullopt;
  }
  Region region = {input->value.shape()[0]};
  Axes axes;
  for (const auto& [x, name, is_variable] : parameters) {
    const bool leads = !is_variable && x.rank() > 0 && x.shape()[0] == region.batch;
    axes.push_back(leads ? Axis(0) : std::nullopt);
  }
  region.flow = FollowSamples(function, axes, region.batch);
  const std::vector<bool> first = MustComeFirst(function, region.flow);
  for (const Instruction& op : function.instructions()) {
    if (first[op.position] && IsHeavy(op) && region.flow.ReadsSamples(op)) {
      ir::Remarks::Add(op,
                       "The batch is not cut into slices, since its samples meet after this {}.",
                       Name(op.op));
      return std::nullopt;
    }
    const bool divides = region.flow.divisions[op.position] && !first[op.position];
    const bool waits = std::ranges::any_of(op.operands, [&](Value x) {
      const Region::Place place =
          x.producer() ? region.places[x.producer()->position] : Region::kBefore;
      return place == Region::kAfter ||
             (place == Region::kInside && (!divides || !region.flow.axes[x.id()]));
    });
    region.places.push_back(waits ? Region::kAfter : (divides ? Region::kInside : Region::kBefore));
    if (region.places.back() == Region::kInside) region.members.push_back(&op);
  }
  return region.members.empty() ? std::nullopt : std::optional(region);
}

// The fewest slices that fit the cache, or zero if it is better to leave the batch whole.
int64_t ChooseCount(const Region& region, const TilingOptions& options) {
  int64_t weights = 0, activations = 0, largest = 0, multiplications = 0, kernels = 0;
  bool recurs = false, learns = false;
  for (const Instruction* op : region.members) {
    if (!IsHeavy(*op)) continue;
    const Division& division = region.DivisionOf(*op);
    Values whole = division.IsSum() ? op->results : Values();
    for (size_t i = 0; i < op->operands.size(); ++i) {
      if (!division.operands[i]) whole.push_back(op->operands[i]);
    }
    for (const Value x : whole) {
      if (!options.Fits(x.type().bytes())) return 0;
      weights += x.type().bytes();
    }
    for (const Value result : division.IsSum() ? Values() : op->results) {
      activations += result.type().bytes();
      largest = std::max(largest, result.type().bytes());
    }
    multiplications += ir::Multiplications(*op);
    ++kernels;
    recurs |= op->op == Op::kScan;
    learns |= division.IsSum();
  }
  const bool has_short_kernels =
      multiplications <= kernels * kShortKernel &&
      multiplications >= options.threads * kUsesToHideWeight * weights / int64_t{sizeof(float)};
  const bool saves_barriers = (recurs || has_short_kernels) && options.threads > 1 &&
                              multiplications >= kLeastMultiplications;
  // Layers that only run forwards are left to TileAcrossLayers, which can cut a sample too.
  if (!saves_barriers && !((recurs || learns) && options.Spills(largest))) return 0;
  int64_t chosen = 0;
  for (int64_t count = 2; count <= std::min(region.batch, kMostSlices); ++count) {
    if (region.batch % count != 0 || !options.IsEven(count)) continue;
    const bool is_thin = activations / count < kActivationsPerWeight * weights ||
                         (recurs && region.batch / count < kFewestRecurrentSamples);
    const bool is_one_for_each_thread = saves_barriers && count == options.threads;
    if (is_thin && !is_one_for_each_thread) break;
    chosen = count;
    if (options.Fits(largest / count)) break;
  }
  return chosen;
}

// Writes ops into `target` as they are for one of `count` slices.
class Slicer {
 public:
  // Gives a part of a value that no op written so far makes.
  using Outside = std::function<Value(Value, Axis)>;

  Slicer(ir::Function& target, int64_t count, Outside outside = nullptr)
      : target_(target), count_(count), outside_(std::move(outside)) {}

  ir::Type TypeOf(Value x, Axis axis) const {
    ir::Type type = x.type();
    if (axis) type.shape[*axis] /= count_;
    return type;
  }

  Value PartOf(Value x, Axis axis) {
    const auto key = std::pair(x.id(), axis);
    if (parts_.contains(key)) return parts_[key];
    if (!IsFree(x)) return parts_[key] = outside_(x, axis);
    const Instruction& op = *x.producer();
    Write(op, {axis ? *OperandAxes(op, 0, *axis) : Axes(op.operands.size()), {axis}});
    return parts_[key];
  }

  void Write(const Instruction& op, const Division& division) {
    Values operands;
    for (size_t i = 0; i < op.operands.size(); ++i)
      operands.push_back(PartOf(op.operands[i], division.operands[i]));
    std::vector<ir::Type> types;
    for (size_t i = 0; i < op.results.size(); ++i)
      types.push_back(TypeOf(op.results[i], division.results[i]));
    const auto body = division.body ? Step(op, *division.body) : op.body;
    target_.set_scope(op.scope);
    const Values results = body
                               ? target_.Append(op.op, operands, op.attributes, types, body).results
                               : AppendOnParts(target_, op.op, operands, op.attributes, types);
    for (size_t i = 0; i < results.size(); ++i)
      parts_[{op.results[i].id(), division.results[i]}] = results[i];
  }

 private:
  std::shared_ptr<const ir::Function> Step(const Instruction& scan, const SampleFlow& flow) const {
    const ir::Function& body = *scan.body;
    auto step = std::make_shared<ir::Function>();
    Slicer slicer(*step, count_);
    for (const auto& [x, name, is_variable] : body.parameters()) {
      const ir::Type type = TypeOf(x, flow.axes[x.id()]);
      slicer.parts_[{x.id(), flow.axes[x.id()]}] =
          is_variable ? step->AddVariable(type, name) : step->AddInput(type, name);
    }
    for (const Instruction& op : body.instructions()) {
      const Division whole = {Axes(op.operands.size()), Axes(op.results.size())};
      if (flow.divisions[op.position] || !IsFree(op.result()))
        slicer.Write(op, flow.divisions[op.position].value_or(whole));
    }
    for (size_t i = 0; i < body.results().size(); ++i) {
      const Value result = body.results()[i];
      const Value like = IsCarry(scan, i) ? body.parameters()[i].value : result;
      step->AddResult(slicer.PartOf(result, flow.axes[like.id()]));
    }
    return step;
  }

  ir::Function& target_;
  const int64_t count_;
  const Outside outside_;
  std::map<std::pair<int, Axis>, Value> parts_;  // By value id.
};

// The order of axes that brings one to the front.
ir::Dims ToFront(int64_t axis, int64_t rank) {
  return ir::Join({axis}, ir::AxesBesides(rank, {axis}));
}

// The slices along a new first axis, and back.
Value Stacked(Value x, int64_t axis, int64_t count) {
  Shape shape = x.shape();
  shape[axis] /= count;
  shape.insert(shape.begin() + axis, count);
  x = ir::Reshape(x, shape);
  return axis == 0 ? x : ir::Transpose(x, ToFront(axis, x.rank()));
}

Value Unstacked(Value x, int64_t axis, const Shape& shape) {
  if (axis > 0) x = ir::Transpose(x, ir::InversePermutation(ToFront(axis, x.rank())));
  return ir::Reshape(x, shape);
}

void AppendSlices(const ir::Function& source, const Region& region, const ir::Attributes& at,
                  ir::Rewriter& rewriter) {
  ir::Function draft;
  std::map<int, Value> given;  // By the id of a parameter of the draft.
  Slicer slicer(draft, at.length, [&](Value x, Axis axis) {
    const Value part = axis ? draft.AddInput(slicer.TypeOf(x, axis)) : draft.AddVariable(x.type());
    given[part.id()] = axis ? Stacked(rewriter[x], *axis, at.length) : rewriter[x];
    return part;
  });
  const ir::Uses uses(source);
  const auto is_after = [&](auto* user) { return region.places[user->position] == Region::kAfter; };
  Values leaving;
  for (const Instruction* op : region.members) {
    rewriter.function().set_scope(op->scope);
    slicer.Write(*op, region.DivisionOf(*op));
    for (const Value result : op->results) {
      if (!uses.escapes(result) && std::ranges::none_of(uses.of(result), is_after)) continue;
      leaving.push_back(result);
      draft.AddResult(slicer.PartOf(result, region.flow.axes[result.id()]));
    }
  }
  if (leaving.empty()) return;

  std::vector<ir::Parameter> parameters = draft.parameters();
  std::ranges::stable_sort(parameters, {}, &ir::Parameter::is_variable);
  ir::Rewriter body(draft, parameters);
  for (const Instruction& op : draft.instructions()) body.Keep(op);
  Values operands;
  for (const ir::Parameter& parameter : parameters) operands.push_back(given[parameter.value.id()]);
  ir::Function& target = rewriter.function();
  target.set_scope("");
  const Values made = target.Append(Op::kScan, operands, at, {}, body.Finish()).results;
  for (size_t i = 0; const Value x : leaving) {
    target.set_scope(x.producer()->scope);
    const Axis axis = region.flow.axes[x.id()];
    rewriter.Replace(x, axis ? Unstacked(made[i], *axis, x.shape()) : ir::Sum(made[i], {0}));
    ++i;
  }
}

std::unique_ptr<ir::Function> Slice(const ir::Function& function, const Region& region,
                                    int64_t count, int threads) {
  ir::Rewriter rewriter(function);
  const auto keep = [&](Region::Place place) {
    for (const Instruction& op : function.instructions()) {
      if (region.places[op.position] == place) rewriter.Keep(op);
    }
  };
  keep(Region::kBefore);
  const int64_t tasks = threads > 1 ? std::min<int64_t>(threads, count) : 0;
  AppendSlices(function, region, {.length = count, .tasks = tasks}, rewriter);
  keep(Region::kAfter);
  return RemoveDeadCode(*rewriter.Finish());
}

}  // namespace

std::unique_ptr<ir::Function> SliceBatch(const ir::Function& function,
                                         const TilingOptions& options) {
  const std::optional<Region> region =
      options.cache_bytes > 0 ? FindRegion(function) : std::nullopt;
  const int64_t count = region ? ChooseCount(*region, options) : 0;
  if (count == 0) return ir::Copy(function);
  ir::Remarks::Add(*region->members.front(),
                   "From here {} ops run on {} slices of the batch, each by itself, since no layer "
                   "couples the samples.",
                   region->members.size(), count);
  return Slice(function, *region, count, options.threads);
}

std::unique_ptr<ir::Function> SliceBatchInto(const ir::Function& function, int64_t count,
                                             int threads) {
  const std::optional<Region> region = FindRegion(function);
  return region && region->batch % count == 0 ? Slice(function, *region, count, threads) : nullptr;
}

}  // namespace kerf::passes
