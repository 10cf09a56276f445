#include "codegen/loop_emitter.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "codegen/elementwise.h"
#include "ir/reduction.h"

namespace kerf::codegen {
namespace {

using llvm::Value;

// Elements times expressions. Less takes about as long as waking another thread does (2 µs).
constexpr int64_t kLeastWorkPerTask = 65536;
// With this many items a task, none waits long for another.
constexpr int64_t kItemsPerTask = 8;
// A reduction takes up to this many vectors a step, since each accumulator is a chain of latencies.
constexpr int kMostAccumulators = 4;

// The loops that are not reduced are cut into items, which tasks share out:
//
//   for each item of this task:              the kept loops, but the last
//     for each vector in the item's strip:   the last loop, if it is kept
//       for the reduced loops:               the last among them by vectors, if it is reduced
//         evaluate; store or accumulate
//
// What is left of the last loop is one narrower vector, so no access needs a mask on its account.
class NestEmitter {
 public:
  NestEmitter(const LoopNest& nest, const Machine& machine, llvm::Module& module)
      : nest_(nest),
        last_(nest.loops.back()),
        varies_(VariesAcrossLanes(nest)),
        sum_(std::ranges::find(nest.expressions, Expression::kSumOfProducts, &Expression::kind) -
             nest.expressions.begin()),
        b_(module.getContext()),
        counters_(nest.loops.size()) {
    Plan(machine);
    auto* const type =
        llvm::FunctionType::get(b_.getVoidTy(), {b_.getPtrTy(), b_.getInt64Ty()}, false);
    function_ = llvm::Function::Create(type, llvm::Function::InternalLinkage, "loops", module);
    function_->addFnAttr(llvm::Attribute::NoUnwind);
    function_->addFnAttr("prefer-vector-width", std::to_string(8 * machine.vector_bytes));
    function_->addFnAttr("min-legal-vector-width", std::to_string(8 * machine.vector_bytes));
  }

  EmittedNest Emit() && {
    b_.SetInsertPoint(NewBlock());
    for (const Expression& expression : nest_.expressions) {
      if (expression.kind == Expression::kLoad) BindBuffer(expression.buffer);
    }
    for (const Store& store : nest_.stores) BindBuffer(store.buffer);
    ForShare(function_->getArg(1), tasks_, items_ * strips_, [&](Value* item) { EmitItem(item); });
    b_.CreateRetVoid();
    return {function_, tasks_};
  }

 private:
  // A vector of accumulators for each store that reduces, and null for each other.
  using Accumulators = std::vector<llvm::AllocaInst*>;

  bool IsTile() const { return sum_ < nest_.expressions.size(); }
  // How many loops are left when those that become registers are taken off the end.
  int64_t OuterLoops() const { return std::ssize(nest_.loops) - (IsTile() ? 2 : 1); }

  void Plan(const Machine& machine) {
    int64_t work = IsTile() ? 1 : std::ssize(nest_.expressions) + std::ssize(nest_.stores);
    bool reduces = false;
    for (const Loop& loop : nest_.loops) {
      work *= loop.extent;
      reduces |= loop.reduced;
      if (!loop.reduced && &loop - nest_.loops.data() < OuterLoops()) items_ *= loop.extent;
    }
    const int native = machine.vector_bytes / static_cast<int>(sizeof(float));
    lanes_ = reduces ? native * kMostAccumulators : native;
    while (lanes_ > native && (last_.extent < lanes_ || last_.extent % lanes_ >= native))
      lanes_ /= 2;
    if (IsTile()) lanes_ = static_cast<int>(last_.extent);
    vectors_ = last_.extent / lanes_;
    tail_ = static_cast<int>(last_.extent % lanes_);

    tasks_ = nest_.scatters ? 1 : std::clamp<int64_t>(work / kLeastWorkPerTask, 1, machine.threads);
    if (tasks_ > 1 && !last_.reduced && items_ < kItemsPerTask * tasks_) {
      strips_ = std::clamp<int64_t>(vectors_, 1, tasks_);
    }
    tasks_ = std::min(tasks_, items_ * strips_);
  }

  // Control flow.

  Value* Int(int64_t number) { return b_.getInt64(number); }
  llvm::BasicBlock* NewBlock() { return llvm::BasicBlock::Create(b_.getContext(), "", function_); }

  // There must be at least one iteration.
  void For(Value* begin, Value* end, const std::function<void(Value*)>& body) {
    if (begin == Int(0) && end == Int(1)) return body(begin);
    llvm::BasicBlock* const before = b_.GetInsertBlock();
    llvm::BasicBlock* const loop = NewBlock();
    b_.CreateBr(loop);
    b_.SetInsertPoint(loop);
    llvm::PHINode* const counter = b_.CreatePHI(b_.getInt64Ty(), 2);
    counter->addIncoming(begin, before);
    body(counter);
    Value* const next = b_.CreateNSWAdd(counter, Int(1));
    counter->addIncoming(next, b_.GetInsertBlock());
    llvm::BasicBlock* const after = NewBlock();
    b_.CreateCondBr(b_.CreateICmpSLT(next, end), loop, after);
    b_.SetInsertPoint(after);
  }

  // Over the `share`th of `shares` even parts of [0, count).
  void ForShare(Value* share, int64_t shares, int64_t count,
                const std::function<void(Value*)>& body) {
    if (shares == 1) return For(Int(0), Int(count), body);
    const auto bound = [&](Value* i) {
      return b_.CreateUDiv(b_.CreateMul(i, Int(count)), Int(shares));
    };
    Value* const begin = bound(share);
    For(begin, bound(b_.CreateAdd(share, Int(1))), body);
  }

  void If(Value* condition, const std::function<void()>& body) {
    llvm::BasicBlock* const then = NewBlock();
    llvm::BasicBlock* const after = NewBlock();
    b_.CreateCondBr(condition, then, after);
    b_.SetInsertPoint(then);
    body();
    b_.CreateBr(after);
    b_.SetInsertPoint(after);
  }

  // Over the reduced loops from `first` on, the last loop aside.
  void ForReduced(size_t first, const std::function<void()>& body) {
    if (first + 1 == nest_.loops.size()) return body();
    if (!nest_.loops[first].reduced) return ForReduced(first + 1, body);
    For(Int(0), Int(nest_.loops[first].extent), [&](Value* counter) {
      counters_[first] = counter;
      ForReduced(first + 1, body);
    });
  }

  // Over a strip of the last loop, with the width of each vector.
  void ForVectors(Value* strip, const std::function<void(int)>& body) {
    if (vectors_ > 0) {
      ForShare(strip, strips_, vectors_, [&](Value* vector) {
        counters_.back() = b_.CreateNSWMul(vector, Int(lanes_));
        body(lanes_);
      });
    }
    if (tail_ == 0) return;
    counters_.back() = Int(vectors_ * lanes_);
    If(b_.CreateICmpEQ(strip, Int(strips_ - 1)), [&] { body(tail_); });
  }

  void EmitItem(Value* item) {
    Value* const strip = strips_ > 1 ? b_.CreateUDiv(item, Int(items_)) : Int(0);
    if (strips_ > 1) item = b_.CreateURem(item, Int(items_));
    for (int64_t i = OuterLoops() - 1, left = items_; i >= 0; --i) {
      const auto [extent, reduced] = nest_.loops[i];
      if (reduced) continue;
      counters_[i] = (left /= extent) == 1 ? item : b_.CreateURem(item, Int(extent));
      item = b_.CreateUDiv(item, Int(extent));
    }
    if (IsTile()) return EmitTile();
    if (last_.reduced) return EmitReductionAcrossLanes();
    ForVectors(strip, [&](int width) {
      const Accumulators accumulators = NewAccumulators(width);
      ForReduced(0, [&] { EmitIteration(width, accumulators); });
      for (size_t i = 0; i < accumulators.size(); ++i) {
        if (accumulators[i]) Write(nest_.stores[i], Read(accumulators[i]), width);
      }
    });
  }

  // Each row's sums are one wide vector, which LLVM splits into registers. Every row loads the same
  // vector of the right operand, and common subexpression elimination leaves one load.
  void EmitTile() {
    const Expression& product = nest_.expressions[sum_];
    const auto for_rows = [&](const std::function<void(int64_t)>& body) {
      for (int64_t row = 0; row < nest_.loops[OuterLoops()].extent; ++row) {
        counters_[OuterLoops()] = Int(row);
        body(row);
      }
    };
    counters_.back() = Int(0);
    Accumulators sums;
    for_rows([&](int64_t) {
      sums.push_back(NewAccumulator(ir::Op::kReduceSum, product.dtype, lanes_));
    });
    ForReduced(0, [&] {
      for_rows([&](int64_t row) {
        values_.clear();
        EvaluateUpTo(sum_, lanes_);
        Value* const sum = Read(sums[row]);
        b_.CreateStore(b_.CreateIntrinsic(llvm::Intrinsic::fmuladd, {sum->getType()},
                                          {Widen(values_[product.operands[0]], lanes_),
                                           Widen(values_[product.operands[1]], lanes_), sum}),
                       sums[row]);
      });
    });
    for_rows([&](int64_t row) {
      values_.assign(sum_ + 1, Read(sums[row]));
      EvaluateUpTo(nest_.expressions.size(), lanes_);
      Write(nest_.stores[0], Widen(values_[nest_.stores[0].value], lanes_), lanes_);
    });
  }

  void EmitReductionAcrossLanes() {
    std::map<int, Accumulators> by_width;
    if (vectors_ > 0) by_width[lanes_] = NewAccumulators(lanes_);
    if (tail_ > 0) by_width[tail_] = NewAccumulators(tail_);
    ForReduced(
        0, [&] { ForVectors(Int(0), [&](int width) { EmitIteration(width, by_width[width]); }); });
    for (size_t i = 0; i < nest_.stores.size(); ++i) {
      const Store& store = nest_.stores[i];
      if (!store.reduction) continue;
      Value* total = nullptr;
      for (const auto& [width, accumulators] : by_width) {
        Value* const part = AcrossLanes(store, Read(accumulators[i]), 0, width);
        total = total ? Combine(store, total, part) : part;
      }
      Write(store, total, 1);
    }
  }

  // Reductions.

  llvm::AllocaInst* NewAccumulator(ir::Op reduction, DType dtype, int width) {
    llvm::BasicBlock& entry = function_->getEntryBlock();
    Value* const identity = Widen(Constant(ir::ReductionIdentity(reduction, dtype)), width);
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

  Value* Read(llvm::AllocaInst* slot) { return b_.CreateLoad(slot->getAllocatedType(), slot); }

  Value* Combine(const Store& store, Value* x, Value* y) {
    const ir::Op op = ir::Combiner(store.reduction.value_or(ir::Op::kReduceSum));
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

  // Values. One that is the same in all lanes stays a scalar until it meets one that is not.

  DType TypeOf(const Store& store) const { return nest_.expressions[store.value].dtype; }

  Value* Widen(Value* value, int width) {
    return width == 1 || value->getType()->isVectorTy() ? value
                                                        : b_.CreateVectorSplat(width, value);
  }

  Value* Constant(const Array& scalar) {
    llvm::Type* const type = ScalarType(b_, scalar.dtype());
    if (IsFloat(scalar.dtype())) return llvm::ConstantFP::get(type, scalar.At(0));
    const int64_t number = scalar.ToVector<int64_t>()[0];
    return llvm::ConstantInt::get(type, number, number < 0);
  }

  // In the first lane alone if `width` is 1.
  Value* Evaluate(const Affine& affine, int width) {
    Value* sum = Int(affine.constant);
    for (size_t i = 0; i < counters_.size(); ++i) {
      if (affine.loops[i] != 0)
        sum = b_.CreateNSWAdd(b_.CreateNSWMul(counters_[i], Int(affine.loops[i])), sum);
    }
    if (width > 1) {
      std::vector<llvm::Constant*> ramp;
      for (int lane = 0; lane < width; ++lane)
        ramp.push_back(b_.getInt64(lane * affine.loops.back()));
      sum = b_.CreateAdd(Widen(sum, width), llvm::ConstantVector::get(ramp));
    }
    for (const auto& [lookup, coefficient] : affine.lookups) {
      sum = b_.CreateAdd(
          sum, b_.CreateMul(Widen(values_[lookup], width), Widen(Int(coefficient), width)));
    }
    return sum;
  }

  Value* Clamp(Value* index, int64_t extent) {
    llvm::Type* const type = index->getType()->getWithNewType(b_.getInt64Ty());
    Value* const above = b_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, b_.CreateSExt(index, type),
                                                  llvm::ConstantInt::get(type, 0));
    return b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, above,
                                    llvm::ConstantInt::get(type, extent - 1));
  }

  Value* Evaluate(const Expression& expression, int width) {
    std::vector<Value*> operands;
    for (const int operand : expression.operands)
      operands.push_back(Widen(values_[operand], width));
    switch (expression.kind) {
      case Expression::kConstant:
        return Constant(expression.value);
      case Expression::kIndex:
        return Evaluate(expression.affine, width);
      case Expression::kInside:
        return b_.CreateICmpULT(Evaluate(expression.affine, width),
                                Widen(Int(expression.extent), width));
      case Expression::kClamp:
        return Clamp(operands[0], expression.extent);
      case Expression::kLoad:
        return Load(expression, operands.empty() ? nullptr : operands[0], width);
      case Expression::kApply:
      case Expression::kSumOfProducts:  // EmitTile makes its value.
        break;
    }
    const DType from = nest_.expressions[expression.operands.back()].dtype;
    return EmitElementwise(b_, expression.op, from, expression.dtype, operands);
  }

  void EvaluateUpTo(size_t end, int width) {
    for (size_t i = values_.size(); i < end; ++i) {
      values_.push_back(Evaluate(nest_.expressions[i], varies_[i] ? width : 1));
    }
  }

  void EmitIteration(int width, const Accumulators& accumulators) {
    values_.clear();
    EvaluateUpTo(nest_.expressions.size(), width);
    for (size_t i = 0; i < nest_.stores.size(); ++i) {
      const Store& store = nest_.stores[i];
      Value* value = Widen(values_[store.value], width);
      if (store.reduction) {
        b_.CreateStore(Combine(store, Read(accumulators[i]), value), accumulators[i]);
        continue;
      }
      if (nest_.scatters) {
        const Expression old = {
            .dtype = TypeOf(store), .affine = store.offset, .buffer = store.buffer};
        value = Combine(store, Load(old, nullptr, width), value);
      }
      Write(store, value, width);
    }
  }

  // Memory.

  void BindBuffer(int number) {
    if (buffers_.contains(number)) return;
    buffers_[number] = b_.CreateLoad(
        b_.getPtrTy(), b_.CreateConstGEP1_64(b_.getPtrTy(), function_->getArg(0), number));
  }

  llvm::Type* MemoryType(DType dtype, int width) {
    llvm::Type* const scalar = ScalarType(b_, dtype == DType::kBool ? DType::kUInt8 : dtype);
    return width == 1 ? scalar : llvm::FixedVectorType::get(scalar, width);
  }

  bool IsContiguous(const Affine& offset, int width) const {
    return width == 1 ||
           (offset.loops.back() == 1 &&
            std::ranges::none_of(offset.lookups, [&](auto term) { return varies_[term.first]; }));
  }

  Value* Load(const Expression& load, Value* guard, int width) {
    llvm::Type* const type = MemoryType(load.dtype, width);
    const llvm::Align align(ByteSize(load.dtype));
    const bool contiguous = IsContiguous(load.affine, width);
    Value* offset = Evaluate(load.affine, contiguous ? 1 : width);
    // A scalar has no mask, so it reads some element that exists.
    if (guard && width == 1) offset = Clamp(offset, load.extent);
    Value* const address = b_.CreateGEP(type->getScalarType(), buffers_[load.buffer], offset);
    Value* const zero = llvm::Constant::getNullValue(type);
    Value* loaded = nullptr;
    if (!contiguous) {
      loaded = b_.CreateMaskedGather(type, address, align, guard, zero);
    } else if (guard && width > 1) {
      loaded = b_.CreateMaskedLoad(type, address, align, guard, zero);
    } else {
      loaded = b_.CreateAlignedLoad(type, address, align);
    }
    return load.dtype == DType::kBool ? b_.CreateICmpNE(loaded, zero) : loaded;
  }

  void Write(const Store& store, Value* value, int width) {
    llvm::Type* const type = MemoryType(TypeOf(store), width);
    const llvm::Align align(ByteSize(TypeOf(store)));
    const bool contiguous = IsContiguous(store.offset, width);
    Value* const address = b_.CreateGEP(type->getScalarType(), buffers_[store.buffer],
                                        Evaluate(store.offset, contiguous ? 1 : width));
    if (TypeOf(store) == DType::kBool) value = b_.CreateZExt(value, type);
    if (contiguous) {
      b_.CreateAlignedStore(value, address, align);
    } else {
      b_.CreateMaskedScatter(value, address, align);
    }
  }

  const LoopNest& nest_;
  const Loop& last_;
  const std::vector<bool> varies_;
  const size_t sum_;  // The number of the kSumOfProducts, or past the last expression.

  int lanes_ = 0;
  int64_t vectors_ = 0;  // Whole ones, in the last loop.
  int tail_ = 0;         // The lanes left over.
  int64_t items_ = 1;
  int64_t strips_ = 1;  // Parts of the last loop, where the others are too short to share out.
  int64_t tasks_ = 1;

  Builder b_;
  llvm::Function* function_ = nullptr;
  std::map<int, Value*> buffers_;
  std::vector<Value*> counters_;  // For each loop; for the last, the first lane's.
  std::vector<Value*> values_;    // For each expression, in the iteration being emitted.
};

}  // namespace

EmittedNest EmitNest(const LoopNest& nest, const Machine& machine, llvm::Module& module) {
  return NestEmitter(nest, machine, module).Emit();
}

}  // namespace kerf::codegen
