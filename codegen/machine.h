// The machine that Kerf runs on. platforms.h has the others that code can be generated for.
#pragma once

#include <string>

#include "ir/machine.h"

namespace kerf::codegen {

using ir::Machine;

// The environment variable KERF_MAX_ISA, `avx512` (without VNNI or bfloat16), `avx2` or `sse4`,
// makes an x86 host a narrower one. Throws Error if it is anything else.
Machine HostMachine(int threads);

std::string LlvmVersion();

// The same tiles and layouts, in instructions that every machine of the host's architecture has.
Machine EmulatedHere(Machine machine);

}  // namespace kerf::codegen
