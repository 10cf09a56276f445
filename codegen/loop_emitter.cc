#include "codegen/loop_emitter.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <string>
#include <utility>

#include "codegen/abi.h"
#include "codegen/control_flow.h"
#include "codegen/elementwise.h"
#include "codegen/iteration.h"
#include "ir/reduction.h"

namespace kerf::codegen {
namespace {

using llvm::Value;

// The loops that are not reduced are cut into items, which tasks share out:
//
//   for each item of this task:              the first kept loops
//    for the other kept loops, but the last:
//     for each vector in the item's strip:   the last loop, if it is kept
//       for the reduced loops:               the last among them by vectors, if it is reduced
//         accumulate
//       store
//
// What is left of the last loop is one narrower vector, or a masked one if its extent is free.
class NestEmitter {
 public:
  NestEmitter(const LoopNest& nest, const Destination& to)
      : nest_(nest),
        machine_(to.machine),
        costs_(machine_.costs),
        last_(nest.loops.back()),
        totals_(Totals(nest)),
        transposition_(FindTransposition(nest, machine_)),
        b_(to.module.getContext()),
        function_(BeginTask(b_, to.module, "loops")),
        sizes_(b_, to.symbols),
        iteration_(nest, machine_, b_, function_->getArg(0), sizes_) {
    UseWholeVectors(*function_, machine_.vector_bytes);
    const auto native = static_cast<int>(machine_.Lanes(DType::kFloat32));
    const bool reduces = std::ranges::any_of(nest.stores, [](auto& s) { return !!s.reduction; });
    const bool waits = totals_.empty() &&
                       std::ranges::any_of(nest.expressions, ir::IsTranscendental, &Expression::op);
    lanes_ =
        native * (reduces ? costs_.most_reduction_vectors : (waits ? InterleavedVectors() : 1));
    const int64_t extent = last_.extent.most();
    const auto fills = [&] {
      if (last_.extent.constant())
        return extent >= lanes_ && (extent % lanes_ < native || (waits && extent % native == 0));
      return IsMultiple(last_.extent, lanes_) ||
             (lanes_ == 2 * native && !IsMultiple(last_.extent, native));
    };
    while (lanes_ > native && !fills()) lanes_ /= 2;
    if (nest.is_one_vector) lanes_ = static_cast<int>(extent);
    if (transposition_) lanes_ = transposition_->side;
    vectors_ = extent / lanes_;
    tail_ = HasFreeLanes() ? 0 : static_cast<int>(extent % lanes_);
  }

  // As many tasks as pay.
  Tasks Emit() && {
    const ir::Dim work =
        InstructionCount(nest_, machine_) + nest_.streamed_bytes / costs_.bytes_per_instruction;
    const ir::Dim worth = FloorDivide(work, costs_.least_instructions_per_task);
    const int64_t tasks = nest_.scatters || nest_.is_rare
                              ? 1
                              : std::clamp<int64_t>(worth.most(), 1, machine_.threads);
    const auto is_free = [](const Loop& loop) { return !loop.extent.constant(); };
    if (std::ranges::any_of(nest_.loops, is_free)) return EmitFree(worth, tasks);
    const int64_t each = std::min(worth.most() / tasks, costs_.most_pieces);
    const int64_t pieces = tasks > 1 && each >= costs_.fewest_pieces ? tasks * each : tasks;
    const int64_t items = ChooseItems(tasks, pieces);
    if (!last_.reduced && items % tasks != 0 && items < costs_.parts_per_thread * tasks) {
      const bool are_even = vectors_ % tasks == 0 || vectors_ >= costs_.parts_per_thread * tasks;
      strips_ = std::clamp<int64_t>(vectors_, 1, are_even ? tasks : INT64_MAX);
    }
    return EmitFixed(std::min(tasks, items * strips_), std::min(pieces, items * strips_), items);
  }

  // A function of the block, which the first loops run over.
  llvm::Function* EmitBlock(const ir::Dim& blocks) && {
    for (ir::Dim items = 1; items != blocks; ++shared_) items = items * Trips(shared_);
    EmitItem(function_->getArg(1), Int(0));
    b_.CreateRetVoid();
    return function_;
  }

 private:
  Tasks EmitFixed(int64_t tasks, int64_t pieces, int64_t items) {
    const auto emit = [&](Value* piece) {
      ForShare(b_, piece, Int(pieces), Int(items * strips_), [&](Value* item) {
        if (strips_ == 1) return EmitItem(item, Int(0));
        Value* const strip = b_.CreateUDiv(item, Int(items));
        EmitItem(b_.CreateURem(item, Int(items)), strip);
      });
    };
    pieces > tasks ? ForClaimed(b_, Int(tasks), Int(pieces), emit) : emit(function_->getArg(1));
    b_.CreateRetVoid();
    return {function_, tasks, pieces > tasks, nest_.copied_operand};
  }

  // Any loop may turn out short, so a piece is a range of the iterations of all the kept loops. The
  // same rules say how many tasks and pieces there are, when the sizes are known.
  Tasks EmitFree(const ir::Dim& worth, int64_t most) {
    shared_ = nest_.loops.size() - 1;
    std::vector<size_t> levels;
    for (size_t loop = 0; loop < shared_; ++loop) {
      if (nest_.loops[loop].reduced) continue;
      Trips(loop) == 1 ? SetTrip(loop, Int(0)) : levels.push_back(loop);
    }
    const bool is_long = levels.empty() || vectors_ >= costs_.most_pieces;
    if (!last_.reduced && is_long && most > 1) levels.push_back(shared_);
    if (most == 1 || levels.empty()) {
      shared_ = 0;
      EmitItem(Int(0), Int(0));
      b_.CreateRetVoid();
      return {function_, 1, false, nest_.copied_operand};
    }
    Value* const tasks = sizes_.TaskCount(worth, most);
    Value* const each = Min(b_, b_.CreateUDiv(sizes_(worth), tasks), Int(costs_.most_pieces));
    Value* const pieces = b_.CreateSelect(b_.CreateICmpSGE(each, Int(costs_.fewest_pieces)),
                                          b_.CreateMul(tasks, each), tasks);
    ForClaimed(b_, tasks, pieces, [&](Value* piece) {
      const auto [begin, end] = Share(b_, piece, pieces, Iterations(levels));
      If(b_, b_.CreateICmpSLT(begin, end), [&] { ForIterations(levels, begin, end); });
    });
    b_.CreateRetVoid();
    return {function_, most, /*are_balanced=*/true, nest_.copied_operand, worth};
  }

  Value* Iterations(std::span<const size_t> levels) {
    ir::Dim count = 1;
    for (const size_t loop : levels)
      count = count * (loop == shared_ ? CeilDivide(last_.extent, lanes_) : Trips(loop));
    return sizes_(count);
  }

  // Over a range, which is not empty, of the iterations of those loops together.
  void ForIterations(std::span<const size_t> levels, Value* begin, Value* end) {
    if (levels.empty() || levels[0] == shared_) {
      if (!levels.empty()) vector_range_ = {begin, end};
      return EmitRows(Int(0));
    }
    Value* const inner = Iterations(levels.subspan(1));
    Value* const first = b_.CreateUDiv(begin, inner);
    Value* const last = b_.CreateUDiv(b_.CreateSub(end, Int(1)), inner);
    ForRange(b_, first, b_.CreateAdd(last, Int(1)), [&](Value* trip) {
      SetTrip(levels[0], trip);
      Value* const done = b_.CreateMul(trip, inner);
      Value* const from = Max(b_, b_.CreateSub(begin, done), Int(0));
      ForIterations(levels.subspan(1), from, Min(b_, b_.CreateSub(end, done), inner));
    });
  }

  // A vector of accumulators for each store that reduces, and null for each other.
  using Accumulators = std::vector<llvm::AllocaInst*>;

  Value* Int(int64_t number) { return codegen::Int(b_, number); }

  // The cost model's number is for sixteen registers.
  int InterleavedVectors() const {
    return std::max(costs_.interleaved_vectors * machine_.vector_registers / 16, 1);
  }

  // A transposed loop takes a square at a time.
  int64_t StrideOf(size_t loop) const {
    return transposition_ && transposition_->loop == loop ? transposition_->side : 1;
  }
  ir::Dim Trips(size_t loop) const { return FloorDivide(nest_.loops[loop].extent, StrideOf(loop)); }
  bool HasFreeLanes() const { return !last_.extent.constant() || last_.whole; }

  Value* Extent(size_t loop) {
    const Loop& own = nest_.loops[loop];
    Value* const extent = sizes_(own.extent);
    if (!own.whole) return extent;
    Value* const done = b_.CreateMul(iteration_.counter(loop - 1), extent);
    return Min(b_, extent, b_.CreateSub(sizes_(*own.whole), done));
  }
  void SetTrip(size_t loop, Value* trip) {
    iteration_.SetCounter(loop, b_.CreateMul(trip, Int(StrideOf(loop))));
  }

  // Finding a work item's loop counters costs divisions, so take the fewest items that the tasks
  // can share evenly.
  int64_t ChooseItems(int64_t tasks, int64_t pieces) {
    int64_t items = 1;
    const auto is_even = [&] {
      return (items % tasks == 0 && items >= pieces) || items >= costs_.items_per_task * tasks;
    };
    for (; !is_even() && shared_ + 1 < nest_.loops.size(); ++shared_) {
      if (!nest_.loops[shared_].reduced) items *= Trips(shared_).most();
    }
    return items;
  }

  // How many loops lie outside the test of the nest's guard.
  size_t GuardDepth() const {
    size_t depth = nest_.loops.size() - 1;
    while (depth > shared_ && !VariesAlong(nest_, depth - 1)[nest_.guard]) --depth;
    return depth;
  }

  // Over the kept loops from `first` on, the last loop aside, where the guard holds.
  void ForKept(size_t first, const std::function<void()>& body) {
    if (nest_.guard == kAlways || first != GuardDepth()) return ForKeptInsideGuard(first, body);
    iteration_.Begin(1);
    If(b_, iteration_.Get(nest_.guard), [&] { ForKeptInsideGuard(first, body); });
  }

  void ForKeptInsideGuard(size_t first, const std::function<void()>& body) {
    if (first + 1 == nest_.loops.size()) return body();
    if (nest_.loops[first].reduced) return ForKept(first + 1, body);
    For(b_, sizes_(Trips(first)), [&](Value* trip) {
      SetTrip(first, trip);
      ForKept(first + 1, body);
    });
  }

  // Over the reduced loops from `first` on, the last loop aside.
  void ForReduced(size_t first, const std::function<void()>& body) {
    if (first + 1 == nest_.loops.size()) return body();
    if (!nest_.loops[first].reduced) return ForReduced(first + 1, body);
    For(b_, Extent(first), [&](Value* counter) {
      iteration_.SetCounter(first, counter);
      ForReduced(first + 1, body);
    });
  }

  // Over a strip of the last loop, with the width of each vector.
  void ForVectors(Value* strip, const std::function<void(int)>& body) {
    if (HasFreeLanes() || vector_range_) return ForVectorsInRange(body);
    if (vectors_ > 0) {
      ForShare(b_, strip, Int(strips_), Int(vectors_), [&](Value* vector) {
        iteration_.SetCounter(nest_.loops.size() - 1, b_.CreateNSWMul(vector, Int(lanes_)));
        body(lanes_);
      });
    }
    if (tail_ == 0) return;
    iteration_.SetCounter(nest_.loops.size() - 1, Int(vectors_ * lanes_));
    If(b_, b_.CreateICmpEQ(strip, Int(strips_ - 1)), [&] { body(tail_); });
  }

  void ForVectorsInRange(const std::function<void(int)>& body) {
    const size_t loop = nest_.loops.size() - 1;
    Value* const extent = Extent(loop);
    Value* const whole = b_.CreateUDiv(extent, Int(lanes_));
    const auto [begin, end] =
        vector_range_.value_or(std::pair(Int(0), b_.CreateAdd(whole, Int(1))));
    ForRange(b_, begin, Min(b_, end, whole), [&](Value* vector) {
      iteration_.SetCounter(loop, b_.CreateNSWMul(vector, Int(lanes_)));
      body(lanes_);
    });
    if (IsMultiple(last_.whole.value_or(last_.extent), lanes_) && IsMultiple(last_.extent, lanes_))
      return;
    Value* const done = b_.CreateMul(whole, Int(lanes_));
    Value* const left = b_.CreateTrunc(b_.CreateSub(extent, done), b_.getInt32Ty());
    iteration_.SetCounter(loop, done);
    If(b_, b_.CreateAnd(b_.CreateIsNotNull(left), b_.CreateICmpSGT(end, whole)), [&] {
      if (!HasFreeLanes()) return body(tail_);
      Value* const lanes = b_.CreateStepVector(llvm::FixedVectorType::get(b_.getInt32Ty(), lanes_));
      iteration_.set_active(b_.CreateICmpULT(lanes, b_.CreateVectorSplat(lanes_, left)));
      body(lanes_);
      iteration_.set_active(nullptr);
    });
  }

  void EmitItem(Value* item, Value* strip) {
    size_t first = 0;  // It takes what is left of the item, with no division.
    while (first + 1 < shared_ && (nest_.loops[first].reduced || Trips(first) == 1)) ++first;
    for (size_t i = shared_; i-- > 0;) {
      if (nest_.loops[i].reduced) continue;
      SetTrip(i, i < first ? Int(0) : (i == first ? item : b_.CreateURem(item, sizes_(Trips(i)))));
      if (i > first) item = b_.CreateUDiv(item, sizes_(Trips(i)));
    }
    EmitRows(strip);
  }

  // Of the kept loops that are not shared out.
  void EmitRows(Value* strip) {
    const auto emit = transposition_
                          ? &NestEmitter::EmitTransposed
                          : (totals_.empty() ? &NestEmitter::EmitVector : &NestEmitter::EmitTile);
    ForKept(shared_, [&] {
      if (last_.reduced) return EmitReductionAcrossLanes();
      ForVectors(strip, [&](int width) { (this->*emit)(width); });
    });
  }

  // What is left of the last loop is gathered.
  void EmitTransposed(int width) {
    const auto& [loop, side, loads] = *transposition_;
    Value* const first = iteration_.counter(loop);
    std::map<int, std::vector<Value*>> squares;
    iteration_.Begin(width);
    for (const int load : width == side ? loads : std::vector<int>()) {
      squares[load] = iteration_.LoadTransposed(load);
    }
    for (int i = 0; i < side; ++i) {
      iteration_.SetCounter(loop, b_.CreateAdd(first, Int(i)));
      iteration_.Begin(width);
      for (const auto& [load, square] : squares) iteration_.Set(load, square[i]);
      EmitStores(NewAccumulators(width));
    }
    iteration_.SetCounter(loop, first);
  }

  void EmitVector(int width) {
    const Accumulators accumulators = NewAccumulators(width);
    ForReduced(0, [&] {
      iteration_.Begin(width);
      EmitPrefetches(width);
      EmitStores(accumulators);
    });
    iteration_.Begin(width);
    for (size_t i = 0; i < accumulators.size(); ++i) {
      if (accumulators[i]) iteration_.Write(nest_.stores[i], Read(accumulators[i]));
    }
  }

  void EmitPrefetches(int width) {
    for (const int load : nest_.prefetches) iteration_.Prefetch(load, width);
  }

  void EmitTile(int width) {
    if (nest_.prefetches_epilogue) {
      iteration_.Begin(1);
      iteration_.PrefetchEpilogue(width);
    }
    std::map<int, llvm::AllocaInst*> registers;
    for (const int total : totals_) {
      const Expression& partial = nest_.expressions[nest_.expressions[total].operands[0]];
      registers[total] = NewAccumulator(partial.op, partial.dtype, width);
    }
    ForReduced(0, [&] {
      iteration_.Begin(width);
      EmitPrefetches(width);
      for (const auto& [total, sum] : registers) {
        const std::vector<int>& operands = nest_.expressions[total].operands;
        iteration_.Set(operands[0], Read(sum));
        b_.CreateStore(iteration_.GetVector(operands[1]), sum);
      }
    });
    iteration_.Begin(width);
    for (const auto& [total, sum] : registers) iteration_.Set(total, Read(sum));
    EmitStores(NewAccumulators(width));
  }

  void EmitReductionAcrossLanes() {
    std::map<int, Accumulators> by_width;
    if (vectors_ > 0 || HasFreeLanes()) by_width[lanes_] = NewAccumulators(lanes_);
    if (tail_ > 0) by_width[tail_] = NewAccumulators(tail_);
    ForReduced(0, [&] {
      ForVectors(Int(0), [&](int width) {
        iteration_.Begin(width);
        EmitStores(by_width[width]);
      });
    });
    iteration_.Begin(1);
    for (size_t i = 0; i < nest_.stores.size(); ++i) {
      const Store& store = nest_.stores[i];
      if (!store.reduction) continue;
      Value* total = nullptr;
      for (const auto& [width, accumulators] : by_width) {
        Value* const part = AcrossLanes(store, Read(accumulators[i]), 0, width);
        total = total ? Combine(store, total, part) : part;
      }
      iteration_.Write(store, total);
    }
  }

  void EmitStores(const Accumulators& accumulators) {
    const std::vector<Store>& stores = nest_.stores;
    for (size_t first = 0, end = 1; end <= stores.size(); ++end) {
      if (end == stores.size() || stores[end - 1].ends_round)
        EmitRound(std::span(stores).first(end), std::exchange(first, end), accumulators);
    }
  }

  void EmitRound(std::span<const Store> stores, size_t first, const Accumulators& accumulators) {
    std::vector<int> values;
    for (const Store& store : stores.subspan(first)) values.push_back(store.value);
    iteration_.Interleave(values, InterleavedVectors());
    for (const Store& store : stores.subspan(first)) {
      iteration_.Get(store.value);
      for (const auto& [lookup, coefficient] : store.offset.lookups) iteration_.Get(lookup);
      if (store.guard != kAlways) iteration_.Get(store.guard);
    }
    for (size_t i = first; i < stores.size();) {
      const int guard = stores[i].guard;
      const auto emit = [&] {
        for (; i < stores.size() && stores[i].guard == guard; ++i)
          EmitStore(stores[i], accumulators[i]);
      };
      const bool branches = guard != kAlways && !iteration_.Get(guard)->getType()->isVectorTy();
      branches ? If(b_, iteration_.Get(guard), emit) : emit();
    }
  }

  void EmitStore(const Store& store, llvm::AllocaInst* accumulator) {
    Value* const value = iteration_.GetVector(store.value);
    if (accumulator) {
      Value *const before = Read(accumulator), *const after = Combine(store, before, value);
      Value* const active = iteration_.active();
      b_.CreateStore(active != nullptr ? b_.CreateSelect(active, after, before) : after,
                     accumulator);
    } else if (nest_.scatter_combiner) {
      iteration_.Write(store, Combine(store, iteration_.Read(store), value));
    } else {
      iteration_.Write(store, value);
    }
  }

  // Reductions.

  llvm::AllocaInst* NewAccumulator(ir::Op reduction, DType dtype, int width) {
    llvm::BasicBlock& entry = function_->getEntryBlock();
    Value* const identity = iteration_.Constant(ir::ReductionIdentity(reduction, dtype), width);
    llvm::AllocaInst* const slot = Builder(&entry, entry.begin()).CreateAlloca(identity->getType());
    b_.CreateStore(identity, slot);
    return slot;
  }

  Accumulators NewAccumulators(int width) {
    Accumulators accumulators;
    for (const Store& store : nest_.stores) {
      accumulators.push_back(
          store.reduction ? NewAccumulator(*store.reduction, TypeOf(store), width) : nullptr);
    }
    return accumulators;
  }

  DType TypeOf(const Store& store) const { return nest_.expressions[store.value].dtype; }
  Value* Read(llvm::AllocaInst* slot) { return b_.CreateLoad(slot->getAllocatedType(), slot); }

  Value* Combine(const Store& store, Value* x, Value* y) {
    const ir::Op op = store.reduction ? ir::Combiner(*store.reduction)
                                      : nest_.scatter_combiner.value_or(ir::Op::kAdd);
    return EmitElementwise(b_, op, TypeOf(store), TypeOf(store), std::array{x, y});
  }

  // Combines `count` lanes from `first` on into a scalar, half against half.
  Value* AcrossLanes(const Store& store, Value* vector, int first, int count) {
    if (count == 1)
      return vector->getType()->isVectorTy() ? b_.CreateExtractElement(vector, first) : vector;
    const int half = count / 2;
    const auto lanes = [&](int from) {
      llvm::SmallVector<int> picked;
      for (int i = 0; i < half; ++i) picked.push_back(from + i);
      return b_.CreateShuffleVector(vector, picked);
    };
    Value* const low = lanes(first);
    Value* const pairs = AcrossLanes(store, Combine(store, low, lanes(first + half)), 0, half);
    if (count % 2 == 0) return pairs;
    return Combine(store, pairs, AcrossLanes(store, vector, first + count - 1, 1));
  }

  const LoopNest& nest_;
  const Machine& machine_;
  const ir::CostModel& costs_;
  const Loop& last_;
  const std::vector<int> totals_;
  const std::optional<Transposition> transposition_;

  int lanes_ = 0;
  int64_t vectors_ = 0;  // Whole ones, in the last loop at its bound.
  int tail_ = 0;         // The lanes left over.
  size_t shared_ = 0;    // How many loops make the items.
  std::optional<std::pair<Value*, Value*>> vector_range_;  // Where a piece ends within a row.
  int64_t strips_ = 1;  // Parts of the last loop, where the others are too short to share out.

  Builder b_;
  llvm::Function* function_;
  SizeValues sizes_;
  Iteration iteration_;
};

}  // namespace

llvm::Function* EmitBlockOf(const LoopNest& nest, const ir::Dim& blocks, const Destination& to) {
  return NestEmitter(nest, to).EmitBlock(blocks);
}

Value* WithOwnScratch(Builder& b, SizeValues& sizes, size_t scratch, int64_t bytes) {
  llvm::Function* const task = b.GetInsertBlock()->getParent();
  Value* const own = b.CreateConstGEP1_64(
      b.getPtrTy(), b.CreateAlloca(llvm::ArrayType::get(b.getPtrTy(), scratch + 1 - kSizesSlot)),
      -kSizesSlot);
  if (sizes.table() != nullptr) SetPointerAt(b, own, kSizesSlot, sizes.table());
  for (int64_t i = 0; std::cmp_less_equal(i, scratch); ++i) {
    const int64_t stride = std::cmp_equal(i, scratch) ? bytes : 0;
    SetPointerAt(b, own, i,
                 Advance(b, PointerAt(b, task->getArg(0), i), task->getArg(1), sizes(stride)));
  }
  return own;
}

std::vector<Tasks> EmitKernel(const LoopKernel& kernel, size_t scratch, const Destination& to) {
  std::vector<Tasks> nests;
  for (const LoopNest& nest : kernel.nests) {
    nests.push_back(kernel.blocks != 0 ? Tasks{EmitBlockOf(nest, kernel.blocks, to)}
                                       : NestEmitter(nest, to).Emit());
  }
  if (kernel.blocks == 0) return nests;

  Builder b(to.module.getContext());
  llvm::Function* const task = BeginTask(b, to.module, "blocks");
  SizeValues sizes(b, to.symbols);
  Value* const own = WithOwnScratch(b, sizes, scratch, kernel.scratch_bytes / kernel.tasks);
  const auto emit = [&](Value* block) {
    for (const Tasks& nest : nests) b.CreateCall(nest.task, {own, block});
  };
  const bool balances =
      kernel.last_nests.empty() && kernel.tasks > 1 && kernel.blocks.most() > kernel.tasks;
  balances ? ForClaimed(b, sizes(kernel.tasks), sizes(kernel.blocks), emit)
           : ForShare(b, task->getArg(1), sizes(kernel.tasks), sizes(kernel.blocks), emit);
  b.CreateRetVoid();
  nests = {{task, kernel.tasks, balances}};
  for (const LoopNest& nest : kernel.last_nests) nests.push_back(NestEmitter(nest, to).Emit());
  return nests;
}

}  // namespace kerf::codegen
