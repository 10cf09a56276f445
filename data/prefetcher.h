// Makes the items of a sequence on a background thread, a few ahead of their use.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

namespace kerf {

template <typename Item>
class Prefetcher {
 public:
  // `make` gives nothing at the end, and is not called after that. At a depth of zero there is no
  // thread, and Next calls it.
  Prefetcher(std::function<std::optional<Item>()> make, size_t depth)
      : make_(std::move(make)), depth_(depth) {
    if (depth > 0) thread_ = std::jthread([this](const std::stop_token& stop) { Work(stop); });
  }

  // Throws what `make` threw, once the items before that have been taken.
  std::optional<Item> Next() {
    if (depth_ == 0) return make_();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !ready_.empty() || ended_; });
    if (ready_.empty()) {
      if (failure_) std::rethrow_exception(failure_);
      return std::nullopt;
    }
    Item item = std::move(ready_.front());
    ready_.pop_front();
    changed_.notify_all();
    return item;
  }

 private:
  void Work(const std::stop_token& stop) {
    std::exception_ptr failure;
    try {
      while (std::optional<Item> item = make_()) {
        std::unique_lock lock(mutex_);
        ready_.push_back(*std::move(item));
        changed_.notify_all();
        changed_.wait(lock, stop, [&] { return ready_.size() < depth_; });
        if (stop.stop_requested()) return;
      }
    } catch (...) {
      failure = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    ended_ = true;
    failure_ = failure;
    changed_.notify_all();
  }

  std::function<std::optional<Item>()> make_;
  size_t depth_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Item> ready_;
  bool ended_ = false;
  std::exception_ptr failure_;
  std::jthread thread_;  // Last, so that it is joined first.
};

}  // namespace kerf
