// Kerf's own threads: one pool for the process, which spins between kernels and sleeps when idle.
#pragma once

#include <cstdint>

#include "codegen/abi.h"

namespace kerf::runtime {

// More than any machine has cores; a number beyond it is a slip.
inline constexpr int kMostThreads = 1024;

// From its first parallel region to the end of this, the thread counts among the pool's callers.
// Each of those has a core for itself, and an equal share of the cores that are left.
class PoolCall {
 public:
  PoolCall();
  PoolCall(const PoolCall&) = delete;
  ~PoolCall();
};

// A Context::parallel, on the workers that are the caller's share.
void PoolParallel(codegen::Context* context, codegen::Context::Task task, void* const* arguments,
                  int64_t count);

}  // namespace kerf::runtime
