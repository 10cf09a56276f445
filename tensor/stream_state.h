// What a Stream owns: its copies of variables, and runners that are bound to them.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/executable.h"

namespace kerf::tensor {

using SharedStorage = std::shared_ptr<runtime::Storage>;

class StreamState {
 public:
  // Null outside any stream.
  static StreamState* Current();

  // The stream's copy, which the second makes if there is none yet.
  SharedStorage Find(const SharedStorage& variable) const;
  SharedStorage Own(const SharedStorage& variable);

  // Null if the program has nothing to do with any copy. `program` tells it from others.
  std::shared_ptr<runtime::Runner> RunnerFor(const std::shared_ptr<const void>& program,
                                             const runtime::Executable& executable,
                                             const std::vector<SharedStorage>& variables);
  bool HasRun(const std::shared_ptr<const void>& program) const {
    return runners_.contains(program);
  }
  void Clear();

  std::recursive_mutex turn;

 private:
  std::map<SharedStorage, SharedStorage> copies_;
  std::map<std::weak_ptr<const void>, std::shared_ptr<runtime::Runner>, std::owner_less<>> runners_;
};

// Where this thread reads a variable, and where it writes one.
SharedStorage InStream(const SharedStorage& variable);
SharedStorage OwnInStream(const SharedStorage& variable);

}  // namespace kerf::tensor
