// Times programs against each other, on arguments of ones.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "runtime/executable.h"

namespace kerf::runtime {

// The position of the fastest. Another must be clearly faster than the first, which also wins if a
// run fails.
size_t Fastest(const std::vector<std::shared_ptr<const Executable>>& rivals);

}  // namespace kerf::runtime
