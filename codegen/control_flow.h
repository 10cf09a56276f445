// Tasks, loops and branches as LLVM instructions. Each leaves the builder after what it made.
#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <cstdint>
#include <functional>

namespace kerf::codegen {

using Builder = llvm::IRBuilder<>;
using LoopBody = std::function<void(llvm::Value* counter)>;

// Begins a function of the type Context::Task.
llvm::Function* BeginTask(Builder& builder, llvm::Module& module, const char* name);

// The `position`th of an array of pointers.
llvm::Value* PointerAt(Builder& builder, llvm::Value* pointers, int64_t position);
void SetPointerAt(Builder& builder, llvm::Value* pointers, int64_t position, llvm::Value* pointer);

// base + count × bytes
llvm::Value* Advance(Builder& builder, llvm::Value* base, llvm::Value* count, int64_t bytes);

// Over [0, count), which must not be empty.
void For(Builder& builder, int64_t count, const LoopBody& body);
// Over the `share`th of `shares` even parts of it, none of them empty.
void ForShare(Builder& builder, llvm::Value* share, int64_t shares, int64_t count,
              const LoopBody& body);

// A balanced task begins with its own share of the work, and then helps its neighbours with theirs,
// since cores that are shared with others run at different speeds. Before its arguments is a
// pointer to a counter for each task, so many bytes apart, which whoever runs the tasks sets to
// zero.
inline constexpr int64_t kCounterBytes = 128;
// In such a task: over what it can claim of [0, count).
void ForClaimed(Builder& builder, int64_t tasks, int64_t count, const LoopBody& body);

// Both are given the number of trips so far.
void While(Builder& builder, const std::function<llvm::Value*(llvm::Value* trip)>& condition,
           const LoopBody& body);

void If(Builder& builder, llvm::Value* condition, const std::function<void()>& body);

}  // namespace kerf::codegen
