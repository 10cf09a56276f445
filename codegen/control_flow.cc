#include "codegen/control_flow.h"

#include <algorithm>

namespace kerf::codegen {
namespace {

using llvm::Value;

llvm::BasicBlock* NewBlock(Builder& b) {
  return llvm::BasicBlock::Create(b.getContext(), "", b.GetInsertBlock()->getParent());
}

void ForNonEmpty(Builder& b, Value* begin, Value* end, const LoopBody& body) {
  llvm::BasicBlock* const before = b.GetInsertBlock();
  llvm::BasicBlock* const loop = NewBlock(b);
  b.CreateBr(loop);
  b.SetInsertPoint(loop);
  llvm::PHINode* const counter = b.CreatePHI(IntType(b), 2);
  counter->addIncoming(begin, before);
  body(counter);
  Value* const next = b.CreateNSWAdd(counter, Int(b, 1));
  counter->addIncoming(next, b.GetInsertBlock());
  llvm::BasicBlock* const after = NewBlock(b);
  b.CreateCondBr(b.CreateICmpSLT(next, end), loop, after);
  b.SetInsertPoint(after);
}

bool IsConstant(const Value* number) { return llvm::isa<llvm::Constant>(number); }

}  // namespace

llvm::IntegerType* IntType(Builder& b) {
  return b.getIntPtrTy(b.GetInsertBlock()->getDataLayout());
}

llvm::ConstantInt* Int(Builder& b, int64_t number) {
  return llvm::ConstantInt::getSigned(IntType(b), number);
}

llvm::Function* BeginTask(Builder& b, llvm::Module& module, const char* name) {
  llvm::Type* const index = module.getDataLayout().getIntPtrType(b.getContext());
  auto* const type = llvm::FunctionType::get(b.getVoidTy(), {b.getPtrTy(), index}, false);
  auto* const task = llvm::Function::Create(type, llvm::Function::InternalLinkage, name, module);
  task->addFnAttr(llvm::Attribute::NoUnwind);
  b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "", task));
  return task;
}

void UseWholeVectors(llvm::Function& function, int vector_bytes) {
  for (const char* name : {"prefer-vector-width", "min-legal-vector-width"})
    function.addFnAttr(name, std::to_string(8 * vector_bytes));
}

Value* PointerAt(Builder& b, Value* pointers, int64_t position) {
  return b.CreateLoad(b.getPtrTy(), b.CreateConstGEP1_64(b.getPtrTy(), pointers, position));
}

void SetPointerAt(Builder& b, Value* pointers, int64_t position, Value* pointer) {
  b.CreateStore(pointer, b.CreateConstGEP1_64(b.getPtrTy(), pointers, position));
}

Value* Advance(Builder& b, Value* base, Value* count, Value* bytes) {
  return b.CreateGEP(b.getInt8Ty(), base, b.CreateMul(count, bytes));
}

Value* Min(Builder& b, Value* x, Value* y) { return b.CreateSelect(b.CreateICmpSLT(x, y), x, y); }
Value* Max(Builder& b, Value* x, Value* y) { return b.CreateSelect(b.CreateICmpSGT(x, y), x, y); }

void ForRange(Builder& b, Value* begin, Value* end, const LoopBody& body) {
  if (IsConstant(begin) && IsConstant(end)) return ForNonEmpty(b, begin, end, body);
  If(b, b.CreateICmpSLT(begin, end), [&] { ForNonEmpty(b, begin, end, body); });
}

void For(Builder& b, Value* count, const LoopBody& body) {
  if (count == Int(b, 1)) return body(Int(b, 0));
  ForRange(b, Int(b, 0), count, body);
}

std::pair<Value*, Value*> Share(Builder& b, Value* share, Value* shares, Value* count) {
  const auto start = [&](Value* of) { return b.CreateUDiv(b.CreateMul(of, count), shares); };
  Value* const begin = start(share);
  return {begin, start(b.CreateAdd(share, Int(b, 1)))};
}

void ForShare(Builder& b, Value* share, Value* shares, Value* count, const LoopBody& body) {
  if (shares == Int(b, 1)) return For(b, count, body);
  if (shares == count) return body(share);
  const auto [begin, end] = Share(b, share, shares, count);
  (IsConstant(shares) && IsConstant(count) ? ForNonEmpty : ForRange)(b, begin, end, body);
}

void ForClaimed(Builder& b, Value* tasks, Value* count, const LoopBody& body) {
  // Each look at a neighbour's counter is a cache miss.
  constexpr int64_t kMostSharesVisited = 4;
  llvm::Function* const task = b.GetInsertBlock()->getParent();
  Value* counters = PointerAt(b, task->getArg(0), -1);
  Value* visits = Min(b, tasks, Int(b, kMostSharesVisited));
  Value* spacing = Int(b, kCounterBytes);
  // With nothing to share out beyond one each, a task counts by itself.
  if (!IsConstant(count)) {
    llvm::BasicBlock& entry = task->getEntryBlock();
    Value* const own = Builder(&entry, entry.begin()).CreateAlloca(IntType(b));
    b.CreateStore(Int(b, 0), own);
    Value* const is_alone = b.CreateICmpSLE(count, tasks);
    counters = b.CreateSelect(is_alone, own, counters);
    visits = b.CreateSelect(is_alone, Int(b, 1), visits);
    spacing = b.CreateSelect(is_alone, Int(b, 0), spacing);
  }
  For(b, visits, [&](Value* visit) {
    Value* const share = b.CreateURem(b.CreateAdd(task->getArg(1), visit), tasks);
    const auto [begin, end] = Share(b, share, tasks, count);
    Value* const counter = Advance(b, counters, share, spacing);
    llvm::BasicBlock* const claim = NewBlock(b);
    llvm::BasicBlock* const work = NewBlock(b);
    llvm::BasicBlock* const after = NewBlock(b);
    b.CreateBr(claim);
    b.SetInsertPoint(claim);
    Value* const claimed =
        b.CreateAdd(begin, b.CreateAtomicRMW(llvm::AtomicRMWInst::Add, counter, Int(b, 1), {},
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
  llvm::PHINode* const trip = b.CreatePHI(IntType(b), 2);
  trip->addIncoming(Int(b, 0), before);
  b.CreateCondBr(condition(trip), work, after);
  b.SetInsertPoint(work);
  body(trip);
  trip->addIncoming(b.CreateAdd(trip, Int(b, 1)), b.GetInsertBlock());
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
