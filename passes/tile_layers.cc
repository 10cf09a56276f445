#include "passes/tile_layers.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <ranges>
#include <vector>

#include "ir/builder.h"
#include "ir/cost.h"
#include "ir/remarks.h"
#include "ir/rewriter.h"
#include "ir/scan.h"
#include "passes/dead_code.h"
#include "passes/parts.h"
#include "passes/window.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

// A convolution that multiplies more than this for each element that it moves hides its own
// traffic, and is too dear to repeat where tiles overlap.
constexpr int64_t kMostMultiplicationsPerElement = 64;
// Neighbouring tiles share at most this many rows' worth, and then have at least so many rows.
constexpr int64_t kMostSharedRows = 2;
constexpr int64_t kFewestOverlappingRows = 4;
// The tiles' places are listed in a table.
constexpr int64_t kLongestAxis = 1 << 24;

Shape TileShape(Value x, const Window& window, int64_t rows) {
  Shape shape = x.shape();
  shape[window.axis] = window.Size(rows);
  return shape;
}

// Instructions that are run tile by tile. Only the last one's result leaves them.
struct Group {
  struct Member {
    const Instruction* op;
    Window window;
  };
  std::map<int, Member> members;  // By position.
  int64_t rows = 0;               // Of the result, in a tile.
  int64_t tiles = 0;

  const Member& last() const { return members.rbegin()->second; }
  bool Makes(Value x) const { return x.producer() && members.contains(x.producer()->position); }
};

class Grouper {
 public:
  Grouper(const ir::Function& function, const TilingOptions& options)
      : options_(options),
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
    const Shape& shape = last.result().shape();
    const auto first_long = std::ranges::find_if(shape, [](int64_t size) { return size > 1; });
    if (first_long == shape.end() || IsFree(last.result())) return std::nullopt;
    const Window window = {first_long - shape.begin()};
    if (!CanJoin(last, window)) return std::nullopt;
    Group group = Grow(last, window);
    for (const auto& [position, member] : group.members) taken_[position] = true;
    const auto anchors = std::ranges::count_if(
        group.members, [](const auto& member) { return IsAnchor(member.second.op->op); });
    return anchors > 1 && ChooseRows(group) ? std::optional(group) : std::nullopt;
  }

 private:
  bool IsLarge(Value x) const { return options_.Spills(x.type().bytes()); }

  bool CanJoin(const Instruction& op, const Window& window) const {
    const std::optional<OperandWindows> windows = WindowsOf(op, window);
    const auto used = [&](Value x) { return uses_.any(x); };
    if (!windows || taken_[op.position] ||
        std::ranges::any_of(op.results | std::views::drop(1), used) ||
        window.span - window.step > kMostSharedRows * window.step) {
      return false;
    }
    int64_t moved = op.result().type().size();
    for (size_t i = 0; i < op.operands.size(); ++i) {
      moved += op.operands[i].type().size();
      // Every tile would fetch it again.
      if (!(*windows)[i] && !options_.Fits(op.operands[i].type().bytes())) return false;
    }
    if (op.op == Op::kConv && window.axis > 0) {
      return ir::Multiplications(op) <= kMostMultiplicationsPerElement * moved;
    }
    // An epilogue stays with its anchor.
    const Instruction* anchor = anchors_[op.position];
    return anchor == nullptr || anchor == &op || CanJoin(*anchor, window);
  }

  // A producer joins if the group alone reads it, all through one window, and if its result is
  // large or goes on through an epilogue. Groups thus end at the narrow places of a network.
  Group Grow(const Instruction& last, const Window& window) const {
    struct Demand {
      const Instruction* producer;
      std::optional<Window> window;
    };
    Group group;
    std::map<int, Demand, std::greater<>> demands;
    const auto add = [&](const Instruction& op, const Window& made) {
      group.members[op.position] = {&op, made};
      const OperandWindows windows = *WindowsOf(op, made);
      for (size_t i = 0; i < windows.size(); ++i) {
        const Value x = op.operands[i];
        if (x.producer() == nullptr || IsFree(x)) continue;
        Demand& demand =
            demands.try_emplace(x.producer()->position, x.producer(), windows[i]).first->second;
        if (demand.window != windows[i] || x != x.producer()->result()) demand.window.reset();
      }
    };
    add(last, window);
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
      }
    }
    return group;
  }

  // The largest tiles that fit, and among them those that the threads can share evenly.
  bool ChooseRows(Group& group) const {
    const int64_t extent = group.last().op->result().shape()[group.last().window.axis];
    bool overlaps = false, spills = false;
    for (const auto& [op, window] : std::views::values(group.members)) {
      if (extent > kLongestAxis / window.step) return false;
      overlaps |= window.span > window.step;
      spills |= op != group.last().op && IsLarge(op->result());
    }
    const auto fits = [&](int64_t rows) {
      return std::ranges::all_of(
          std::views::values(group.members), [&](const Group::Member& member) {
            const Value x = member.op->result();
            return options_.Fits(ir::Type{x.dtype(), TileShape(x, member.window, rows)}.bytes());
          });
    };
    for (int64_t rows = overlaps ? kFewestOverlappingRows : 1; spills && rows <= extent / 2;
         ++rows) {
      if (extent % rows != 0) continue;
      if (group.rows > 0 && !fits(rows)) break;
      if (group.rows == 0 || options_.IsEven(extent / rows) || !options_.IsEven(group.tiles)) {
        group.rows = rows;
        group.tiles = extent / rows;
      }
    }
    return group.rows > 0;
  }

  const TilingOptions& options_;
  const ir::Uses uses_;
  std::vector<bool> taken_;  // By position: whether it was in a group, tiled or not.
  std::vector<const Instruction*> anchors_;  // By position: the anchor whose kernel it would be in.
};

// Makes a group's scan.
class Tiler {
 public:
  Tiler(const Group& group, ir::Rewriter& rewriter) : group_(group), rewriter_(rewriter) {}

  const Instruction& Scan() {
    // The sequences must be known before the step is, so a first, dead, step finds them.
    Step();
    const ir::ScanValues made = ir::Scan({{}, sequences_}, [&](const ir::ScanValues& step) {
      elements_ = step.sequences;
      return ir::ScanValues{{}, {Step()}};
    });
    return *made.sequences[0].producer();
  }

 private:
  Value Step() {
    tiles_.clear();
    taken_ = 0;
    for (const auto& [op, window] : std::views::values(group_.members)) Tile(op->result(), window);
    return Tile(group_.last().op->result(), group_.last().window);
  }

  // This step's element of a sequence.
  Value Element(const std::function<Value()>& sequence) {
    if (!elements_.empty()) return elements_[taken_++];
    const Value all = sequences_.emplace_back(sequence());
    return ir::Full(all.function(), {all.dtype(), {all.shape().begin() + 1, all.shape().end()}}, 0);
  }

  // For each tile, the places in its window.
  std::vector<int32_t> Places(const Window& window) const {
    std::vector<int32_t> places;
    for (int64_t tile = 0; tile < group_.tiles; ++tile) {
      for (int64_t i = 0; i < window.Size(group_.rows); ++i) {
        places.push_back(
            static_cast<int32_t>(tile * group_.rows * window.step + window.offset + i));
      }
    }
    return places;
  }

  Value Table(const std::vector<int32_t>& entries, DType dtype) {
    const Array table({group_.tiles, std::ssize(entries) / group_.tiles}, entries);
    return Element([&] { return ir::Constant(rewriter_.function(), table.AsType(dtype)); });
  }

  Value Tile(Value x, const Window& window) {
    const auto key = std::tuple(x.id(), window.axis, window.step, window.offset, window.span);
    if (!tiles_.contains(key)) {
      tiles_[key] = group_.Makes(x) || IsFree(x) ? Make(*x.producer(), window) : Cut(x, window);
    }
    return tiles_[key];
  }

  // Tiles that lie one after another need no copy. Places outside a gather's table are clamped.
  Value Cut(Value x, const Window& window) {
    const Shape tile = TileShape(x, window, group_.rows);
    if (window.offset == 0 && window.span == window.step &&
        ElementCount({tile.begin(), tile.begin() + window.axis}) == 1 &&
        ElementCount(tile) * group_.tiles == x.type().size()) {
      return Element([&] { return ir::Reshape(rewriter_[x], ir::Join({group_.tiles}, tile)); });
    }
    return ir::Gather(rewriter_[x], Table(Places(window), DType::kInt32), window.axis);
  }

  Value Whole(Value x) {
    if (!IsFree(x)) return rewriter_[x];
    return ir::Clone(*x.producer(), rewriter_.function(), rewriter_[x.producer()->operands])[0];
  }

  // A tile has no padding along its axis, so the places that stand for padding are filled in.
  Value Filled(Value tile, const Window& window, int64_t extent, double fill) {
    std::vector<int32_t> inside = Places(window);
    for (int32_t& place : inside) place = place >= 0 && place < extent;
    const Value mask = ir::Broadcast(Table(inside, DType::kBool), tile.shape(), {window.axis});
    return ir::Select(mask, tile, ir::ScalarLike(tile, fill));
  }

  Value Make(const Instruction& op, const Window& window) {
    const OperandWindows windows = *WindowsOf(op, window);
    std::vector<Value> operands;
    for (size_t i = 0; i < windows.size(); ++i) {
      operands.push_back(windows[i] ? Tile(op.operands[i], *windows[i]) : Whole(op.operands[i]));
    }
    ir::Function& function = rewriter_.function();
    function.set_scope(op.scope);
    ir::Attributes at = op.attributes;
    if ((op.op == Op::kConv || IsPool(op.op)) && window.axis == 1 && at.low[0] + at.high[0] > 0) {
      const double fill = op.op == Op::kConv ? 0 : -std::numeric_limits<double>::infinity();
      operands[0] = Filled(operands[0], *windows[0], op.operands[0].shape()[1], fill);
      at.low[0] = at.high[0] = 0;
    }
    const ir::Type type = {op.result().dtype(), TileShape(op.result(), window, group_.rows)};
    return AppendOnParts(function, op.op, operands, at, {type})[0];
  }

  const Group& group_;
  ir::Rewriter& rewriter_;
  std::vector<Value> sequences_;
  std::vector<Value> elements_;  // One for each sequence.
  size_t taken_ = 0;             // How many of those.
  std::map<std::tuple<int, int64_t, int64_t, int64_t, int64_t>, Value> tiles_;
};

}  // namespace

std::unique_ptr<ir::Function> TileAcrossLayers(const ir::Function& function,
                                               const TilingOptions& options) {
  Grouper grouper(function, options);
  std::map<int, Group> groups;  // By the position of the last member.
  for (const Instruction& last : std::views::reverse(function.instructions())) {
    if (options.cache_bytes == 0) break;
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
                     group.members.size(), group.members.begin()->second.op->scope, group.tiles);
    const Instruction& scan = Tiler(group, rewriter).Scan();
    ir::Attributes attributes = scan.attributes;
    TilingOptions within = options;
    if (options.threads > 1 && options.IsEven(group.tiles)) {
      attributes.tasks = std::exchange(within.threads, 1);
    }
    // A tile that is still too large is tiled along its next axis.
    if (group.rows > 1) within.cache_bytes = 0;
    ir::Function& target = rewriter.function();
    target.set_scope(instruction.scope);
    const Value tiles =
        target
            .Append(Op::kScan, scan.operands, attributes, {}, TileAcrossLayers(*scan.body, within))
            .result();
    rewriter.Replace(instruction.result(), ir::Reshape(tiles, instruction.result().shape()));
  }
  return RemoveDeadCode(*rewriter.Finish());
}

}  // namespace kerf::passes
