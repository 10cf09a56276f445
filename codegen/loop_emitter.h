// Loop nests as LLVM functions: vectorised along their last loops, and cut into tasks.
#pragma once

#include <llvm/IR/Module.h>

#include <cstdint>
#include <vector>

#include "codegen/loop_nest.h"
#include "codegen/machine.h"
#include "codegen/sizes.h"

namespace kerf::codegen {

struct Tasks {
  llvm::Function* task;  // A Context::Task.
  int64_t count;
  bool are_balanced = false;          // See ForClaimed.
  std::optional<int> copied_operand;  // See LoopNest.
  // If the sizes are free, no more tasks run than this, but one at least.
  std::optional<ir::Dim> worth;
};

// To be run in order. `scratch` is the number of the kernel's last buffer, if it has scratch.
std::vector<Tasks> EmitKernel(const LoopKernel& kernel, size_t scratch, const Destination& to);

// A function of the arguments and of one of so many blocks, which the nest's first loops run over.
llvm::Function* EmitBlockOf(const LoopNest& nest, const ir::Dim& blocks, const Destination& to);

// At the top of a task: a copy of its arguments, in which the scratch is the task's own so many
// bytes.
llvm::Value* WithOwnScratch(Builder& builder, SizeValues& sizes, size_t scratch, int64_t bytes);

}  // namespace kerf::codegen
