// The variables that a library's calls change, as one block of its caller's memory. Users keep the
// block in files, so it describes itself: docs/export.md has the format.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/export/library.h"

namespace kerf::runtime {

class StateLayout {
 public:
  // Of `changed`, which has no repeats.
  StateLayout(const Variables& changed, const Variables& numbered,
              const std::vector<int64_t>& identity);

  std::optional<int64_t> OffsetOf(const Storage& variable) const;
  // With the variables' present values, and zero for the library's id. Empty if nothing changes.
  const std::string& initial() const { return initial_; }

 private:
  std::map<const Storage*, int64_t> offsets_;
  std::string initial_;
};

struct StoredState {
  std::vector<int64_t> identity;  // The first format has none.
  // For each numbered variable, its bytes in the state, unless the library never changes it.
  std::vector<std::optional<std::string_view>> values;
};

// Throws Error unless the state is of variables like these.
StoredState ReadState(std::string_view state, const Variables& numbered);

}  // namespace kerf::runtime
