// Threads from OpenMP, for programs that call oneDNN: it uses them, and two pools would fight.
#pragma once

#include <cstdint>
#include <functional>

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

// Runs `work`, whose parallel regions take that many threads. It is safe after a fork.
void WithOpenMp(int threads, const std::function<void()>& work);

// A Context::parallel.
void OpenMpParallel(codegen::Context* context, codegen::Context::Task task, void* const* arguments,
                    int64_t count);

}  // namespace kerf::runtime
