// Kernels that call one of routines/ on each slice of their operand.
#pragma once

#include <llvm/IR/Module.h>

#include "codegen/loop_emitter.h"
#include "codegen/machine.h"
#include "ir/function.h"

namespace kerf::codegen {

inline constexpr char kRoutinePrefix[] = "kerf_";

// The body is one op with the trait kRoutine.

ir::RoutinePlan PlanRoutine(const ir::Function& body, const Machine& machine);
int64_t ScratchBytes(const ir::Function& body, const ir::RoutinePlan& plan);

// Adds the routine to the module too.
Tasks EmitRoutine(const ir::Function& body, const ir::RoutinePlan& plan, const Destination& to);

// A file of routines/, for targets with pointers of 32 and of 64 bits.
struct Bitcode {
  std::string_view narrow, wide;
};

// Calls the function kerf_NAME of the bitcode, which takes pointers and 64-bit integers and returns
// nothing. It is added to the module once for each machine that the module is for.
void CallRoutine(Builder& builder, const Bitcode& bitcode, std::string_view name,
                 std::vector<llvm::Value*> arguments, const Destination& to);

}  // namespace kerf::codegen
