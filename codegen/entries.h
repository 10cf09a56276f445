// Adds planned functions to an LLVM module.
#pragma once

#include <llvm/IR/Module.h>

#include <span>

#include "codegen/machine.h"
#include "codegen/program.h"

namespace kerf::codegen {

// Each function that it adds is marked for the machine, so one module may hold several machines'.
void EmitEntries(std::span<const EntryPoint> entries, const Machine& machine, llvm::Module& module);

}  // namespace kerf::codegen
