#include "passes/tile_layers.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <ranges>
#include <vector>

#include "ir/builder.h"
#include "ir/control_flow.h"
#include "ir/cost.h"
#include "ir/remarks.h"
#include "ir/rewriter.h"
#include "ir/widening.h"
#include "passes/dead_code.h"
#include "passes/footprint.h"
#include "passes/parts.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

// The tiles' places are listed in a table.
constexpr int64_t kLongestAxis = 1 << 24;

ir::Type TileType(Value x, const Footprint& footprint, int64_t rows) {
  return x.type().WithSize(footprint.axis, footprint.Size(rows));
}

// Instructions that are run tile by tile. Only the last one's result leaves them.
struct Group {
  struct Member {
    const Instruction* op;
    Footprint footprint;
  };
  std::map<int, Member> members;  // By position.
  Partition tiles;                // Of the result's rows.

  const Member& last() const { return members.rbegin()->second; }
  bool Makes(Value x) const { return x.producer() && members.contains(x.producer()->position); }
};

class Grouper {
 public:
  Grouper(const ir::Function& function, const ir::Machine& machine)
      : machine_(machine),
        uses_(function),
        taken_(function.instructions().size()),
        anchors_(taken_.size()) {
    for (const Instruction& op : function.instructions()) {
      const Instruction*& anchor = anchors_[op.position];
      if (IsAnchor(op.op)) anchor = &op;
      for (const Value x : op.operands) {
        if (!anchor && IsPointwise(op.op) && x.producer() && x.rank() > 0 && uses_.only(x)) {
          anchor = anchors_[x.producer()->position];
        }
      }
    }
  }

  // The group that ends with `last`, if tiling it pays. Instructions are offered last first.
  std::optional<Group> Find(const Instruction& last) {
    const Shape shape = last.result().bounds();
    const auto first_long = std::ranges::find_if(shape, [](int64_t size) { return size > 1; });
    if (first_long == shape.end() || IsFree(last.result())) return std::nullopt;
    const Footprint footprint = {first_long - shape.begin()};
    if (!CanJoin(last, footprint)) return std::nullopt;
    Group group = Grow(last, footprint);
    for (const auto& [position, member] : group.members) taken_[position] = true;
    const auto anchors = std::ranges::count_if(
        group.members, [](const auto& member) { return IsAnchor(member.second.op->op); });
    return (anchors > 1 || SavesMemory()) && ChooseRows(group) ? std::optional(group)
                                                               : std::nullopt;
  }

 private:
  bool SavesMemory() const { return machine_.most_tile_bytes > 0; }
  bool IsLarge(Value x) const { return machine_.Spills(x.type().bytes()); }

  // Whether its result would go from one kernel to another.
  bool IsStored(const Instruction& op) const {
    return !ir::IsWidened(op.result()) &&
           std::ranges::any_of(uses_.of(op.result()), [&](const Instruction* user) {
             return anchors_[user->position] != anchors_[op.position];
           });
  }

  bool CanJoin(const Instruction& op, const Footprint& footprint) const {
    const std::optional<OperandFootprints> footprints = FootprintsOf(op, footprint);
    const auto used = [&](Value x) { return uses_.any(x); };
    if (!footprints || taken_[op.position] ||
        std::ranges::any_of(op.results | std::views::drop(1), used))
      return false;
    if (!SavesMemory() && !SavesTime(op, footprint, *footprints)) return false;
    // An epilogue stays with its anchor.
    const Instruction* anchor = anchors_[op.position];
    return anchor == nullptr || anchor == &op || CanJoin(*anchor, footprint);
  }

  bool SavesTime(const Instruction& op, const Footprint& footprint,
                 const OperandFootprints& footprints) const {
    if (PadsAlong(op, footprint.axis) ||
        footprint.span - footprint.stride > machine_.costs.most_shared_rows * footprint.stride)
      return false;
    int64_t moved = op.result().type().size();
    for (size_t i = 0; i < op.operands.size(); ++i) {
      moved += op.operands[i].type().size();
      // Every tile would fetch it again.
      if (!footprints[i] && !machine_.Fits(op.operands[i].type().bytes())) return false;
    }
    return op.op != Op::kConv || footprint.axis == 0 ||
           ir::Multiplications(op) <= machine_.costs.most_multiplications_per_element * moved;
  }

  // A producer joins if the group alone reads it, all through one footprint, and if its result is
  // large or goes on through an epilogue. Groups thus end at the narrow places of a network.
  Group Grow(const Instruction& last, const Footprint& footprint) const {
    struct Demand {
      const Instruction* producer;
      std::optional<Footprint> footprint;
    };
    Group group;
    std::map<int, Demand, std::greater<>> demands;
    const auto add = [&](const Instruction& op, const Footprint& made) {
      group.members[op.position] = {&op, made};
      const OperandFootprints footprints = *FootprintsOf(op, made);
      for (size_t i = 0; i < footprints.size(); ++i) {
        const Value x = op.operands[i];
        if (x.producer() == nullptr || IsFree(x)) continue;
        Demand& demand =
            demands.try_emplace(x.producer()->position, x.producer(), footprints[i]).first->second;
        if (demand.footprint != footprints[i] || x != x.producer()->result())
          demand.footprint.reset();
      }
    };
    add(last, footprint);
    while (!demands.empty()) {
      const auto [producer, wanted] = demands.extract(demands.begin()).mapped();
      const Value x = producer->result();
      const auto wants = [&](const Instruction* user) {
        return group.members.contains(user->position) &&
               (IsLarge(x) || IsPointwise(user->op) || producer->op == Op::kTranspose);
      };
      if (wanted && !uses_.escapes(x) && std::ranges::all_of(uses_.of(x), wants) &&
          CanJoin(*producer, *wanted)) {
        add(*producer, *wanted);
      } else if (IsLarge(x) && IsStored(*producer) && ir::Remarks::AreWanted()) {
        Explain(*producer, wanted, uses_.escapes(x) || !std::ranges::all_of(uses_.of(x), wants));
      }
    }
    return group;
  }

  void Explain(const Instruction& producer, const std::optional<Footprint>& wanted,
               bool is_shared) const {
    std::string_view cause =
        "Tiles would repeat more arithmetic, or fetch more weights, than they save.";
    if (is_shared || !wanted) {
      cause = "It is needed whole elsewhere, as by a skip connection or the backward pass.";
    } else if (!FootprintsOf(producer, *wanted)) {
      cause = "It cannot be computed a part at a time, or its size is free.";
    }
    ir::Remarks::Add(producer,
                     "Its result of {} overflows the cache, and is not tiled with the layers after "
                     "it. {} A smaller batch or fewer channels would fit.",
                     ir::Remarks::Size(producer.result()), cause);
  }

  // The largest tiles that fit, and among them those that the threads can share evenly.
  bool ChooseRows(Group& group) const {
    const int64_t extent = group.last().op->result().shape()[group.last().footprint.axis];
    bool overlaps = false, spills = false;
    for (const auto& [op, footprint] : std::views::values(group.members)) {
      if (extent > kLongestAxis / footprint.stride) return false;
      overlaps |= footprint.span > footprint.stride;
      spills |= op != group.last().op && IsLarge(op->result()) && (!SavesMemory() || IsStored(*op));
    }
    const auto fits = [&](int64_t rows) {
      return std::ranges::all_of(
          std::views::values(group.members), [&](const Group::Member& member) {
            const int64_t bytes = TileType(member.op->result(), member.footprint, rows).bytes();
            return SavesMemory() ? bytes <= machine_.most_tile_bytes : machine_.Fits(bytes);
          });
    };
    const auto largest = [&](bool may_be_ragged) {
      Partition chosen;
      for (int64_t rows = overlaps && !SavesMemory() ? machine_.costs.fewest_overlapping_rows : 1;
           rows <= extent / 2; ++rows) {
        const Partition tiles = {extent, rows};
        if (tiles.is_ragged() && !may_be_ragged) continue;
        if (chosen.size > 0 && !fits(rows)) break;
        if (chosen.size == 0 || machine_.IsEven(tiles.count()) || !machine_.IsEven(chosen.count()))
          chosen = tiles;
      }
      return chosen;
    };
    if (!spills) return false;
    const int64_t factor = machine_.costs.ragged_part_factor;
    const Partition equal = largest(false), ragged = largest(true);
    const bool is_far_off = ragged.size > factor * equal.size || equal.size > factor * ragged.size;
    group.tiles = is_far_off ? ragged : equal;
    return group.tiles.size > 0;
  }

  const ir::Machine& machine_;
  const ir::Uses uses_;
  std::vector<bool> taken_;  // By position: whether it was in a group, tiled or not.
  std::vector<const Instruction*> anchors_;  // By position: the anchor whose kernel it would be in.
};

// Makes a group's parallel loop.
class Tiler {
 public:
  Tiler(const Group& group, ir::Rewriter& rewriter)
      : group_(group), rewriter_(rewriter), loop_(rewriter.function(), group.tiles) {}

  Value Append(int64_t tasks) && {
    const Instruction& last = *group_.last().op;
    const auto body = [&](int64_t rows) {
      rows_ = rows;
      tiles_.clear();
      for (const auto& [op, footprint] : std::views::values(group_.members))
        Tile(op->result(), footprint);
      return std::vector{Tile(last.result(), group_.last().footprint)};
    };
    return std::move(loop_).Append(body, {last.result().type()}, tasks, last.scope)[0];
  }

 private:
  // The places in each tile's footprint, one tile after another.
  std::vector<int32_t> Places(const Footprint& footprint) const {
    const auto [extent, size] = group_.tiles;
    std::vector<int32_t> places;
    for (int64_t row = 0; row < extent; row += size) {
      for (int64_t i = 0; i < footprint.Size(std::min(size, extent - row)); ++i) {
        places.push_back(static_cast<int32_t>(row * footprint.stride + footprint.offset + i));
      }
    }
    return places;
  }

  // This tile's part of a table with an entry for each of those.
  Value Table(const Footprint& footprint, const std::vector<int32_t>& entries, DType dtype) {
    return loop_.Part({dtype, {footprint.Size(rows_)}}, [&] {
      return ir::Constant(rewriter_.function(),
                          Array({std::ssize(entries)}, entries).AsType(dtype));
    });
  }

  Value Tile(Value x, const Footprint& footprint) {
    const auto key = std::pair(x.id(), footprint);
    if (!tiles_.contains(key)) {
      tiles_[key] =
          group_.Makes(x) || IsFree(x) ? Make(*x.producer(), footprint) : Cut(x, footprint);
    }
    return tiles_[key];
  }

  // Tiles that lie one after another need no copy. Places outside a gather's table are clamped.
  Value Cut(Value x, const Footprint& footprint) {
    const Shape tile = x.bounds();
    if (footprint.offset == 0 && footprint.span == footprint.stride &&
        ElementCount({tile.begin(), tile.begin() + footprint.axis}) == 1 &&
        footprint.Size(group_.tiles.extent) == x.shape()[footprint.axis]) {
      return loop_.Part(TileType(x, footprint, rows_), [&] { return rewriter_[x]; });
    }
    const Value places = Table(footprint, Places(footprint), DType::kInt32);
    return ir::Gather(loop_.Whole(rewriter_[x]), places, footprint.axis);
  }

  Value Whole(Value x) {
    if (!IsFree(x)) return loop_.Whole(rewriter_[x]);
    std::vector<Value> operands = x.producer()->operands;
    for (Value& operand : operands) operand = Whole(operand);
    return ir::Clone(*x.producer(), loop_.region(), operands)[0];
  }

  // A tile has no padding along its axis, so the places that stand for padding are filled in.
  Value Filled(Value tile, const Footprint& footprint, int64_t extent, Value fill) {
    std::vector<int32_t> inside = Places(footprint);
    for (int32_t& place : inside) place = place >= 0 && place < extent;
    const Value mask =
        ir::Broadcast(Table(footprint, inside, DType::kBool), tile.sizes(), {footprint.axis});
    return ir::Select(mask, tile, fill);
  }

  Value Make(const Instruction& op, const Footprint& footprint) {
    const OperandFootprints footprints = *FootprintsOf(op, footprint);
    std::vector<Value> operands;
    for (size_t i = 0; i < footprints.size(); ++i) {
      operands.push_back(footprints[i] ? Tile(op.operands[i], *footprints[i])
                                       : Whole(op.operands[i]));
    }
    loop_.region().set_scope(op.scope);

    ir::Attributes attributes = op.attributes;
    if (SlidesAlong(op, footprint.axis)) {
      auto& sliding = std::get<ir::Window>(attributes);
      const int64_t low = std::exchange(sliding.low[footprint.axis - 1], 0).most();
      const int64_t high = std::exchange(sliding.high[footprint.axis - 1], 0).most();
      const double fill = op.op == Op::kConv ? 0 : -std::numeric_limits<double>::infinity();
      const int64_t extent = op.operands[0].shape()[footprint.axis];
      if (low + high > 0)
        operands[0] =
            Filled(operands[0], *footprints[0], extent, ir::ScalarLike(operands[0], fill));
    }
    if (PadsAlong(op, footprint.axis)) {
      auto& padding = std::get<ir::Padding>(attributes);
      padding.low[footprint.axis] = padding.high[footprint.axis] = 0;
      operands[0] =
          Filled(operands[0], *footprints[0], op.operands[0].shape()[footprint.axis], operands[1]);
    }
    const ir::Type type = TileType(op.result(), footprint, rows_);
    return Clone(op, loop_.region(), operands, {attributes, std::vector{type}})[0];
  }

  const Group& group_;
  ir::Rewriter& rewriter_;
  ParallelLoop loop_;
  int64_t rows_ = 0;                                  // Of the tile that is being made.
  std::map<std::pair<int, Footprint>, Value> tiles_;  // By value id.
};

// Global pooling takes each row by itself first, since that can end a group.
std::unique_ptr<ir::Function> ReduceRowsFirst(const ir::Function& function,
                                              const ir::Machine& machine) {
  return ir::Rewrite(function, [&](const Instruction& op, const std::vector<Value>& in, auto&) {
    if ((op.op != Op::kReduceSum && op.op != Op::kReduceMax) || op.axes().size() < 2 ||
        !machine.Spills(in[0].type().bytes()))
      return std::vector<Value>();
    const ir::Dims axes = ir::Sorted(op.axes());
    return std::vector{
        ir::Reduce(op.op, ir::Reduce(op.op, in[0], {axes.begin() + 1, axes.end()}), {axes[0]})};
  });
}

std::unique_ptr<ir::Function> Tile(const ir::Function& function, const ir::Machine& machine) {
  Grouper grouper(function, machine);
  std::map<int, Group> groups;  // By the position of the last member.
  for (const Instruction& last : std::views::reverse(function.instructions())) {
    if (machine.cache_bytes == 0) break;
    if (std::optional<Group> group = grouper.Find(last)) groups[last.position] = *std::move(group);
  }

  ir::Rewriter rewriter(function);
  for (const Instruction& instruction : function.instructions()) {
    if (!groups.contains(instruction.position)) {
      rewriter.Keep(instruction);
      continue;
    }
    const Group& group = groups[instruction.position];
    ir::Remarks::Add(instruction,
                     "The {} ops from {:?} to here run in {} tiles, since what passes between them "
                     "would overflow the cache.",
                     group.members.size(), group.members.begin()->second.op->scope,
                     group.tiles.count());
    ir::Machine within = machine;
    const int64_t tasks =
        machine.IsEven(group.tiles.count()) ? std::exchange(within.threads, 1) : 0;
    const Instruction& loop = *Tiler(group, rewriter).Append(tasks).producer();
    // A tile that is still too large is tiled along its next axis.
    if (group.tiles.size > 1) within.cache_bytes = 0;
    const ir::Regions tiled =
        MapRegions(loop, [&](const ir::Function& tile) { return Tile(tile, within); });
    rewriter.Replace(instruction.result(),
                     Clone(loop, rewriter.function(), loop.operands, {.regions = tiled})[0]);
  }
  return RemoveDeadCode(*rewriter.Finish());
}

}  // namespace

std::unique_ptr<ir::Function> TileAcrossLayers(const ir::Function& function,
                                               const ir::Machine& machine) {
  return machine.most_tile_bytes > 0 ? Tile(*ReduceRowsFirst(function, machine), machine)
                                     : Tile(function, machine);
}

}  // namespace kerf::passes
