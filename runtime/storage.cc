#include "runtime/storage.h"

#include <algorithm>
#include <utility>

namespace kerf::runtime {

void Dependents::Add(const std::shared_ptr<Dependent>& dependent) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(list_, [&](const std::weak_ptr<Dependent>& other) {
    return other.expired() || !(other.owner_before(dependent) || dependent.owner_before(other));
  });
  list_.push_back(dependent);
  has_any_.store(true, std::memory_order_relaxed);
}

void Dependents::InvalidateAll() {
  const std::scoped_lock lock(mutex_);
  for (const std::weak_ptr<Dependent>& weak : list_) {
    if (const std::shared_ptr<Dependent> dependent = weak.lock()) dependent->Invalidate();
  }
  list_.clear();
  has_any_.store(false, std::memory_order_relaxed);
}

}  // namespace kerf::runtime
