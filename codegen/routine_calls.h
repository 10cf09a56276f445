// Kernels that call one of routines/ on each slice of their operand.
#pragma once

#include <llvm/IR/Module.h>

#include "codegen/loop_emitter.h"
#include "codegen/machine.h"
#include "ir/function.h"

namespace kerf::codegen {

// The body is one op with the trait kRoutine.
inline constexpr char kRoutinePrefix[] = "kerf_";

ir::RoutinePlan PlanRoutine(const ir::Function& body, const Machine& machine);
int64_t ScratchBytes(const ir::Function& body, const ir::RoutinePlan& plan);

// Adds the routine to the module too.
Tasks EmitRoutine(const ir::Function& body, const ir::RoutinePlan& plan, llvm::Module& module);

}  // namespace kerf::codegen
