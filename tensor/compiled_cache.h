// A function's programs. The first shape is compiled exactly, and an axis that has varied is free.
#pragma once

#include <limits>
#include <memory>
#include <mutex>
#include <string_view>
#include <unordered_map>

#include "tensor/compiled.h"

namespace kerf::tensor {

// Keeps the programs that were used last, within a bound on their memory. Threads may share it.
class CompiledCache {
 public:
  // So many calls ask for a program of these shapes alone.
  static constexpr int64_t kExact = std::numeric_limits<int64_t>::max();

  // Traces and compiles `function` unless there is a program for these inputs, options and
  // `variant`, which stands for whatever else the trace depends on. The caller means to make about
  // so many calls of it.
  std::shared_ptr<const Compiled> Get(const TensorFunction& function, const TensorSpecs& inputs,
                                      const RuntimeOptions& options, std::string_view variant = "",
                                      int64_t calls = 1);

  void Clear();

 private:
  struct Entry;
  struct Family;

  std::shared_ptr<Entry> FindOrAdd(const TensorSpecs& inputs, const RuntimeOptions& options,
                                   std::string_view variant);
  std::shared_ptr<Family> FamilyOf(const Entry& entry);
  std::shared_ptr<const Compiled> CompileExactly(const TensorFunction& function,
                                                 const Entry& entry);
  // Null if no axis can be free.
  std::shared_ptr<const Compiled> FindOrCompileFree(const TensorFunction& function,
                                                    const Entry& entry);
  void Trim();

  // One trace at a time, since a function may make its variables when it is first called.
  std::recursive_mutex tracing_;
  std::mutex mutex_;
  std::unordered_multimap<size_t, std::shared_ptr<Entry>> entries_;  // By a hash of the key.
  uint64_t clock_ = 0;
};

}  // namespace kerf::tensor
