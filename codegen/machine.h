// The machine that code is generated for.
#pragma once

#include <string>

namespace kerf::codegen {

struct Machine {
  std::string triple, cpu, features;  // As LLVM spells them.
  int vector_bytes;
  int vector_registers;
  int threads;
};

Machine HostMachine(int threads);

}  // namespace kerf::codegen
