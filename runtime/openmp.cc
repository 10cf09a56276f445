#include "runtime/openmp.h"

#include <omp.h>

namespace kerf::runtime {

OpenMpThreads::OpenMpThreads(int count) : previous_(omp_get_max_threads()) {
  omp_set_num_threads(count);
}

OpenMpThreads::~OpenMpThreads() { omp_set_num_threads(previous_); }

// A static schedule gives each thread the same part of a tensor from one kernel to the next.
void OpenMpParallel(codegen::Context* /*context*/, codegen::Context::Task task,
                    void* const* arguments, int64_t count) {
#pragma omp parallel for schedule(static)
  for (int64_t index = 0; index < count; ++index) task(arguments, index);
}

}  // namespace kerf::runtime
