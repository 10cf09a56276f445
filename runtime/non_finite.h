// Finds where a NaN or an infinity began, and says what to do about it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/function.h"
#include "ir/phases.h"

namespace kerf::runtime {

// A kernel that has just run.
struct KernelRun {
  const ir::Function& program;
  const ir::Instruction& launch;          // With numbers for its sizes.
  const std::vector<ir::Value>& sources;  // Its operands in the program.
  const std::vector<Array>&operands, &results;
  ir::Phase phase;
  bool trains;
  int64_t batch;  // Of the program's first input, or zero.
};

// Throws Error if it stored one. An infinity that comes from a constant is meant, as in a mask, and
// so is one that is handed on, unless an input brought it.
void CheckFinite(const KernelRun& run);

}  // namespace kerf::runtime
