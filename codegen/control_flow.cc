#include "codegen/control_flow.h"

#include <algorithm>

namespace kerf::codegen {
namespace {

using llvm::Value;

llvm::BasicBlock* NewBlock(Builder& b) {
  return llvm::BasicBlock::Create(b.getContext(), "", b.GetInsertBlock()->getParent());
}

void ForRange(Builder& b, Value* begin, Value* end, const LoopBody& body) {
  llvm::BasicBlock* const before = b.GetInsertBlock();
  llvm::BasicBlock* const loop = NewBlock(b);
  b.CreateBr(loop);
  b.SetInsertPoint(loop);
  llvm::PHINode* const counter = b.CreatePHI(b.getInt64Ty(), 2);
  counter->addIncoming(begin, before);
  body(counter);
  Value* const next = b.CreateNSWAdd(counter, b.getInt64(1));
  counter->addIncoming(next, b.GetInsertBlock());
  llvm::BasicBlock* const after = NewBlock(b);
  b.CreateCondBr(b.CreateICmpSLT(next, end), loop, after);
  b.SetInsertPoint(after);
}

// Where a share begins.
Value* ShareBound(Builder& b, Value* share, int64_t shares, int64_t count) {
  return b.CreateUDiv(b.CreateMul(share, b.getInt64(count)), b.getInt64(shares));
}

}  // namespace

llvm::Function* BeginTask(Builder& b, llvm::Module& module, const char* name) {
  auto* const type = llvm::FunctionType::get(b.getVoidTy(), {b.getPtrTy(), b.getInt64Ty()}, false);
  auto* const task = llvm::Function::Create(type, llvm::Function::InternalLinkage, name, module);
  task->addFnAttr(llvm::Attribute::NoUnwind);
  b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "", task));
  return task;
}

Value* PointerAt(Builder& b, Value* pointers, int64_t position) {
  return b.CreateLoad(b.getPtrTy(), b.CreateConstGEP1_64(b.getPtrTy(), pointers, position));
}

void SetPointerAt(Builder& b, Value* pointers, int64_t position, Value* pointer) {
  b.CreateStore(pointer, b.CreateConstGEP1_64(b.getPtrTy(), pointers, position));
}

Value* Advance(Builder& b, Value* base, Value* count, int64_t bytes) {
  return b.CreateGEP(b.getInt8Ty(), base, b.CreateMul(count, b.getInt64(bytes)));
}

void For(Builder& b, int64_t count, const LoopBody& body) {
  if (count == 1) return body(b.getInt64(0));
  ForRange(b, b.getInt64(0), b.getInt64(count), body);
}

void ForShare(Builder& b, Value* share, int64_t shares, int64_t count, const LoopBody& body) {
  if (shares == 1) return For(b, count, body);
  if (shares == count) return body(share);
  Value* const begin = ShareBound(b, share, shares, count);
  ForRange(b, begin, ShareBound(b, b.CreateAdd(share, b.getInt64(1)), shares, count), body);
}

void ForClaimed(Builder& b, int64_t tasks, int64_t count, const LoopBody& body) {
  // Each look at a neighbour's counter is a cache miss.
  constexpr int64_t kMostSharesVisited = 4;
  llvm::Function* const task = b.GetInsertBlock()->getParent();
  Value* const counters = PointerAt(b, task->getArg(0), -1);
  For(b, std::min(tasks, kMostSharesVisited), [&](Value* visit) {
    Value* const share = b.CreateURem(b.CreateAdd(task->getArg(1), visit), b.getInt64(tasks));
    Value* const begin = ShareBound(b, share, tasks, count);
    Value* const end = ShareBound(b, b.CreateAdd(share, b.getInt64(1)), tasks, count);
    Value* const counter = Advance(b, counters, share, kCounterBytes);
    llvm::BasicBlock* const claim = NewBlock(b);
    llvm::BasicBlock* const work = NewBlock(b);
    llvm::BasicBlock* const after = NewBlock(b);
    b.CreateBr(claim);
    b.SetInsertPoint(claim);
    Value* const claimed =
        b.CreateAdd(begin, b.CreateAtomicRMW(llvm::AtomicRMWInst::Add, counter, b.getInt64(1), {},
                                             llvm::AtomicOrdering::Monotonic));
    b.CreateCondBr(b.CreateICmpSLT(claimed, end), work, after);
    b.SetInsertPoint(work);
    body(claimed);
    b.CreateBr(claim);
    b.SetInsertPoint(after);
  });
}

void While(Builder& b, const std::function<Value*(Value* trip)>& condition, const LoopBody& body) {
  llvm::BasicBlock* const before = b.GetInsertBlock();
  llvm::BasicBlock* const test = NewBlock(b);
  llvm::BasicBlock* const work = NewBlock(b);
  llvm::BasicBlock* const after = NewBlock(b);
  b.CreateBr(test);
  b.SetInsertPoint(test);
  llvm::PHINode* const trip = b.CreatePHI(b.getInt64Ty(), 2);
  trip->addIncoming(b.getInt64(0), before);
  b.CreateCondBr(condition(trip), work, after);
  b.SetInsertPoint(work);
  body(trip);
  trip->addIncoming(b.CreateAdd(trip, b.getInt64(1)), b.GetInsertBlock());
  b.CreateBr(test);
  b.SetInsertPoint(after);
}

void If(Builder& b, Value* condition, const std::function<void()>& body) {
  llvm::BasicBlock* const then = NewBlock(b);
  llvm::BasicBlock* const after = NewBlock(b);
  b.CreateCondBr(condition, then, after);
  b.SetInsertPoint(then);
  body();
  b.CreateBr(after);
  b.SetInsertPoint(after);
}

}  // namespace kerf::codegen
