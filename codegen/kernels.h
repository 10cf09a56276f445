// The code of a module's fusions. Networks repeat themselves, so those that compute the same by the
// same plan share it.
#pragma once

#include <llvm/IR/Module.h>

#include <array>
#include <string>
#include <unordered_map>
#include <vector>

#include "codegen/loop_emitter.h"
#include "codegen/machine.h"
#include "ir/function.h"

namespace kerf::codegen {

class Kernels {
 public:
  Kernels(const Machine& machine, llvm::Module& module) : machine_(machine), module_(module) {}

  int threads() const { return machine_.threads; }

  // To be run in order. A `serial` fusion runs within a task.
  const std::vector<Tasks>& For(const ir::Instruction& fusion, bool serial,
                                const ir::Symbols& symbols);

 private:
  const Machine& machine_;
  llvm::Module& module_;
  std::array<std::unordered_map<std::string, std::vector<Tasks>>, 2> by_text_;
};

}  // namespace kerf::codegen
