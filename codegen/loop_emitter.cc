#include "codegen/loop_emitter.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <string>
#include <utility>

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
// What is left of the last loop is one narrower vector.
class NestEmitter {
 public:
  NestEmitter(const LoopNest& nest, const Machine& machine, llvm::Module& module)
      : nest_(nest),
        machine_(machine),
        costs_(machine.costs),
        last_(nest.loops.back()),
        totals_(Totals(nest)),
        transposition_(FindTransposition(nest, machine)),
        b_(module.getContext()),
        function_(BeginTask(b_, module, "loops")),
        iteration_(nest, machine, b_, function_->getArg(0)) {
    function_->addFnAttr("prefer-vector-width", std::to_string(8 * machine.vector_bytes));
    function_->addFnAttr("min-legal-vector-width", std::to_string(8 * machine.vector_bytes));
    const auto native = static_cast<int>(machine.Lanes(DType::kFloat32));
    const bool reduces = std::ranges::any_of(nest.stores, [](auto& s) { return !!s.reduction; });
    const bool waits = totals_.empty() &&
                       std::ranges::any_of(nest.expressions, ir::IsTranscendental, &Expression::op);
    lanes_ = native *
             (reduces ? costs_.most_reduction_vectors : (waits ? costs_.interleaved_vectors : 1));
    while (lanes_ > native && (last_.extent < lanes_ || last_.extent % lanes_ >= native))
      lanes_ /= 2;
    if (nest.is_one_vector) lanes_ = static_cast<int>(last_.extent);
    if (transposition_) lanes_ = transposition_->side;
    vectors_ = last_.extent / lanes_;
    tail_ = static_cast<int>(last_.extent % lanes_);
  }

  // As many tasks as pay.
  Tasks Emit() && {
    const int64_t work =
        InstructionCount(nest_, machine_) + nest_.streamed_bytes / costs_.bytes_per_instruction;
    const int64_t tasks =
        nest_.scatters || nest_.is_rare
            ? 1
            : std::clamp<int64_t>(work / costs_.least_instructions_per_task, 1, machine_.threads);
    const int64_t each =
        std::min(work / costs_.least_instructions_per_task / tasks, costs_.most_pieces);
    const int64_t pieces = tasks > 1 && each >= costs_.fewest_pieces ? tasks * each : tasks;
    ChooseItems(tasks, pieces);
    if (!last_.reduced && items_ % tasks != 0 && items_ < costs_.items_per_task * tasks) {
      strips_ = std::clamp<int64_t>(vectors_, 1, tasks);
    }
    return Finish(std::min(tasks, items_ * strips_), std::min(pieces, items_ * strips_));
  }

  Tasks Emit(int64_t tasks) && {
    ChooseItems(tasks, tasks);
    return Finish(tasks, tasks);
  }

 private:
  Tasks Finish(int64_t tasks, int64_t pieces) {
    const auto emit = [&](Value* piece) {
      ForShare(b_, piece, pieces, items_ * strips_, [&](Value* item) { EmitItem(item); });
    };
    pieces > tasks ? ForClaimed(b_, tasks, pieces, emit) : emit(function_->getArg(1));
    b_.CreateRetVoid();
    return {function_, tasks, pieces > tasks, nest_.copied_operand};
  }

  // A vector of accumulators for each store that reduces, and null for each other.
  using Accumulators = std::vector<llvm::AllocaInst*>;

  Value* Int(int64_t number) { return b_.getInt64(number); }

  // A transposed loop takes a square at a time.
  int64_t StrideOf(size_t loop) const {
    return transposition_ && transposition_->loop == loop ? transposition_->side : 1;
  }
  int64_t Trips(size_t loop) const { return nest_.loops[loop].extent / StrideOf(loop); }
  void SetTrip(size_t loop, Value* trip) {
    iteration_.SetCounter(loop, b_.CreateMul(trip, Int(StrideOf(loop))));
  }

  // An item's counters take divisions, so they are as few as share out evenly.
  void ChooseItems(int64_t tasks, int64_t pieces) {
    const auto is_even = [&] {
      return (items_ % tasks == 0 && items_ >= pieces) || items_ >= costs_.items_per_task * tasks;
    };
    for (; !is_even() && shared_ + 1 < nest_.loops.size(); ++shared_) {
      if (!nest_.loops[shared_].reduced) items_ *= Trips(shared_);
    }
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
    For(b_, Trips(first), [&](Value* trip) {
      SetTrip(first, trip);
      ForKept(first + 1, body);
    });
  }

  // Over the reduced loops from `first` on, the last loop aside.
  void ForReduced(size_t first, const std::function<void()>& body) {
    if (first + 1 == nest_.loops.size()) return body();
    if (!nest_.loops[first].reduced) return ForReduced(first + 1, body);
    For(b_, nest_.loops[first].extent, [&](Value* counter) {
      iteration_.SetCounter(first, counter);
      ForReduced(first + 1, body);
    });
  }

  // Over a strip of the last loop, with the width of each vector.
  void ForVectors(Value* strip, const std::function<void(int)>& body) {
    if (vectors_ > 0) {
      ForShare(b_, strip, strips_, vectors_, [&](Value* vector) {
        iteration_.SetCounter(nest_.loops.size() - 1, b_.CreateNSWMul(vector, Int(lanes_)));
        body(lanes_);
      });
    }
    if (tail_ == 0) return;
    iteration_.SetCounter(nest_.loops.size() - 1, Int(vectors_ * lanes_));
    If(b_, b_.CreateICmpEQ(strip, Int(strips_ - 1)), [&] { body(tail_); });
  }

  void EmitItem(Value* item) {
    Value* const strip = strips_ > 1 ? b_.CreateUDiv(item, Int(items_)) : Int(0);
    if (strips_ > 1) item = b_.CreateURem(item, Int(items_));
    for (int64_t i = static_cast<int64_t>(shared_) - 1, left = items_; i >= 0; --i) {
      if (nest_.loops[i].reduced) continue;
      SetTrip(i, (left /= Trips(i)) == 1 ? item : b_.CreateURem(item, Int(Trips(i))));
      item = b_.CreateUDiv(item, Int(Trips(i)));
    }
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
    if (vectors_ > 0) by_width[lanes_] = NewAccumulators(lanes_);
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
      guard == kAlways ? emit() : If(b_, iteration_.Get(guard), emit);
    }
  }

  void EmitStore(const Store& store, llvm::AllocaInst* accumulator) {
    Value* const value = iteration_.GetVector(store.value);
    if (accumulator) {
      b_.CreateStore(Combine(store, Read(accumulator), value), accumulator);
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
  int64_t vectors_ = 0;  // Whole ones, in the last loop.
  int tail_ = 0;         // The lanes left over.
  size_t shared_ = 0;    // How many loops make the items.
  int64_t items_ = 1;
  int64_t strips_ = 1;  // Parts of the last loop, where the others are too short to share out.

  Builder b_;
  llvm::Function* function_;
  Iteration iteration_;
};

}  // namespace

std::vector<Tasks> EmitKernel(const LoopKernel& kernel, size_t scratch, const Machine& machine,
                              llvm::Module& module) {
  std::vector<Tasks> nests;
  for (const LoopNest& nest : kernel.nests) {
    NestEmitter emitter(nest, machine, module);
    nests.push_back(kernel.blocks > 0 ? std::move(emitter).Emit(kernel.blocks)
                                      : std::move(emitter).Emit());
  }
  if (kernel.blocks == 0) return nests;

  Builder b(module.getContext());
  llvm::Function* const task = BeginTask(b, module, "blocks");
  Value* const own = b.CreateAlloca(llvm::ArrayType::get(b.getPtrTy(), scratch + 1));
  for (size_t i = 0; i <= scratch; ++i) {
    const int64_t stride = i == scratch ? kernel.scratch_bytes / kernel.tasks : 0;
    SetPointerAt(b, own, i, Advance(b, PointerAt(b, task->getArg(0), i), task->getArg(1), stride));
  }
  const auto emit = [&](Value* block) {
    for (const Tasks& nest : nests) b.CreateCall(nest.task, {own, block});
  };
  const bool balances =
      kernel.last_nests.empty() && kernel.tasks > 1 && kernel.blocks > kernel.tasks;
  balances ? ForClaimed(b, kernel.tasks, kernel.blocks, emit)
           : ForShare(b, task->getArg(1), kernel.tasks, kernel.blocks, emit);
  b.CreateRetVoid();
  nests = {{task, kernel.tasks, balances}};
  for (const LoopNest& nest : kernel.last_nests)
    nests.push_back(NestEmitter(nest, machine, module).Emit());
  return nests;
}

}  // namespace kerf::codegen
