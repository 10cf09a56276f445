// Cuts a program down for as long as it still shows a fault.
#pragma once

#include <functional>

#include "tests/runtime/random_program.h"

namespace kerf::runtime {

RandomProgram Shrink(RandomProgram program, const std::function<bool(const RandomProgram&)>& fails);

}  // namespace kerf::runtime
