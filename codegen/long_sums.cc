#include "codegen/long_sums.h"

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

constexpr int64_t kLeastMultiplicationsPerTask = 1 << 18;
// With fewer, adding the tasks' sums up would take over a fiftieth of the time.
constexpr int64_t kFewestTermsPerTask = 384;
// A panel of a block takes half of L1, unless that leaves so few terms that fetching the sums
// shows.
constexpr int64_t kPanelBytes = 16 << 10;
constexpr int64_t kFewestBlockTerms = 128;
// Sums that stay in registers beside their operands, on any machine.
constexpr int64_t kMostTaps = 12;

int64_t TaskCount(const Contraction& contraction, const Machine& machine) {
  const int64_t work = contraction.op.result().type().size() * ElementCount(contraction.terms);
  return std::clamp<int64_t>(work / kLeastMultiplicationsPerTask, 1, machine.threads);
}

// Writes all the body's results at `index`, where the anchor's element is `sum`.
LoopNest Epilogue(Elements nest, const Index& index, int sum) {
  nest.set_anchor_rule([sum](const ir::Instruction&, const Index&, int) { return sum; });
  nest.WriteAll(index);
  return std::move(nest).Finish();
}

// A block is some terms of some rows. Both operands' parts are copied to where they lie together,
// and are then multiplied as plain matrices. The nests' first loops are: the tasks, each one's
// blocks of terms, and its blocks of rows.
class BlockedProduct {
 public:
  BlockedProduct(const ir::Function& body, const Machine& machine)
      : body_(body),
        machine_(machine.Serial()),
        contraction_(AnchorOf(body)),
        dtype_(contraction_.op.result().dtype()),
        row_shape_(ir::Pick(contraction_.op.result().shape(), contraction_.rows)),
        column_shape_(ir::Pick(contraction_.op.result().shape(), contraction_.columns)),
        columns_(ElementCount(column_shape_)),
        terms_(ElementCount(contraction_.terms)),
        tasks_(TaskCount(contraction_, machine)),
        term_tasks_(std::clamp<int64_t>(terms_ / kFewestTermsPerTask, 1, tasks_)) {
    while (tasks_ % term_tasks_ != 0) --term_tasks_;
    ChooseRows();
    ir::Function plain;
    const Value left = plain.AddInput({dtype_, {1, BlockRows()}});
    plain.AddResult(ir::Dot(left, plain.AddInput({dtype_, {1, columns_}}), {{0}, {0}}));
    panel_ = Product(plain, machine_).tile_columns;
    const int64_t own = CeilDivide(terms_, term_tasks_);
    term_blocks_ =
        CeilDivide(own, std::max(kFewestBlockTerms, kPanelBytes / panel_ / ElementBytes()));
    depth_ = CeilDivide(own, term_blocks_);
  }

  int64_t scratch_bytes() const { return tasks_ * TaskElements() * ElementBytes(); }

  LoopKernel Lower() const {
    LoopKernel kernel = {
        {CopyLeft()}, scratch_bytes(), tasks_ * term_blocks_ * row_blocks_, tasks_};
    for (const Run& panels : Runs(columns_, panel_)) {
      kernel.nests.push_back(CopyRight(panels));
      kernel.last_nests.push_back(AddUp(panels));
    }
    kernel.nests.push_back(Clear());
    const std::unique_ptr<ir::Function> multiplication =
        AddingProduct(TypeOf(kLeft), TypeOf(kRight), TypeOf(kSums));
    const int scratch = Elements(body_, {}).ScratchBuffer();
    for (bool is_first = true; LoopNest& nest : ProductNests(Product(*multiplication, machine_))) {
      const std::vector<Loop> blocks = Loops({});
      for (int64_t i = 0; i < std::ssize(blocks); ++i) InsertLoop(nest, i, blocks[i]);
      ForEachAccess(nest, [&](int& buffer, Affine& place) {
        const int part = std::min(std::exchange(buffer, scratch), int{kSums});
        place.constant += Start(part);
        if (part == kSums) place.loops[kRowBlock] = SizeOf(kSums);
      });
      nest.prefetches.clear();
      if (std::exchange(is_first, false)) FetchNextTerms(nest);
      kernel.nests.push_back(std::move(nest));
    }
    return kernel;
  }

 private:
  enum Part : uint8_t { kLeft, kRight, kSums };  // Of a task's scratch.
  enum Counter : uint8_t { kTask, kTermBlock, kRowBlock, kOwn };

  int64_t ElementBytes() const { return static_cast<int64_t>(ByteSize(dtype_)); }
  int64_t BlockRows() const { return run_ * runs_; }

  // Rows are copied in runs that lie together. Long runs and large blocks spare copying, but the
  // last block is as much work as any, however few real rows it has.
  void ChooseRows() {
    const int64_t lanes = machine_.Lanes(dtype_);
    const int64_t most = std::max(lanes, machine_.cache_bytes / 2048);
    const int64_t rows = ElementCount(row_shape_);
    int64_t least = std::numeric_limits<int64_t>::max();
    for (int64_t run = 1; run <= std::min(most, row_shape_.back()); ++run) {
      if (row_shape_.back() % run != 0) continue;
      for (int64_t runs = 1; run * runs <= std::min(most, rows); ++runs) {
        // In half cycles a term: tiles of about six rows, a pass over the panels, and the copies.
        const int64_t blocks = CeilDivide(rows, run * runs * (tasks_ / term_tasks_));
        const int64_t cost =
            blocks * ((CeilDivide(run * runs, 6) * 6 + 4) * CeilDivide(columns_, lanes) +
                      runs * (3 * CeilDivide(run, lanes) + 8));
        if (cost >= least) continue;
        least = cost;
        run_ = run;
        runs_ = runs;
        row_blocks_ = blocks;
      }
    }
  }

  ir::Type TypeOf(int part) const {
    const int64_t width = part == kLeft ? InOddLines(BlockRows(), dtype_) : panel_;
    return {dtype_,
            {part == kSums ? BlockRows() : depth_, part == kLeft ? BlockRows() : columns_},
            {{1, 0}, {{1, width}}}};
  }
  int64_t SizeOf(int part) const { return ir::AlignedBytes(TypeOf(part).bytes()) / ElementBytes(); }
  int64_t Start(int part) const { return part == kLeft ? 0 : Start(part - 1) + SizeOf(part - 1); }
  int64_t TaskElements() const { return Start(kSums) + row_blocks_ * SizeOf(kSums); }

  // While it multiplies one block's, so that the copies need not wait for memory.
  void FetchNextTerms(LoopNest& nest) const {
    const ir::Attributes& at = contraction_.op.attributes;
    if (term_tasks_ != tasks_) return;
    for (const Part part : {kLeft, kRight}) {
      const Value x = contraction_.op.operands[part];
      const ir::Dims& terms = part == kLeft ? at.lhs_contract : at.rhs_contract;
      const bool terms_lead = terms == ir::AxesBesides(std::ssize(terms));
      if (x.producer() || !terms_lead || !ComesFromMemory(x.type(), machine_)) continue;
      const int64_t block = x.type().size() * depth_ / terms_;
      Affine next = {.loops = ir::Dims(nest.loops.size()), .constant = block};
      next.loops[kTask] = block * term_blocks_;
      next.loops[kTermBlock] = block;
      AddStream(nest, kRowBlock, static_cast<int>(body_.PositionOf(x)), dtype_, next, block);
    }
  }

  std::vector<Loop> Loops(const Shape& own) const {
    return LoopsOver(ir::Join({tasks_, term_blocks_, row_blocks_}, own));
  }

  // Copies a factor of the term that the nest's first own loop is at. Past the last, it is zero.
  LoopNest Copy(Elements nest, Part part, const Index& row, const Index& column,
                const Affine& place, int guard = kAlways) const {
    const Index& at = nest.counters();
    const Affine block = nest.Divide(at[kTask], term_tasks_).second * term_blocks_ + at[kTermBlock];
    const Affine term = block * depth_ + at[kOwn];
    const int factor =
        Factor(nest, contraction_.op, part, Join(row, column),
               nest.Unflatten(term, contraction_.terms), nest.Inside(term, terms_, guard));
    const Affine position = nest.Position({at[kOwn], place}, TypeOf(part)) + Start(part);
    nest.nest().stores.push_back({nest.ScratchBuffer(), position, factor});
    return std::move(nest.nest());
  }

  LoopNest CopyLeft() const {
    Elements nest(body_, Loops({depth_, runs_, run_}));
    const Index at = nest.counters();
    const Affine block = nest.Divide(at[kTask], term_tasks_).first * row_blocks_ + at[kRowBlock];
    const Affine run = block * runs_ + at[kOwn + 1];
    Shape all_runs = row_shape_;
    all_runs.back() /= run_;
    Index row = nest.Unflatten(run, all_runs);
    row.back() = row.back() * run_ + at.back();
    const int exists = nest.Inside(run, ElementCount(all_runs));
    const Index column(column_shape_.size(), nest.Fixed(0));
    return Copy(std::move(nest), kLeft, row, column, at[kOwn + 1] * run_ + at.back(), exists);
  }

  // The first block of rows copies it for all.
  LoopNest CopyRight(const Run& panels) const {
    Elements nest(body_, Loops({depth_, panels.count, panels.size}));
    const Index at = nest.counters();
    nest.nest().guard = nest.Inside(at[kRowBlock], 1);
    const Affine place = at[kOwn + 1] * panel_ + at.back() + panels.first;
    const Index row(row_shape_.size(), nest.Fixed(0));
    const Index column = nest.Unflatten(place, column_shape_);
    return Copy(std::move(nest), kRight, row, column, place);
  }

  LoopNest Clear() const {
    Elements nest(body_, Loops({SizeOf(kSums)}));
    const Index& at = nest.counters();
    nest.nest().guard = nest.Inside(at[kTermBlock], 1);
    const Affine place = at[kRowBlock] * SizeOf(kSums) + at.back() + Start(kSums);
    nest.nest().stores.push_back({nest.ScratchBuffer(), place, nest.Constant(0, dtype_)});
    return std::move(nest.nest());
  }

  LoopNest AddUp(const Run& panels) const {
    Elements nest(body_, LoopsOver({ElementCount(row_shape_), panels.count, panels.size}));
    const Index at = nest.counters();
    const Affine column = at[1] * panel_ + at[2] + panels.first;
    const auto [block, row] = nest.Divide(at[0], BlockRows());
    const auto [row_task, own_block] = nest.Divide(block, row_blocks_);
    const Affine place = row_task * (term_tasks_ * TaskElements()) + own_block * SizeOf(kSums) +
                         nest.Position({row, column}, TypeOf(kSums)) + Start(kSums);
    const int sum = SumOverTasks(nest, dtype_, place, term_tasks_, TaskElements());
    const Index index =
        Join(nest.Unflatten(at[0], row_shape_), nest.Unflatten(column, column_shape_));
    return Epilogue(std::move(nest), index, sum);
  }

  const ir::Function& body_;
  const Machine machine_;
  const Contraction contraction_;
  const DType dtype_;
  const Shape row_shape_, column_shape_;
  const int64_t columns_, terms_;
  const int64_t tasks_;
  int64_t term_tasks_;  // So many tasks have the same rows.

  int64_t term_blocks_ = 1, row_blocks_ = 1;  // Of a task.
  int64_t depth_ = 1;                         // Terms in a block.
  int64_t run_ = 1, runs_ = 1;                // Rows in a run, and runs in a block.
  int64_t panel_ = 1;                         // Columns.
};

// A block is a row of the image, along which the sums of several taps stay in registers.
class ChannelwiseSums {
 public:
  ChannelwiseSums(const ir::Function& body, const Machine& machine)
      : body_(body),
        machine_(machine),
        contraction_(AnchorOf(body)),
        type_(contraction_.op.result().type()),
        image_rows_(contraction_.terms.begin(), contraction_.terms.end() - 1),
        tasks_(std::min(TaskCount(contraction_, machine), ElementCount(image_rows_))) {}

  int64_t scratch_bytes() const { return tasks_ * ir::AlignedBytes(type_.bytes()); }

  LoopKernel Lower() const {
    Elements clear(body_, LoopsOver({tasks_, type_.size()}));
    clear.nest().stores.push_back(
        {clear.ScratchBuffer(), clear.counters()[1], clear.Constant(0, type_.dtype)});
    Elements last(body_, LoopsOver(type_.shape));
    const Index index = last.counters();
    const int64_t step = scratch_bytes() / tasks_ / static_cast<int64_t>(ByteSize(type_.dtype));
    const int sum = SumOverTasks(last, type_.dtype, last.Position(index, type_), tasks_, step);
    LoopNest accumulate = Accumulate();
    AddLookahead(accumulate, machine_);
    return {{clear.nest(), accumulate},
            scratch_bytes(),
            tasks_,
            tasks_,
            {Epilogue(std::move(last), index, sum)}};
  }

 private:
  // The loops are: tasks, a task's rows of the image, tiles of taps, the row's pixels, channels.
  LoopNest Accumulate() const {
    const Shape window(type_.shape.begin(), type_.shape.end() - 3);
    const int64_t taps = ElementCount(window);
    int64_t tile = std::min(taps, kMostTaps);
    while (taps % tile != 0) --tile;
    const int64_t rows = CeilDivide(ElementCount(image_rows_), tasks_);
    Elements nest(body_, LoopsOver({tasks_, rows, taps / tile, contraction_.terms.back(),
                                    type_.shape[contraction_.columns[0]]},
                                   {3}));
    const Index at = nest.counters();
    const Affine row = at[0] * rows + at[1];
    nest.nest().guard = nest.Inside(row, ElementCount(image_rows_));
    const Terms terms = {Join(nest.Unflatten(row, image_rows_), {at[3]}),
                         Shape(contraction_.terms.size(), 1), /*looped=*/true};
    for (int64_t tap = 0; tap < tile; ++tap) {
      const Index index =
          Join(nest.Unflatten(at[2] * tile + tap, window), {nest.Fixed(0), at[4], nest.Fixed(0)});
      const Affine place = nest.Position(index, type_);
      const int sum = nest.Apply(Op::kAdd, type_.dtype,
                                 {nest.Load(nest.ScratchBuffer(), type_.dtype, place),
                                  ContractionElement(nest, contraction_.op, index, terms)});
      nest.nest().stores.push_back({nest.ScratchBuffer(), place, sum});
    }
    return std::move(nest.nest());
  }

  const ir::Function& body_;
  const Machine& machine_;
  const Contraction contraction_;
  const ir::Type& type_;
  const Shape image_rows_;  // Samples, and all spatial axes but the last.
  const int64_t tasks_;
};

}  // namespace

std::unique_ptr<ir::Function> AddingProduct(const ir::Type& left, const ir::Type& right,
                                            const ir::Type& sums, bool is_first) {
  auto function = std::make_unique<ir::Function>();
  const Value x = function->AddInput(left), y = function->AddInput(right);
  const ir::Dims batch = ir::AxesBesides(left.rank() - 2), term = {left.rank() - 2};
  const Value product = ir::Dot(x, y, {term, term, batch, batch});
  const Value before = ir::Reorder(function->AddInput(sums), {});
  function->AddResult(ir::Reorder(is_first ? product : product + before, sums.layout));
  return function;
}

int SumOverTasks(Elements& nest, DType dtype, const Affine& first, int64_t count, int64_t step) {
  int sum = nest.Load(nest.ScratchBuffer(), dtype, first);
  for (int64_t task = 1; task < count; ++task) {
    sum = nest.Apply(Op::kAdd, dtype,
                     {sum, nest.Load(nest.ScratchBuffer(), dtype, first + task * step)});
  }
  return sum;
}

int64_t LongSumScratchBytes(const ir::Function& body, const Machine& machine) {
  return Contraction(AnchorOf(body)).channelwise ? ChannelwiseSums(body, machine).scratch_bytes()
                                                 : BlockedProduct(body, machine).scratch_bytes();
}

LoopKernel LowerLongSum(const ir::Function& body, const Machine& machine) {
  return Contraction(AnchorOf(body)).channelwise ? ChannelwiseSums(body, machine).Lower()
                                                 : BlockedProduct(body, machine).Lower();
}

}  // namespace kerf::codegen
