#include "codegen/split_k.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "codegen/contraction.h"
#include "codegen/lookahead.h"
#include "codegen/tiles.h"
#include "ir/buffer.h"
#include "ir/builder.h"

namespace kerf::codegen {
namespace {

using ir::CeilDivide;
using ir::Op;
using ir::Value;

int64_t TaskCount(const Contraction& contraction, const Machine& machine) {
  const int64_t work = contraction.op.result().type().size() * contraction.depth();
  return std::clamp<int64_t>(work / machine.costs.least_multiplications_per_task, 1,
                             machine.threads);
}

// Writes all the body's results at `index`, where the anchor's element is `sum`.
LoopNest Epilogue(Elements nest, const Index& index, int sum) {
  nest.set_anchor_rule([sum](const ir::Instruction&, const Index&, int) { return sum; });
  nest.WriteAll(index);
  return std::move(nest).Finish();
}

// How many of its k go into a word.
int64_t TermsOf(const ir::Instruction& op, const Machine& machine) {
  const DType left = op.operands[0].dtype();
  return left == op.operands[1].dtype() ? machine.narrow.Terms(left, left) : 1;
}

// A block is a range of k for some rows. Both operands' parts are copied to where they lie
// together, and are then multiplied as plain matrices. The nests' first loops are: the tasks, each
// one's blocks of k, and its blocks of rows.
class BlockedProduct {
 public:
  BlockedProduct(const ir::Function& body, const ir::SplitKPlan& plan)
      : body_(body),
        plan_(plan),
        contraction_(AnchorOf(body)),
        dtype_(contraction_.op.result().dtype()),
        row_shape_(ir::Pick(contraction_.op.result().shape(), contraction_.rows)),
        column_shape_(ir::Pick(contraction_.op.result().shape(), contraction_.columns)),
        columns_(ElementCount(column_shape_)),
        depth_(ProductOf(contraction_.reduction)),
        k_blocks_(depth_.constant() ? plan.k_blocks
                                    : CeilDivide(depth_, plan.k_tasks * plan.depth)) {}

  // The product of a block.
  std::unique_ptr<ir::Function> Multiplication() const {
    return AddingProduct(TypeOf(kLeft), TypeOf(kRight), TypeOf(kSums));
  }

  int64_t scratch_bytes() const { return plan_.tasks * TaskElements() * ElementBytes(); }

  LoopKernel Lower(const Machine& machine) const {
    LoopKernel kernel = {
        {CopyLeft()}, scratch_bytes(), k_blocks_ * plan_.tasks * plan_.row_blocks, plan_.tasks};
    for (const Run& panels : Runs(columns_, plan_.tiles.columns)) {
      kernel.nests.push_back(CopyRight(panels));
      kernel.last_nests.push_back(AddUp(panels));
    }
    kernel.nests.push_back(Clear());
    const int scratch = Elements(body_, {}).ScratchBuffer();
    for (bool is_first = true;
         LoopNest& nest : ProductNests(Product(*Multiplication(), machine), plan_.tiles)) {
      const std::vector<Loop> blocks = Loops({});
      for (int64_t i = 0; i < std::ssize(blocks); ++i) InsertLoop(nest, i, blocks[i]);
      ForEachAccess(nest, [&](int& buffer, Affine& place) {
        const int part = std::min(std::exchange(buffer, scratch), int{kSums});
        place.constant += Start(part);
        if (part == kSums) place.loops[kRowBlock] = SizeOf(kSums);
      });
      nest.prefetches.clear();
      if (std::exchange(is_first, false)) FetchNextBlock(nest, machine);
      kernel.nests.push_back(std::move(nest));
    }
    return kernel;
  }

 private:
  enum Part : uint8_t { kLeft, kRight, kSums };  // Of a task's scratch.
  enum Counter : uint8_t { kTask, kDepthBlock, kRowBlock, kOwn };

  int64_t ElementBytes() const { return static_cast<int64_t>(ByteSize(dtype_)); }
  int64_t BlockRows() const { return plan_.run * plan_.runs; }

  ir::Type TypeOf(int part) const {
    const int64_t width = part == kLeft ? InOddLines(BlockRows(), dtype_) : plan_.tiles.columns;
    ir::Type type = {
        dtype_,
        {part == kSums ? BlockRows() : plan_.depth, part == kLeft ? BlockRows() : columns_},
        {{1, 0}, {{1, width}}}};
    if (part == kSums || plan_.terms == 1) return type;
    type.dtype = contraction_.op.operands[part].dtype();
    type.layout.blocks.push_back({0, plan_.terms});
    return type;
  }
  int64_t SizeOf(int part) const { return ir::AlignedBytes(TypeOf(part).bytes()) / ElementBytes(); }
  int64_t Start(int part) const { return part == kLeft ? 0 : Start(part - 1) + SizeOf(part - 1); }
  int64_t TaskElements() const { return Start(kSums) + plan_.row_blocks * SizeOf(kSums); }

  // While it multiplies one block's, so that the copies need not wait for memory.
  void FetchNextBlock(LoopNest& nest, const Machine& machine) const {
    const auto* dot = std::get_if<ir::DotAxes>(&contraction_.op.attributes);
    if (plan_.k_tasks != plan_.tasks || !depth_.constant()) return;
    for (const Part part : {kLeft, kRight}) {
      const Value x = contraction_.op.operands[part];
      const ir::Dims summed =
          !dot ? ir::Dims() : (part == kLeft ? dot->lhs_contract : dot->rhs_contract);
      const bool k_leads = summed == ir::AxesBesides(std::ssize(summed));
      if (x.producer() || !k_leads || !machine.ComesFromMemory(x.type().bytes())) continue;
      const int64_t block = x.type().size() * plan_.depth / depth_.most();
      Affine next = {.loops = ir::Dims(nest.loops.size()), .constant = block};
      next.loops[kTask] = block * plan_.k_blocks;
      next.loops[kDepthBlock] = block;
      AddStream(nest, kRowBlock, static_cast<int>(body_.PositionOf(x)), x.dtype(), next, block,
                machine);
    }
  }

  std::vector<Loop> Loops(const ir::Sizes& own) const {
    return LoopsOver(ir::Join({plan_.tasks, k_blocks_, plan_.row_blocks}, own));
  }

  // Copies a factor, or a word of them, at the k that the nest's first own loop is at. Past the
  // last, it is zero.
  LoopNest Copy(Elements nest, Part part, const Index& row, const Index& column,
                const Affine& place, int guard = kAlways) const {
    const Index& at = nest.counters();
    const Affine block =
        nest.Scale(nest.Divide(at[kTask], plan_.k_tasks).second, k_blocks_) + at[kDepthBlock];
    const Affine own = at[kOwn] * plan_.terms;
    std::vector<int> factors;
    for (Affine k = block * plan_.depth + own; std::ssize(factors) < plan_.terms; ++k.constant) {
      factors.push_back(Factor(nest, contraction_.op, part, Join(row, column),
                               nest.Unflatten(k, contraction_.reduction),
                               nest.Inside(k, depth_, guard)));
    }
    const Affine position =
        nest.Divide(nest.Position({own, place}, TypeOf(part)), plan_.terms).first;
    nest.nest().stores.push_back(
        {nest.ScratchBuffer(), position + Start(part),
         plan_.terms > 1 ? nest.Word(factors) : nest.Apply(Op::kConvert, dtype_, factors)});
    return std::move(nest.nest());
  }

  LoopNest CopyLeft() const {
    Elements nest(body_, Loops({plan_.depth / plan_.terms, plan_.runs, plan_.run}));
    const Index at = nest.counters();
    const Affine block =
        nest.Divide(at[kTask], plan_.k_tasks).first * plan_.row_blocks + at[kRowBlock];
    const Affine run = block * plan_.runs + at[kOwn + 1];
    Shape all_runs = row_shape_;
    all_runs.back() /= plan_.run;
    Index row = nest.Unflatten(run, all_runs);
    row.back() = row.back() * plan_.run + at.back();
    const int exists = nest.Inside(run, ElementCount(all_runs));
    const Index column(column_shape_.size(), nest.Fixed(0));
    return Copy(std::move(nest), kLeft, row, column, at[kOwn + 1] * plan_.run + at.back(), exists);
  }

  // The first block of rows copies it for all.
  LoopNest CopyRight(const Run& panels) const {
    Elements nest(body_, Loops({plan_.depth / plan_.terms, panels.count, panels.size}));
    const Index at = nest.counters();
    nest.nest().guard = nest.Inside(at[kRowBlock], 1);
    const Affine place = at[kOwn + 1] * plan_.tiles.columns + at.back() + panels.first;
    const Index row(row_shape_.size(), nest.Fixed(0));
    const Index column = nest.Unflatten(place, column_shape_);
    return Copy(std::move(nest), kRight, row, column, place);
  }

  LoopNest Clear() const {
    Elements nest(body_, Loops({SizeOf(kSums)}));
    const Index& at = nest.counters();
    nest.nest().guard = nest.Inside(at[kDepthBlock], 1);
    const Affine place = at[kRowBlock] * SizeOf(kSums) + at.back() + Start(kSums);
    nest.nest().stores.push_back({nest.ScratchBuffer(), place, nest.Constant(0, dtype_)});
    return std::move(nest.nest());
  }

  LoopNest AddUp(const Run& panels) const {
    Elements nest(body_, LoopsOver({ElementCount(row_shape_), panels.count, panels.size}));
    const Index at = nest.counters();
    const Affine column = at[1] * plan_.tiles.columns + at[2] + panels.first;
    const auto [block, row] = nest.Divide(at[0], BlockRows());
    const auto [row_task, own_block] = nest.Divide(block, plan_.row_blocks);
    const Affine place = row_task * (plan_.k_tasks * TaskElements()) + own_block * SizeOf(kSums) +
                         nest.Position({row, column}, TypeOf(kSums)) + Start(kSums);
    const int sum = SumOverTasks(nest, dtype_, place, plan_.k_tasks, TaskElements(),
                                 nest.Inside(nest.Fixed(0), depth_));
    const Index index =
        Join(nest.Unflatten(at[0], row_shape_), nest.Unflatten(column, column_shape_));
    nest.nest().streamed_bytes = plan_.k_tasks * ElementCount(row_shape_) * panels.count.most() *
                                 panels.size * ElementBytes();
    return Epilogue(std::move(nest), index, sum);
  }

  const ir::Function& body_;
  const ir::SplitKPlan plan_;
  const Contraction contraction_;
  const DType dtype_;
  const Shape row_shape_, column_shape_;
  const int64_t columns_;
  const ir::Dim depth_, k_blocks_;
};

// Long runs and large blocks spare copying, but the last block is as much work as any, however few
// real rows it has.
void ChooseRows(const Contraction& contraction, const Machine& machine, ir::SplitKPlan& plan) {
  const Shape& result = contraction.op.result().shape();
  const int64_t lanes = machine.Lanes(contraction.op.result().dtype());
  const ir::CostModel& costs = machine.costs;
  const int64_t most = std::max(lanes, machine.cache_bytes / costs.cache_bytes_per_block_row);
  const int64_t rows = ElementCount(Pick(result, contraction.rows));
  const int64_t vectors = CeilDivide(ElementCount(Pick(result, contraction.columns)), lanes);
  const int64_t contiguous = result[contraction.rows.back()];
  double least = std::numeric_limits<double>::infinity();
  for (int64_t run = 1; run <= std::min(most, contiguous); ++run) {
    if (contiguous % run != 0) continue;
    for (int64_t runs = 1; run * runs <= std::min(most, rows); ++runs) {
      const int64_t blocks = CeilDivide(rows, run * runs * (plan.tasks / plan.k_tasks));
      // For each k: the tiles' multiply-adds, and the copies.
      const int64_t tiled = CeilDivide(run * runs, costs.usual_tile_rows) * costs.usual_tile_rows;
      const double products =
          static_cast<double>(tiled) * costs.multiply_add_cycles + costs.panel_pass_cycles;
      const double copy =
          costs.run_vector_cycles * static_cast<double>(CeilDivide(run, lanes)) + costs.run_cycles;
      const double cost = static_cast<double>(blocks) * (products * static_cast<double>(vectors) +
                                                         copy * static_cast<double>(runs));
      if (cost >= least) continue;
      least = cost;
      plan.run = run;
      plan.runs = runs;
      plan.row_blocks = blocks;
    }
  }
}

// A block is a row of the image, along which the sums of several taps stay in registers.
class ChannelwiseSums {
 public:
  ChannelwiseSums(const ir::Function& body, const ir::ChannelwiseSplitKPlan& plan)
      : body_(body),
        plan_(plan),
        contraction_(AnchorOf(body)),
        type_(contraction_.op.result().type()),
        image_rows_(contraction_.reduction.begin(), contraction_.reduction.end() - 1) {}

  int64_t scratch_bytes() const { return plan_.tasks * ir::AlignedBytes(type_.bytes()); }

  LoopKernel Lower(const Machine& machine) const {
    Elements clear(body_, LoopsOver({plan_.tasks, type_.size()}));
    clear.nest().stores.push_back(
        {clear.ScratchBuffer(), clear.counters()[1], clear.Constant(0, type_.dtype)});
    Elements last(body_, LoopsOver(type_.shape));
    const Index index = last.counters();
    const int64_t stride =
        scratch_bytes() / plan_.tasks / static_cast<int64_t>(ByteSize(type_.dtype));
    const int sum =
        SumOverTasks(last, type_.dtype, last.Position(index, type_), plan_.tasks, stride, kAlways);
    LoopNest accumulate = Accumulate();
    AddLookahead(accumulate, machine);
    return {{clear.nest(), accumulate},
            scratch_bytes(),
            plan_.tasks,
            plan_.tasks,
            {Epilogue(std::move(last), index, sum)}};
  }

 private:
  // The loops are: tasks, a task's rows of the image, tiles of taps, the row's pixels, channels.
  LoopNest Accumulate() const {
    const Shape window(type_.shape.begin(), type_.shape.end() - 3);
    const int64_t taps = ElementCount(window), tile = plan_.taps;
    const ir::Dim rows = CeilDivide(ProductOf(image_rows_), plan_.tasks);
    Elements nest(body_, LoopsOver({plan_.tasks, rows, taps / tile, contraction_.reduction.back(),
                                    type_.shape[contraction_.columns[0]]},
                                   {3}));
    const Index at = nest.counters();
    const Affine row = nest.Scale(at[0], rows) + at[1];
    nest.nest().guard = nest.Inside(row, ProductOf(image_rows_));
    const Unrolling unrolling = {Join(nest.Unflatten(row, image_rows_), {at[3]}),
                                 Shape(contraction_.reduction.size(), 1), /*looped=*/true};
    for (int64_t tap = 0; tap < tile; ++tap) {
      const Index index =
          Join(nest.Unflatten(at[2] * tile + tap, window), {nest.Fixed(0), at[4], nest.Fixed(0)});
      const Affine place = nest.Position(index, type_);
      const int sum = nest.Apply(Op::kAdd, type_.dtype,
                                 {nest.Load(nest.ScratchBuffer(), type_.dtype, place),
                                  ContractionElement(nest, contraction_.op, index, unrolling)});
      nest.nest().stores.push_back({nest.ScratchBuffer(), place, sum});
    }
    return std::move(nest.nest());
  }

  const ir::Function& body_;
  const ir::ChannelwiseSplitKPlan plan_;
  const Contraction contraction_;
  const ir::Type& type_;
  const ir::Sizes image_rows_;  // Samples, and all spatial axes but the last.
};

}  // namespace

std::unique_ptr<ir::Function> AddingProduct(const ir::Type& left, const ir::Type& right,
                                            const ir::Type& sums, bool is_first) {
  auto function = std::make_unique<ir::Function>();
  const Value x = function->AddInput(left), y = function->AddInput(right);
  const ir::Dims batch = ir::AxesBesides(left.rank() - 2), k = {left.rank() - 2};
  const Value product = ir::Dot(x, y, {k, k, batch, batch}, sums.dtype);
  const Value before = ir::Reorder(function->AddInput(sums), {});
  function->AddResult(ir::Reorder(is_first ? product : product + before, sums.layout));
  return function;
}

int SumOverTasks(Elements& nest, DType dtype, const Affine& first, int64_t count, int64_t stride,
                 int guard) {
  int sum = nest.Load(nest.ScratchBuffer(), dtype, first, guard);
  for (int64_t task = 1; task < count; ++task) {
    sum = nest.Apply(Op::kAdd, dtype,
                     {sum, nest.Load(nest.ScratchBuffer(), dtype, first + task * stride, guard)});
  }
  return sum;
}

ir::SplitKPlan PlanSplitK(const ir::Function& body, const Machine& machine) {
  const ir::CostModel& costs = machine.costs;
  const Machine serial = machine.Serial();
  const Contraction contraction(AnchorOf(body));
  const ir::Type& type = contraction.op.result().type();
  const int64_t depth = contraction.depth();

  ir::SplitKPlan plan = {.tasks = TaskCount(contraction, machine),
                         .terms = TermsOf(contraction.op, machine)};
  plan.k_tasks = std::clamp<int64_t>(depth / costs.least_depth_per_task, 1, plan.tasks);
  while (plan.tasks % plan.k_tasks != 0) --plan.k_tasks;
  ChooseRows(contraction, machine, plan);

  // The panels' width decides how deep a block is, so it comes from a product of depth 1.
  ir::Function plain;
  const Value left = plain.AddInput({type.dtype, {1, plan.run * plan.runs}});
  const int64_t columns = ElementCount(Pick(type.shape, contraction.columns));
  plain.AddResult(ir::Dot(left, plain.AddInput({type.dtype, {1, columns}}), {{0}, {0}}));
  plan.tiles = PlanTiles(Product(plain, serial));

  const int64_t own = CeilDivide(depth, plan.k_tasks * plan.terms);  // In words.
  const int64_t row_bytes = ir::Type{type.dtype, {plan.tiles.columns}}.bytes();
  plan.k_blocks =
      CeilDivide(own, std::max(costs.least_block_depth, machine.first_cache_bytes / 2 / row_bytes));
  plan.depth = CeilDivide(own, plan.k_blocks) * plan.terms;
  plan.tiles = PlanTiles(Product(*BlockedProduct(body, plan).Multiplication(), serial));
  return plan;
}

ir::ChannelwiseSplitKPlan PlanChannelwiseSplitK(const ir::Function& body, const Machine& machine) {
  const Contraction contraction(AnchorOf(body));
  const Shape& kernel = contraction.op.result().shape();
  const int64_t image_rows = contraction.depth() / contraction.reduction.back().most();
  const int64_t all = ElementCount({kernel.begin(), kernel.end() - 3});
  int64_t taps = std::min(all, machine.costs.most_summed_taps);
  while (all % taps != 0) --taps;
  return {std::min(TaskCount(contraction, machine), image_rows), taps};
}

int64_t ScratchBytes(const ir::Function& body, const ir::SplitKPlan& plan) {
  return BlockedProduct(body, plan).scratch_bytes();
}

int64_t ScratchBytes(const ir::Function& body, const ir::ChannelwiseSplitKPlan& plan) {
  return ChannelwiseSums(body, plan).scratch_bytes();
}

LoopKernel Lower(const ir::Function& body, const ir::SplitKPlan& plan, const Machine& machine) {
  return BlockedProduct(body, plan).Lower(machine.Serial());
}

LoopKernel Lower(const ir::Function& body, const ir::ChannelwiseSplitKPlan& plan,
                 const Machine& machine) {
  return ChannelwiseSums(body, plan).Lower(machine);
}

}  // namespace kerf::codegen
