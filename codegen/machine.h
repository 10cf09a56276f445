// The machines that code can be generated for.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/machine.h"

namespace kerf::codegen {

using ir::Machine;

// The environment variable KERF_MAX_ISA, `avx512` (without VNNI or bfloat16), `avx2` or `sse4`,
// makes an x86 host a narrower one. Throws Error if it is anything else.
Machine HostMachine(int threads);

// A kind of processor that a library can be made for.
struct Cpu {
  std::string name;
  int level;  // As an exported library finds it: see standalone::Variant.
  Machine machine;
};

// The dot instructions that a program would use.
struct Dots {
  bool bytes = false, bfloat16 = false;
};

// The named ones, the most demanding first; by default those that suit the program. The default
// architecture is the host's, and "native" is the best of those that the host runs. Throws Error at
// a name that it does not know.
std::vector<Cpu> FindCpus(std::string architecture, std::vector<std::string> names, int threads,
                          Dots wanted = {});

std::string LlvmVersion();

// The same tiles and layouts, in instructions that every machine of the host's architecture has.
Machine EmulatedHere(Machine machine);

}  // namespace kerf::codegen
