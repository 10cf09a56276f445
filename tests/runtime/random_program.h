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

RandomProgram GenerateProgram(uint32_t seed);

}  // namespace kerf::runtime
