// Counts allocations, by replacing operator new in the program that links it.
#pragma once

#include <cstdint>

namespace kerf {

int64_t AllocationCount();

}  // namespace kerf
