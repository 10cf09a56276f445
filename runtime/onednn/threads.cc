#include "runtime/onednn/threads.h"

#include <algorithm>
#include <dnnl_threadpool.hpp>

#include "runtime/thread_pool.h"

namespace kerf::runtime::onednn {
namespace {

thread_local bool is_in_task = false;

struct Job {
  const std::function<void(int, int)>& task;
  int tasks, shares;
};

void RunShare(void* const* arguments, int64_t share) {
  const Job& job = *static_cast<const Job*>(arguments[0]);
  is_in_task = true;
  for (auto i = static_cast<int>(share); i < job.tasks; i += job.shares) job.task(i, job.tasks);
  is_in_task = false;
}

}  // namespace

void PlanForThreads(int count) {
  dnnl::error::wrap_c_api(dnnl_threadpool_interop_set_max_concurrency(count),
                          "oneDNN refused the number of threads");
}

bool Threads::get_in_parallel() const { return is_in_task; }

void Threads::parallel_for(int tasks, const std::function<void(int, int)>& task) {
  Job job = {task, tasks, std::min(tasks, count_)};
  void* const argument = &job;
  job.shares == 1 ? RunShare(&argument, 0) : PoolParallel(nullptr, RunShare, &argument, job.shares);
}

}  // namespace kerf::runtime::onednn
