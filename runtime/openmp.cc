#include "runtime/openmp.h"

#include <omp.h>
#include <pthread.h>

#include <thread>

namespace kerf::runtime {
namespace {

// OpenMP keeps a team for each thread that has begun a region. The thread that comes through a fork
// would wait for ever on its team, which did not.
thread_local bool has_lost_its_team = false;
[[maybe_unused]] const int kWatchesForks =
    pthread_atfork(nullptr, nullptr, [] { has_lost_its_team = true; });

}  // namespace

OpenMpThreads::OpenMpThreads(int count) : previous_(omp_get_max_threads()) {
  omp_set_num_threads(count);
}

OpenMpThreads::~OpenMpThreads() { omp_set_num_threads(previous_); }

void WithOpenMp(int threads, const std::function<void()>& work) {
  if (has_lost_its_team) return std::thread(WithOpenMp, threads, std::cref(work)).join();
  const OpenMpThreads count(threads);
  work();
}

// A static schedule gives each thread the same part of a tensor from one kernel to the next.
void OpenMpParallel(codegen::Context* /*context*/, codegen::Context::Task task,
                    void* const* arguments, int64_t count) {
#pragma omp parallel for schedule(static)
  for (int64_t index = 0; index < count; ++index) task(arguments, index);
}

}  // namespace kerf::runtime
