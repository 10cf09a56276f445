// Planned functions as one position-independent object file, with an Entry for each.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "codegen/machine.h"
#include "ir/function.h"

namespace kerf::codegen {

struct EntryPoint {
  std::string symbol;
  const ir::Function* function;  // As plan-memory leaves it.
  bool probed = false;           // Whether it calls Context::probe.
};

// Throws Error if LLVM refuses, which is a fault in Kerf.
std::string EmitObject(std::span<const EntryPoint> entries, const Machine& machine);

// The same as LLVM's IR, or as assembly.
std::string EmitText(std::span<const EntryPoint> entries, const Machine& machine, bool as_assembly);

// The launches that a function's entry leaves to Context::call, in the order of their indices.
std::vector<const ir::Instruction*> ExternalLaunches(const ir::Function& function);

}  // namespace kerf::codegen
