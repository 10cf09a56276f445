// The runners of a program's concurrent callers, between their calls.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/executable.h"

namespace kerf::runtime {

// A server may fall silent right after a burst, so a thread releases the arena of any runner that
// has waited for a second or two. The thread ends when there is none left to release.
class SpareRunners {
 public:
  SpareRunners() = default;
  SpareRunners(const SpareRunners&) = delete;
  SpareRunners& operator=(const SpareRunners&) = delete;
  ~SpareRunners();

  // The one that was used last, or null.
  std::unique_ptr<Runner> Take();
  // While calls keep coming it allocates nothing, once it has held as many.
  void Put(std::unique_ptr<Runner> runner);

  // How many of those that wait still have their arenas.
  size_t CountResident() const;

 private:
  class Sweeper;

  // Returns whether there may be more to release later.
  bool Sweep();

  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Runner>> stack_;
  // How many, from the bottom, are released; and how many were not taken since the last sweep.
  size_t released_ = 0, unused_ = 0;
  bool is_watched_ = false;
  bool was_used_ = false;  // Since the last sweep.
};

}  // namespace kerf::runtime
