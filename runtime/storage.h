// The memory behind a variable.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "kerf/base/array.h"

namespace kerf::runtime {

// Holds something that was computed from variables, and is of no use once one of them is written.
class Dependent {
 public:
  virtual ~Dependent() = default;
  virtual void Invalidate() = 0;
};

// Those of one storage. Threads may share it, and a copy is empty.
class Dependents {
 public:
  Dependents() = default;
  Dependents(const Dependents& /*other*/) {}
  Dependents& operator=(const Dependents&) = delete;

  void Add(const std::shared_ptr<Dependent>& dependent);
  // And forgets them.
  void Invalidate() {
    if (has_any_.load(std::memory_order_relaxed)) InvalidateAll();
  }

 private:
  void InvalidateAll();

  std::atomic<bool> has_any_ = false;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Dependent>> list_;
};

// Every write takes a version that no other storage has had, so that what was prepared from the
// contents (folded and packed weights) can be shared by version, and never goes stale.
class Storage {
 public:
  // Shares `contents`, which nothing else may write to from now on.
  explicit Storage(Array contents) : contents_(std::move(contents)) {}

  const Array& contents() const { return contents_; }
  uint64_t version() const { return version_; }

  // For writing in place. Not while a program that uses this variable runs.
  std::byte* Write() {
    version_ = NextVersion();
    dependents_.Invalidate();
    return contents_.bytes();
  }

  // Takes other memory of the same shape and type, on the constructor's terms.
  void Replace(Array contents) {
    contents_ = std::move(contents);
    version_ = NextVersion();
    dependents_.Invalidate();
  }

  // It is invalidated at the next write, if it still exists.
  void AddDependent(const std::shared_ptr<Dependent>& dependent) { dependents_.Add(dependent); }

  // A copy of the same version. Without its contents it serves only to find what was prepared.
  Storage Snapshot(bool with_contents) const {
    Storage copy = *this;
    copy.contents_ = with_contents ? contents_.Clone()
                                   : Array::Borrow(contents_.shape(), contents_.dtype(), nullptr);
    return copy;
  }

  // As long as it stays the same, nothing has been written to any storage.
  static uint64_t LatestVersion() { return latest_.load(std::memory_order_relaxed); }

 private:
  static uint64_t NextVersion() { return latest_.fetch_add(1, std::memory_order_relaxed) + 1; }

  static inline std::atomic<uint64_t> latest_ = 0;
  Array contents_;
  uint64_t version_ = NextVersion();
  Dependents dependents_;
};

}  // namespace kerf::runtime
