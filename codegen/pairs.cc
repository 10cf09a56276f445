#include "codegen/pairs.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "codegen/contraction.h"
#include "codegen/kernel_body.h"
#include "codegen/routine_calls.h"
#include "codegen/routines/pairs.h"
#include "ir/cost.h"
#include "ir/rewriter.h"
#include "kerf/base/error.h"

namespace kerf::routines {
extern const std::string_view kPairs64;
}

namespace kerf::codegen {
namespace {

using ir::CeilDivide;
using ir::Instruction;
using ir::Op;
using ir::Value;
using routines::kPairLanes;
using routines::kPairRows;

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kRowsAtATime = 4;  // A short tile is padded to a multiple of it.

int64_t RoundUp(int64_t count, int64_t unit) { return CeilDivide(count, unit) * unit; }

// The body as a product of matrices. The rows of a pooled window are neighbours.
struct Matrices {
  explicit Matrices(const ir::Function& body)
      : contraction(AnchorOf(body)),
        result_rows(ir::Pick(body.results()[0].sizes(), contraction.rows)),
        column_shape(ir::Pick(body.results()[0].shape(), contraction.columns)),
        window(FusedPool(body) ? ir::Join({1}, FusedPool(body)->as<ir::Window>().size)
                               : Shape(result_rows.size(), 1)),
        pooled(ElementCount(window)),
        rows(ProductOf(result_rows) * pooled),
        depth(contraction.depth()),
        columns(ElementCount(column_shape)) {}

  Contraction contraction;
  ir::Sizes result_rows;
  Shape column_shape, window;
  int64_t pooled;
  ir::Dim rows;
  int64_t depth, columns;
};

// A task's scratch holds a tile's rows as they are copied, a block's tiles, and its sums.
class Blocks : Matrices {
 public:
  Blocks(const ir::Function& body, const ir::PairsPlan& plan)
      : Matrices(body),
        body_(body),
        plan_(plan),
        blocks_(CeilDivide(rows, plan.block)),
        tiles_(CeilDivide(plan.block, kPairRows)),
        groups_(CeilDivide(columns, plan.width)),
        stride_(InOddLines(depth, DType::kFloat32)),
        first_tile_(kPairRows * stride_),
        first_sum_(first_tile_ + tiles_ * routines::PairTileElements(depth)) {}

  int64_t task_bytes() const {
    return (first_sum_ + tiles_ * kPairRows * plan_.width) * kFloatBytes;
  }

  Tasks Emit(const Destination& to) const {
    llvm::Function* const copy = EmitBlockOf(Copy(), blocks_ * tiles_, to);
    llvm::Function* const epilogue = EmitBlockOf(Epilogue(), blocks_ * groups_, to);
    Builder b(to.module.getContext());
    llvm::Function* const task = BeginTask(b, to.module, "pairs");
    SizeValues sizes(b, to.symbols);
    const size_t scratch = body_.parameters().size() + body_.results().size();
    llvm::Value* const own = WithOwnScratch(b, sizes, scratch, task_bytes());
    llvm::Value* const weights =
        PointerAt(b, own, static_cast<int64_t>(body_.PositionOf(contraction.op.operands[1])));
    llvm::Value* const copied = PointerAt(b, own, static_cast<int64_t>(scratch));
    const auto at = [&](int64_t element) {
      return b.CreateConstGEP1_64(b.getFloatTy(), copied, element);
    };
    const auto times = [&](llvm::Value* x, int64_t factor) {
      return b.CreateMul(x, sizes(factor));
    };
    const auto call = [&](const char* name, const std::vector<llvm::Value*>& rest) {
      CallRoutine(b, {.wide = routines::kPairs64}, name,
                  Join({weights, sizes(depth), sizes(columns)}, rest), to);
    };

    const std::vector<Stream> streams = Streams(to.machine);
    llvm::Value* const cursors =
        b.CreateAlloca(llvm::ArrayType::get(b.getPtrTy(), 2 * streams.size()));

    const auto emit = [&](llvm::Value* item) {
      llvm::Value* const block = b.CreateUDiv(item, sizes(plan_.shares));
      llvm::Value* const count =
          Min(b, sizes(plan_.block), b.CreateSub(sizes(rows), times(block, plan_.block)));
      For(b, b.CreateUDiv(b.CreateAdd(count, sizes(kPairRows - 1)), sizes(kPairRows)),
          [&](llvm::Value* tile) {
            b.CreateCall(copy, {own, b.CreateAdd(times(block, tiles_), tile)});
            call("pair_rows",
                 {copied, Min(b, sizes(kPairRows), b.CreateSub(count, times(tile, kPairRows))),
                  sizes(stride_),
                  Advance(b, at(first_tile_), tile,
                          sizes(routines::PairTileElements(depth) * kFloatBytes))});
          });
      for (int64_t i = 0; const auto& [buffer, elements] : streams) {
        for (const int64_t blocks_ahead : {1, 2}) {
          SetPointerAt(
              b, cursors, i++,
              Advance(b, PointerAt(b, own, buffer), b.CreateAdd(block, sizes(blocks_ahead)),
                      sizes(elements * kFloatBytes)));
        }
      }
      ForShare(b, b.CreateURem(item, sizes(plan_.shares)), sizes(plan_.shares), sizes(groups_),
               [&](llvm::Value* group) {
                 call("multiply_pairs",
                      {at(first_tile_), count, times(group, plan_.width), sizes(plan_.width),
                       at(first_sum_), cursors, sizes(std::ssize(streams))});
                 b.CreateCall(epilogue, {own, b.CreateAdd(times(block, groups_), group)});
               });
    };
    // The program may have been planned for more threads.
    const int64_t tasks = std::min<int64_t>(plan_.tasks, to.machine.threads);
    const ir::Dim items = blocks_ * plan_.shares;
    tasks == 1 ? For(b, sizes(items), emit)
               : ForClaimed(b, sizes.TaskCount(items, tasks), sizes(items), emit);
    b.CreateRetVoid();
    return {.task = task, .count = tasks, .are_balanced = tasks > 1, .worth = items};
  }

 private:
  struct Stream {
    int64_t buffer, elements;  // The latter of a block.
  };

  // The operands and results that a core's cache does not hold, and whose blocks lie together.
  std::vector<Stream> Streams(const Machine& machine) const {
    std::vector<Value> buffers;
    for (const ir::Parameter& parameter : body_.parameters()) buffers.push_back(parameter.value);
    std::vector<Stream> streams;
    int64_t room = plan_.shares == 1 && rows.constant()
                       ? machine.CacheShare(machine.costs.furthest_ahead_share)
                       : 0;
    for (int64_t buffer = -1; const Value x : Join(buffers, body_.results())) {
      ++buffer;
      if (x.dtype() != DType::kFloat32 || !x.type().layout.row_major() ||
          machine.Fits(x.type().bytes()))
        continue;
      const int64_t elements = x.type().size() * plan_.block / rows.most();
      if (elements > plan_.block * 2 * std::max(depth, columns) || elements * kFloatBytes > room)
        continue;
      room -= elements * kFloatBytes;
      streams.push_back({buffer, elements});
    }
    return streams;
  }

  // The loops are: blocks, a block's tiles, a tile's rows, k.
  LoopNest Copy() const {
    Elements nest(body_, LoopsOver(Join({blocks_, tiles_, kPairRows}, contraction.reduction)));
    const Index at = nest.counters(), k(at.begin() + 3, at.end());
    const Affine within = at[1] * kPairRows + at[2], row = at[0] * plan_.block + within;
    nest.nest().guard = nest.Inside(row, rows, nest.Inside(within, plan_.block));
    const auto [pixel, tap] = nest.Divide(row, pooled);
    Index index = nest.Unflatten(pixel, result_rows);
    for (size_t axis = 0; const Affine& place : nest.Unflatten(tap, window)) {
      index[axis] = index[axis] * window[axis] + place;
      ++axis;
    }
    const int x =
        Factor(nest, contraction.op, 0, Join(index, Index(column_shape.size(), nest.Fixed(0))), k);
    nest.nest().stores.push_back(
        {nest.ScratchBuffer(), at[2] * stride_ + nest.Position(k, contraction.reduction), x});
    return std::move(nest).Finish();
  }

  // The loops are: blocks, groups of columns, a block's rows of the result, a group's columns.
  LoopNest Epilogue() const {
    Elements nest(body_, LoopsOver({blocks_, groups_, plan_.block / pooled, plan_.width}));
    const Index at = nest.counters();
    const Affine pixel = at[0] * (plan_.block / pooled) + at[2],
                 column = at[1] * plan_.width + at[3];
    nest.nest().guard = nest.Inside(pixel, ProductOf(result_rows));
    const Index row = nest.Unflatten(pixel, result_rows);
    nest.set_anchor_rule([&](const Instruction& op, const Index& index, int guard) {
      if (&op != &contraction.op)
        return ContractionElement(nest, op, index, Unrolled(nest, op), guard);
      int64_t tap = 0;
      for (size_t axis = 0; axis < row.size(); ++axis)
        tap = tap * window[axis] + (index[axis] - row[axis] * window[axis]).constant;
      return nest.Load(nest.ScratchBuffer(), DType::kFloat32,
                       (at[2] * pooled + tap) * plan_.width + at[3] + first_sum_);
    });
    const int exists = nest.Inside(column, columns);
    nest.WriteAll(Join(row, nest.Unflatten(column, column_shape)), exists, exists);
    return std::move(nest).Finish();
  }

  const ir::Function& body_;
  const ir::PairsPlan plan_;
  const ir::Dim blocks_;
  const int64_t tiles_, groups_;
  const int64_t stride_, first_tile_, first_sum_;  // In the scratch.
};

double PairingCycles(const ir::Type& weights, const Machine& machine) {
  return static_cast<double>(weights.size()) / kPairLanes * machine.costs.paired_weight_cycles;
}

int64_t PairingTasks(const ir::Type& weights, const Machine& machine) {
  return machine.TasksFor(PairingCycles(weights, machine) / routines::kPairingStages);
}

double Cycles(const Matrices& m, const ir::PairsPlan& plan, int64_t rows, const Machine& machine) {
  const ir::CostModel& costs = machine.costs;
  const auto real = [](int64_t number) { return static_cast<double>(number); };
  const int64_t block = std::min(plan.block, rows);
  const int64_t panels =
      std::min(CeilDivide(CeilDivide(m.columns, plan.width), plan.shares) * plan.width,
               RoundUp(m.columns, kPairLanes)) /
      kPairLanes;
  // A run of the copy, and a tile's pass over a panel, each take as long as one more vector or row.
  const Shape k = BoundsOf(m.contraction.reduction);
  const int64_t run =
      k.size() > 1 && k.back() < costs.fewest_unpadded_channels ? k.back() * k.end()[-2] : k.back();
  const double scaling = real(RoundUp(block, kPairRows) * (CeilDivide(m.depth, kPairLanes) + 2)) *
                             costs.paired_row_cycles +
                         real(block * (m.depth / run)) * costs.copy_cycles;
  const double multiplying =
      std::max(real(RoundUp(block, kRowsAtATime) + CeilDivide(block, kPairRows)) *
                   costs.paired_product_cycles,
               real(kPairLanes * kFloatBytes) / costs.shared_cache_bytes_per_cycle);
  const double item = scaling + real(panels) * (real(m.depth) * multiplying +
                                                real(block) * costs.paired_sum_cycles);
  return item * real(CeilDivide(CeilDivide(rows, plan.block) * plan.shares, plan.tasks));
}

}  // namespace

bool CanPair(const ir::Function& body, const Machine& machine) {
  const Instruction& op = AnchorOf(body);
  const auto is_float32 = [](Value x) { return x.dtype() == DType::kFloat32; };
  if (!machine.has_own_adders || (op.op != Op::kDot && op.op != Op::kConv) ||
      !std::ranges::all_of(Join(op.operands, op.results), is_float32))
    return false;
  const Contraction contraction(op);
  const Value x = op.operands[0], weights = op.operands[1];
  if (!contraction.batch.empty() || contraction.rows.empty() || contraction.reduction.empty() ||
      contraction.columns.empty() || contraction.columns.size() != contraction.rhs_columns.size() ||
      weights.producer() != nullptr || weights.type().is_symbolic() || x == weights ||
      !ir::Uses(body).only(weights))
    return false;
  if (contraction.columns.size() > 1 && op.result().shape().back() % kPairLanes != 0) return false;
  // Padding stands for a zero after the arithmetic, which each tap would repeat too.
  if (op.op == Op::kConv && ComputesOperand(op)) {
    const auto& at = op.as<ir::Window>();
    if (contraction.depth() != x.shape().back() ||
        Join(at.low, at.high) != ir::Sizes(2 * at.low.size()))
      return false;
  }
  const Instruction* pool = FusedPool(body);
  if (pool ? !FitsInTile(*pool, op, machine.costs)
           : body.results()[0].sizes() != op.result().sizes())
    return false;
  const int64_t last_summed =
      op.op == Op::kDot ? op.as<ir::DotAxes>().lhs_contract.back() : x.rank() - 1;
  // With a single tile in a block, the weights would not come in time.
  return RunsThroughMemory(x, last_summed) &&
         machine.Fits(2 * routines::PairTileElements(contraction.depth()) * kFloatBytes);
}

// Tasks that share out the rows each read all the weights, and those that share out the columns
// each scale all the rows.
ir::PairsPlan PlanPairs(const ir::Function& body, const Machine& machine) {
  const ir::CostModel& costs = machine.costs;
  const Matrices m(body);
  const int64_t unit = std::lcm(kRowsAtATime, m.pooled), panels = CeilDivide(m.columns, kPairLanes);
  const int64_t rows =
      CeilDivide(m.rows.most(), m.rows.constant() ? 1 : costs.bound_over_usual_size);
  const bool is_resident =
      m.depth * m.columns * kFloatBytes <= machine.CacheShare(costs.resident_weights_share);
  const int64_t fitting = machine.CacheShare(costs.working_set_share) /
                          (routines::PairTileElements(m.depth) * kFloatBytes) * kPairRows;
  const int64_t wanted = std::min(
      fitting, is_resident ? costs.rows_beside_resident_weights : costs.rows_to_hide_weights);
  const int64_t tasks = machine.TasksFor(static_cast<double>(m.rows.most() * m.depth * panels) *
                                         costs.paired_product_cycles);

  ir::PairsPlan best;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t shares = 1; shares <= std::min(tasks, panels); ++shares) {
    const int64_t blocks = RoundUp(CeilDivide(rows, wanted), tasks / shares);
    const int64_t even = m.rows.constant() ? CeilDivide(rows, blocks) : wanted;
    // Whole tiles are the quickest, and many blocks share out evenly anyway.
    const bool are_many = blocks * shares >= costs.parts_per_thread * tasks;
    const int64_t block = RoundUp(even, are_many ? std::lcm(kPairRows, unit) : unit);
    const int64_t widest =
        std::max(costs.fewest_paired_columns, machine.first_cache_bytes / kFloatBytes / block);
    const int64_t groups = RoundUp(CeilDivide(panels, widest / kPairLanes), shares);
    const int64_t width = CeilDivide(panels, groups) * kPairLanes;
    const int64_t used = std::min(shares, CeilDivide(m.columns, width));
    const ir::PairsPlan plan = {std::min(tasks, CeilDivide(m.rows.most(), block) * used), block,
                                used, width};
    if (const double cycles = Cycles(m, plan, rows, machine); cycles < least)
      best = plan, least = cycles;
  }
  return best;
}

double Estimate(const ir::Function& body, const ir::PairsPlan& plan, bool are_weights_prepared,
                const Machine& machine) {
  const Matrices m(body);
  const ir::Type& weights = m.contraction.op.operands[1].type();
  const double pairing = machine.KernelCycles(PairingCycles(weights, machine),
                                              routines::kPairingStages * weights.bytes(),
                                              PairingTasks(weights, machine));
  // No weight is on its way until a tile has been scaled.
  const double first_tile = static_cast<double>(m.depth) * machine.costs.paired_row_cycles;
  // The copies and the epilogue wait for what no cache holds.
  const int64_t bytes = ir::BytesMoved(body), moved = bytes - weights.bytes();
  const double waiting = machine.ComesFromMemory(moved) ? machine.KernelCycles(0, moved, 1) / 2 : 0;
  return machine.KernelCycles(
             Cycles(m, plan, m.rows.most(), machine) * static_cast<double>(plan.tasks) + waiting,
             bytes, plan.tasks) +
         first_tile + (are_weights_prepared ? 0 : pairing);
}

int64_t ScratchBytes(const ir::Function& body, const ir::PairsPlan& plan) {
  return plan.tasks * Blocks(body, plan).task_bytes();
}

ir::Layout PairedLayout(const ir::Function& body) {
  const Contraction contraction(AnchorOf(body));
  return {Join(contraction.rhs_columns, contraction.rhs_reduction),
          {{contraction.rhs_columns.back(), kPairLanes}},
          /*is_paired=*/true};
}

Tasks EmitPairs(const ir::Function& body, const ir::PairsPlan& plan, const Destination& to) {
  return Blocks(body, plan).Emit(to);
}

std::vector<Tasks> EmitWeightPairing(const ir::Function& body, const Destination& to) {
  const ir::Type& type = body.results()[0].type();
  if (type.dtype != DType::kFloat32 || type.is_symbolic() ||
      type.layout.blocks[0].size != kPairLanes)
    throw Error("only float32 weights of a fixed shape are paired, in panels of 16");
  const int64_t count = PairingTasks(type, to.machine);
  std::vector<Tasks> stages;
  for (int64_t stage = 0; stage < routines::kPairingStages; ++stage) {
    Builder b(to.module.getContext());
    llvm::Function* const task = BeginTask(b, to.module, "pairing");
    CallRoutine(b, {.wide = routines::kPairs64}, "pair_weights",
                {PointerAt(b, task->getArg(0), std::ssize(body.parameters())),
                 b.getInt64(type.paired_rows()), b.getInt64(type.size() / type.paired_rows()),
                 b.getInt64(stage), task->getArg(1), b.getInt64(count)},
                to);
    b.CreateRetVoid();
    stages.push_back({task, count});
  }
  return stages;
}

}  // namespace kerf::codegen
