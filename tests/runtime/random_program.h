// Seeded random programs, with arguments, on which a compiled result can be held to the
// interpreter's. Each new op, and each pattern that a pass or a kernel looks for, belongs here.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "ir/function.h"

namespace kerf::runtime {

struct RandomProgram {
  std::unique_ptr<ir::Function> function;
  std::vector<Array> arguments;  // For each parameter.
};

// Ops in any order, on numbers that keep the program well-conditioned.
RandomProgram GenerateProgram(uint32_t seed);

// A graph of layers, as it predicts or takes a training step. It may be ill-conditioned.
RandomProgram GenerateNetwork(uint32_t seed);

// The divisor is one that no list of settings shares, so that networks meet them all.
inline bool IsSeedOfNetwork(uint32_t seed) { return seed % 11 == 0; }
inline RandomProgram GenerateForSeed(uint32_t seed) {
  return IsSeedOfNetwork(seed) ? GenerateNetwork(seed) : GenerateProgram(seed);
}

}  // namespace kerf::runtime
