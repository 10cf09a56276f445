#include "runtime/spare_runners.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <thread>
#include <utility>

namespace kerf::runtime {

// One for the process.
class SpareRunners::Sweeper {
 public:
  static Sweeper& Instance() {
    static auto* const sweeper = new Sweeper;  // Its thread may outlive static destruction.
    return *sweeper;
  }

  bool is_running() const { return is_running_; }

  void Watch(SpareRunners* spares) {
    const std::scoped_lock lock(mutex_);
    if (std::ranges::count(watched_, spares) == 0) watched_.push_back(spares);
    if (!is_running_) is_running_ = Start();
  }

  void Forget(SpareRunners* spares) {
    const std::scoped_lock lock(mutex_);
    std::erase(watched_, spares);
  }

 private:
  static constexpr std::chrono::seconds kPeriod{1};

  // A forked child has no such thread, and must not inherit a lock that it holds.
  Sweeper() {
    pthread_atfork([] { Instance().mutex_.lock(); }, [] { Instance().mutex_.unlock(); },
                   [] {
                     Instance().is_running_ = false;
                     Instance().mutex_.unlock();
                   });
  }

  static bool Start() {
    const auto serve = [](void* /*argument*/) -> void* {
      do std::this_thread::sleep_for(kPeriod);
      while (Instance().SweepAll());
      return nullptr;
    };
    sigset_t all, before;  // Signals are for the program's own threads.
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const bool has_started = pthread_create(&thread, nullptr, serve, nullptr) == 0;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (has_started) pthread_detach(thread);
    return has_started;
  }

  bool SweepAll() {
    const std::scoped_lock lock(mutex_);
    std::erase_if(watched_, [](SpareRunners* spares) { return !spares->Sweep(); });
    return is_running_ = !watched_.empty();
  }

  std::mutex mutex_;  // Taken before that of any SpareRunners.
  std::vector<SpareRunners*> watched_;
  std::atomic<bool> is_running_ = false;
};

SpareRunners::~SpareRunners() { Sweeper::Instance().Forget(this); }

std::unique_ptr<Runner> SpareRunners::Take() {
  const std::scoped_lock lock(mutex_);
  if (stack_.empty()) return nullptr;
  std::unique_ptr<Runner> runner = std::move(stack_.back());
  stack_.pop_back();
  released_ = std::min(released_, stack_.size());
  unused_ = std::min(unused_, stack_.size());
  return runner;
}

void SpareRunners::Put(std::unique_ptr<Runner> runner) {
  std::unique_lock lock(mutex_);
  stack_.push_back(std::move(runner));
  was_used_ = true;
  const bool was_watched = std::exchange(is_watched_, true);
  lock.unlock();
  if (!was_watched || !Sweeper::Instance().is_running()) Sweeper::Instance().Watch(this);
}

size_t SpareRunners::CountResident() const {
  const std::scoped_lock lock(mutex_);
  return stack_.size() - released_;
}

bool SpareRunners::Sweep() {
  const std::scoped_lock lock(mutex_);
  while (released_ < unused_) stack_[released_++]->ReleaseArena();
  unused_ = stack_.size();
  return is_watched_ = std::exchange(was_used_, false) || released_ < stack_.size();
}

}  // namespace kerf::runtime
