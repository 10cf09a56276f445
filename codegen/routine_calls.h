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
Tasks EmitRoutine(const ir::Function& body, const ir::RoutinePlan& plan, const Destination& to);

// Adds a function of the bitcode to the module, once for each machine that the module is for.
llvm::Function* LinkRoutine(std::string_view bitcode, const std::string& name,
                            llvm::FunctionType* type, const Destination& to);

}  // namespace kerf::codegen
