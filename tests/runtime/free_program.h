// Random programs with free sizes, which are made from ones with fixed sizes.
#pragma once

#include <map>
#include <optional>

#include "tests/runtime/random_program.h"

namespace kerf::runtime {

struct FreeProgram {
  std::unique_ptr<ir::Function> function;
  // It with fixed sizes: 0, 1, another and the original's, as far as they fit. The last is the
  // bound in half of the programs.
  std::map<int64_t, RandomProgram> instances;
};

// Puts a symbol for some size of the program, and adds a size that depends on values. The result
// need not mean the same. Nothing if no size can be free.
std::optional<FreeProgram> WithFreeSizes(const RandomProgram& program, uint32_t seed);

}  // namespace kerf::runtime
