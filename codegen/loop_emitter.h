// A loop nest as an LLVM function: vectorised along its last loop, and cut into tasks.
#pragma once

#include <llvm/IR/Module.h>

#include <cstdint>

#include "codegen/loop_nest.h"
#include "codegen/machine.h"

namespace kerf::codegen {

struct EmittedNest {
  llvm::Function* task;  // A Context::Task.
  int64_t task_count;
};

EmittedNest EmitNest(const LoopNest& nest, const Machine& machine, llvm::Module& module);

}  // namespace kerf::codegen
