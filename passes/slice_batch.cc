#include "passes/slice_batch.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "ir/builder.h"
#include "ir/control_flow.h"
#include "ir/cost.h"
#include "ir/remarks.h"
#include "ir/rewriter.h"
#include "ir/symbols.h"
#include "passes/dead_code.h"
#include "passes/invariance.h"
#include "passes/sample_flow.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;
using Values = std::vector<Value>;

// Bounds the search for a number of slices.
constexpr int64_t kMostSlices = 4096;

bool IsHeavy(const Instruction& op) {
  return IsAnchor(op.op) || Has(op.op, ir::kAttends) || op.op == Op::kScan;
}

// What runs before the slices, in each, and after them all.
struct Region {
  enum Place : uint8_t { kBefore, kInside, kAfter };

  int64_t batch;
  SampleFlow flow;
  std::vector<Place> places;  // By position.
  std::vector<const Instruction*> members;

  Partition Into(int64_t count) const { return {batch, ir::CeilDivide(batch, count)}; }
  const Cut& CutOf(const Instruction& member) const { return *flow.cuts[member.position]; }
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
    const std::optional<Cut>& cut = flow.cuts[op.position];
    const bool meet = cut ? cut->IsSum() : flow.ReadsSamples(op);
    needed[op.position] = feeds || (cut && IsHeavy(op));
    first[op.position] = leads || (feeds && meet);
  }
  return first;
}

std::optional<Region> FindRegion(const ir::Function& function) {
  const auto& parameters = function.parameters();
  const auto input = std::ranges::find(parameters, false, &ir::Parameter::is_variable);
  if (input == parameters.end() || input->value.rank() == 0 || input->value.shape()[0] < 2 ||
      std::ranges::any_of(function.instructions(), CallsHost) ||
      std::ranges::any_of(function.instructions(), ir::ComputesSize)) {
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
      ir::Remarks::Add(
          op,
          "The batch is not cut into slices that stay in the cache, since a later layer mixes its "
          "samples, as batch normalization does in training. The {} here must see all of them "
          "first. In place of batch normalization, layer or group normalization would allow "
          "slices.",
          Name(op.op));
      return std::nullopt;
    }
    const bool splits = region.flow.cuts[op.position] && !first[op.position];
    const bool waits = std::ranges::any_of(op.operands, [&](Value x) {
      const Region::Place place =
          x.producer() ? region.places[x.producer()->position] : Region::kBefore;
      return place == Region::kAfter ||
             (place == Region::kInside && (!splits || !region.flow.axes[x.id()]));
    });
    region.places.push_back(waits ? Region::kAfter : (splits ? Region::kInside : Region::kBefore));
    if (region.places.back() == Region::kInside) region.members.push_back(&op);
  }
  return region.members.empty() ? std::nullopt : std::optional(region);
}

// The fewest slices that fit the cache, or zero if it is better to leave the batch whole.
int64_t ChooseCount(const Region& region, const ir::Machine& machine) {
  int64_t weights = 0, activations = 0, largest = 0, multiplications = 0, kernels = 0;
  bool recurs = false, learns = false;
  for (const Instruction* op : region.members) {
    if (!IsHeavy(*op)) continue;
    const Cut& cut = region.CutOf(*op);
    Values whole = cut.IsSum() ? op->results : Values();
    for (size_t i = 0; i < op->operands.size(); ++i) {
      if (!cut.operands[i]) whole.push_back(op->operands[i]);
    }
    for (const Value x : whole) {
      if (!machine.Fits(x.type().bytes())) return 0;
      weights += x.type().bytes();
    }
    for (const Value result : cut.IsSum() ? Values() : op->results) {
      activations += result.type().bytes();
      largest = std::max(largest, result.type().bytes());
    }
    multiplications += ir::Multiplications(*op);
    ++kernels;
    recurs |= op->op == Op::kScan;
    learns |= cut.IsSum();
  }
  const bool has_short_kernels =
      multiplications <= kernels * machine.costs.short_kernel_multiplications &&
      multiplications >=
          machine.threads * machine.costs.uses_to_hide_weight * weights / int64_t{sizeof(float)};
  const bool saves_barriers = (recurs || has_short_kernels) && machine.threads > 1 &&
                              multiplications >= machine.costs.least_multiplications_per_task;
  // Layers that only run forwards are left to TileAcrossLayers, which can cut a sample too.
  if (!saves_barriers && !((recurs || learns) && machine.Spills(largest))) return 0;
  const auto fewest = [&](bool may_be_ragged) {
    int64_t chosen = 0;
    for (int64_t count = 2; count <= std::min(region.batch, kMostSlices); ++count) {
      const Partition slices = region.Into(count);
      if (slices.count() != count || (slices.is_ragged() && !may_be_ragged) ||
          !machine.IsEven(count))
        continue;
      const bool is_thin = activations / count < machine.costs.activations_per_weight * weights ||
                           (recurs && slices.size < machine.costs.fewest_recurrent_samples);
      const bool is_one_for_each_thread = saves_barriers && count == machine.threads;
      if (is_thin && !is_one_for_each_thread) break;
      chosen = count;
      if (machine.Fits(largest / count)) break;
    }
    return chosen;
  };
  const int64_t equal = fewest(false), ragged = fewest(true);
  return ragged > machine.costs.ragged_part_factor * equal ? ragged : equal;
}

// The type of `x` for so many of the batch's samples.
ir::Type SliceType(Value x, Axis axis, int64_t batch, int64_t samples) {
  return axis ? x.type().WithSize(*axis, x.shape()[*axis] / batch * samples) : x.type();
}

// Writes ops into `target` as they are for a slice of so many samples.
class Slicer {
 public:
  // Gives a part of a value that no op written so far makes.
  using Outside = std::function<Value(Value, Axis)>;

  Slicer(ir::Function& target, int64_t batch, int64_t samples, Outside outside = nullptr)
      : target_(target), batch_(batch), samples_(samples), outside_(std::move(outside)) {}

  ir::Type TypeOf(Value x, Axis axis) const { return SliceType(x, axis, batch_, samples_); }

  Value PartOf(Value x, Axis axis) {
    const auto key = std::pair(x.id(), axis);
    if (parts_.contains(key)) return parts_[key];
    if (!IsFree(x)) return parts_[key] = outside_(x, axis);
    const Instruction& op = *x.producer();
    Write(op, {axis ? *OperandAxes(op, 0, *axis, batch_) : Axes(op.operands.size()), {axis}});
    return parts_[key];
  }

  void Write(const Instruction& op, const Cut& cut) {
    target_.set_scope(op.scope);
    Values operands;
    for (size_t i = 0; i < op.operands.size(); ++i)
      operands.push_back(PartOf(op.operands[i], cut.operands[i]));
    std::vector<ir::Type> types;
    for (size_t i = 0; i < op.results.size(); ++i)
      types.push_back(TypeOf(op.results[i], cut.results[i]));
    const ir::Regions regions = cut.body ? ir::Regions{SlicedBody(op, *cut.body)} : op.regions;
    const Values results = Clone(op, target_, operands, {.types = types, .regions = regions});
    for (size_t i = 0; i < results.size(); ++i)
      parts_[{op.results[i].id(), cut.results[i]}] = results[i];
  }

 private:
  std::shared_ptr<const ir::Function> SlicedBody(const Instruction& scan,
                                                 const SampleFlow& flow) const {
    const ir::Function& body = scan.body();
    auto sliced = std::make_shared<ir::Function>();
    Slicer slicer(*sliced, batch_, samples_);
    for (const auto& [x, name, is_variable] : body.parameters()) {
      const ir::Type type = TypeOf(x, flow.axes[x.id()]);
      slicer.parts_[{x.id(), flow.axes[x.id()]}] =
          is_variable ? sliced->AddVariable(type, name) : sliced->AddInput(type, name);
    }
    for (const Instruction& op : body.instructions()) {
      const Cut whole = {Axes(op.operands.size()), Axes(op.results.size())};
      if (flow.cuts[op.position] || !IsFree(op.result()))
        slicer.Write(op, flow.cuts[op.position].value_or(whole));
    }
    for (size_t i = 0; i < body.results().size(); ++i) {
      const Value result = body.results()[i];
      const Value like = IsCarry(scan, i) ? body.parameters()[i].value : result;
      sliced->AddResult(slicer.PartOf(result, flow.axes[like.id()]));
    }
    return sliced;
  }

  ir::Function& target_;
  const int64_t batch_, samples_;
  const Outside outside_;
  std::map<std::pair<int, Axis>, Value> parts_;  // By value id.
};

// The slices of a value along one of its later axes, laid one after another, and back.
class Stacking {
 public:
  Stacking(const ir::Type& whole, int64_t axis, Partition samples)
      : whole_(whole),
        axis_(axis),
        places_{whole.shape[axis], whole.shape[axis] / samples.extent * samples.size},
        equal_(whole.sizes()) {
    equal_[axis] = places_.size;
    equal_.insert(equal_.begin() + axis, places_.extent / places_.size);
  }

  ir::Type stacked() const {
    return ir::Type::Of(whole_.dtype, places_.is_ragged() ? ir::Sizes{ProductOf(whole_.sizes())}
                                                          : ir::Pick(equal_, Order()));
  }

  Value Stack(Value x) const {
    const Value equal = ir::SliceAxis(x, axis_, 0, EqualPlaces());
    const Value slices = ir::Transpose(ir::Reshape(equal, equal_), Order());
    if (!places_.is_ragged()) return slices;
    const Value last = ir::SliceAxis(x, axis_, EqualPlaces(), places_.extent);
    return ir::Concatenate({Flat(slices), Flat(last)}, 0);
  }

  Value Unstack(Value x) const {
    const ir::Dim split = ProductOf(equal_);
    const Value slices = places_.is_ragged() ? ir::SliceAxis(x, 0, 0, split) : x;
    ir::Sizes shape = whole_.sizes();
    shape[axis_] = EqualPlaces();
    const Value equal = ir::Reshape(ir::Transpose(ir::Reshape(slices, ir::Pick(equal_, Order())),
                                                  ir::InversePermutation(Order())),
                                    shape);
    if (!places_.is_ragged()) return equal;
    shape[axis_] = places_.last_size();
    const Value last = ir::Reshape(ir::SliceAxis(x, 0, split, x.size(0)), shape);
    return ir::Concatenate({equal, last}, axis_);
  }

 private:
  static Value Flat(Value x) { return ir::Reshape(x, {ProductOf(x.sizes())}); }
  int64_t EqualPlaces() const { return places_.extent / places_.size * places_.size; }
  // Brings the axis that counts slices to the front.
  ir::Dims Order() const { return ir::Join({axis_}, ir::AxesBesides(std::ssize(equal_), {axis_})); }

  const ir::Type& whole_;
  const int64_t axis_;
  const Partition places_;
  ir::Sizes equal_;  // Of all the slices that are of one size, with an axis that counts them.
};

// What the region makes that is needed after it.
Values Leaving(const ir::Function& source, const Region& region) {
  const ir::Uses uses(source);
  const auto is_after = [&](auto* user) { return region.places[user->position] == Region::kAfter; };
  Values leaving;
  for (const Instruction* op : region.members) {
    for (const Value x : op->results) {
      if (uses.escapes(x) || std::ranges::any_of(uses.of(x), is_after)) leaving.push_back(x);
    }
  }
  return leaving;
}

void AppendSlices(const ir::Function& source, const Region& region, Partition slices, int threads,
                  ir::Rewriter& rewriter) {
  const Values leaving = Leaving(source, region);
  if (leaving.empty()) return;
  const auto axis_of = [&](Value x) { return region.flow.axes[x.id()]; };
  const auto stacking = [&](Value x, int64_t axis) { return Stacking(x.type(), axis, slices); };

  ParallelLoop loop(rewriter.function(), slices);
  const auto body = [&](int64_t samples) {
    Slicer slicer(loop.region(), region.batch, samples, [&](Value x, Axis axis) {
      if (!axis) return loop.Whole(rewriter[x]);
      return loop.Part(SliceType(x, axis, region.batch, samples), [&] {
        return axis == 0 ? rewriter[x] : stacking(x, *axis).Stack(rewriter[x]);
      });
    });
    for (const Instruction* op : region.members) slicer.Write(*op, region.CutOf(*op));
    Values results;
    for (const Value x : leaving) results.push_back(slicer.PartOf(x, axis_of(x)));
    return results;
  };

  std::vector<ir::Type> types;
  for (const Value x : leaving) {
    const Axis axis = axis_of(x);
    const ir::Type partial_sums =
        ir::Type::Of(x.dtype(), ir::Join<ir::Dim>({slices.count()}, x.sizes()));
    types.push_back(!axis ? partial_sums : (axis == 0 ? x.type() : stacking(x, *axis).stacked()));
  }
  const Values made =
      std::move(loop).Append(body, types, std::min<int64_t>(threads, slices.count()), "");
  for (size_t i = 0; const Value x : leaving) {
    rewriter.function().set_scope(x.producer()->scope);
    const Value all = made[i++];
    const Axis axis = axis_of(x);
    rewriter.Replace(
        x, !axis ? ir::Sum(all, {0}) : (axis == 0 ? all : stacking(x, *axis).Unstack(all)));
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
  AppendSlices(function, region, region.Into(count), threads, rewriter);
  keep(Region::kAfter);
  return RemoveDeadCode(*rewriter.Finish());
}

}  // namespace

std::unique_ptr<ir::Function> SliceBatch(const ir::Function& function, const ir::Machine& machine) {
  const std::optional<Region> region =
      machine.cache_bytes > 0 ? FindRegion(function) : std::nullopt;
  const int64_t count = region ? ChooseCount(*region, machine) : 0;
  if (count == 0) return ir::Copy(function);
  ir::Remarks::Add(*region->members.front(),
                   "From here {} ops run on {} slices of the batch, each by itself, since no layer "
                   "couples the samples.",
                   region->members.size(), count);
  return Slice(function, *region, count, machine.threads);
}

std::unique_ptr<ir::Function> SliceBatchInto(const ir::Function& function, int64_t count,
                                             int threads) {
  const std::optional<Region> region = FindRegion(function);
  return region && region->Into(count).count() == count ? Slice(function, *region, count, threads)
                                                        : nullptr;
}

}  // namespace kerf::passes
