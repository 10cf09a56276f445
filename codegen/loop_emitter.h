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

}  // namespace kerf::codegen
