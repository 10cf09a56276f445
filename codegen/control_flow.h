// Tasks, loops and branches as LLVM instructions. Each leaves the builder after what it made.
#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <cstdint>
#include <functional>

namespace kerf::codegen {

using Builder = llvm::IRBuilder<>;
using LoopBody = std::function<void(llvm::Value* counter)>;

// Counters, offsets and sizes are as wide as the target's pointers.
llvm::IntegerType* IntType(Builder& builder);
llvm::ConstantInt* Int(Builder& builder, int64_t number);

// Begins a function of the type Context::Task.
llvm::Function* BeginTask(Builder& builder, llvm::Module& module, const char* name);

// Or LLVM would split vectors of 512 bits.
void UseWholeVectors(llvm::Function& function, int vector_bytes);

// The `position`th of an array of pointers.
llvm::Value* PointerAt(Builder& builder, llvm::Value* pointers, int64_t position);
void SetPointerAt(Builder& builder, llvm::Value* pointers, int64_t position, llvm::Value* pointer);

// base + count × bytes
llvm::Value* Advance(Builder& builder, llvm::Value* base, llvm::Value* count, llvm::Value* bytes);

// Of signed integers.
llvm::Value* Min(Builder& builder, llvm::Value* x, llvm::Value* y);
llvm::Value* Max(Builder& builder, llvm::Value* x, llvm::Value* y);

// Over [begin, end), and over [0, count). Only a range that is no constant may be empty.
void ForRange(Builder& builder, llvm::Value* begin, llvm::Value* end, const LoopBody& body);
void For(Builder& builder, llvm::Value* count, const LoopBody& body);

// Where the `share`th of `shares` even parts of [0, count) begins and ends.
std::pair<llvm::Value*, llvm::Value*> Share(Builder& builder, llvm::Value* share,
                                            llvm::Value* shares, llvm::Value* count);
// Over that part. If the counts are constants, none is empty.
void ForShare(Builder& builder, llvm::Value* share, llvm::Value* shares, llvm::Value* count,
              const LoopBody& body);

// A balanced task begins with its own share of the work, and then helps its neighbours with theirs,
// since cores that are shared with others run at different speeds. Before its arguments is a
// pointer to a counter for each task, so many bytes apart, which whoever runs the tasks sets to
// zero.
inline constexpr int64_t kCounterBytes = 128;
// In such a task: over what it can claim of [0, count).
void ForClaimed(Builder& builder, llvm::Value* tasks, llvm::Value* count, const LoopBody& body);

// Both are given the number of trips so far.
void While(Builder& builder, const std::function<llvm::Value*(llvm::Value* trip)>& condition,
           const LoopBody& body);

void If(Builder& builder, llvm::Value* condition, const std::function<void()>& body);

}  // namespace kerf::codegen
