// Lends oneDNN the threads of Kerf's pool, so that a process has one pool and no OpenMP.
#pragma once

#include <cstdint>
#include <dnnl_threadpool_iface.hpp>
#include <functional>

namespace kerf::runtime::onednn {

// Sets how many threads oneDNN plans for in what the calling thread describes from now on.
void PlanForThreads(int count);

// What a stream runs its primitives on. When the pool is busy, the caller runs every task itself.
class Threads : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit Threads(int count) : count_(count) {}

  int get_num_threads() const override { return count_; }
  bool get_in_parallel() const override;
  void parallel_for(int tasks, const std::function<void(int, int)>& task) override;
  uint64_t get_flags() const override { return 0; }  // parallel_for waits for its tasks.
  void wait() override {}

 private:
  int count_;
};

}  // namespace kerf::runtime::onednn
