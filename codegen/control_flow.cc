#include "codegen/control_flow.h"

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

}  // namespace

llvm::Function* BeginTask(Builder& b, llvm::Module& module, const char* name) {
  auto* const type = llvm::FunctionType::get(b.getVoidTy(), {b.getPtrTy(), b.getInt64Ty()}, false);
  auto* const task = llvm::Function::Create(type, llvm::Function::InternalLinkage, name, module);
  task->addFnAttr(llvm::Attribute::NoUnwind);
  b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "", task));
  return task;
}

Value* PointerAt(Builder& b, Value* pointers, size_t position) {
  return b.CreateLoad(b.getPtrTy(), b.CreateConstGEP1_64(b.getPtrTy(), pointers, position));
}

void SetPointerAt(Builder& b, Value* pointers, size_t position, Value* pointer) {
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
  const auto bound = [&](Value* i) {
    return b.CreateUDiv(b.CreateMul(i, b.getInt64(count)), b.getInt64(shares));
  };
  Value* const begin = bound(share);
  ForRange(b, begin, bound(b.CreateAdd(share, b.getInt64(1))), body);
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
