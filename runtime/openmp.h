// Threads from OpenMP. oneDNN uses it, and two pools in one process would fight for the cores.
#pragma once

#include <cstdint>

#include "codegen/abi.h"

namespace kerf::runtime {

// Sets how many threads the calling thread's parallel regions take, for as long as it lives.
class OpenMpThreads {
 public:
  explicit OpenMpThreads(int count);
  ~OpenMpThreads();
  OpenMpThreads(const OpenMpThreads&) = delete;
  OpenMpThreads& operator=(const OpenMpThreads&) = delete;

 private:
  int previous_;
};

// A Context::parallel.
void OpenMpParallel(codegen::Context* context, codegen::Context::Task task, void* const* arguments,
                    int64_t count);

// How many cores this process may run on.
int AvailableCores();

}  // namespace kerf::runtime
