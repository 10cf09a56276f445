// Kerf's own threads: one pool for the process, which spins between kernels and sleeps when idle.
#pragma once

#include <cstdint>

#include "codegen/abi.h"

namespace kerf::runtime {

// More than any machine has cores; a number beyond it is a slip.
inline constexpr int kMostThreads = 1024;

// A Context::parallel. While another caller has the pool, this one runs all its tasks itself.
void PoolParallel(codegen::Context* context, codegen::Context::Task task, void* const* arguments,
                  int64_t count);

}  // namespace kerf::runtime
