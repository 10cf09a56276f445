// The variables that a library's calls change, as one block of its caller's memory. Users keep the
// block in files, so it describes itself: docs/export.md has the format.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/export/library.h"

namespace kerf::runtime {

class StateLayout {
 public:
  // Of `changed`, which has no repeats.
  StateLayout(const Variables& changed, const Variables& numbered);

  std::optional<int64_t> OffsetOf(const Storage& variable) const;
  // With the variables' present values, and zero for the library's id. Empty if nothing changes.
  const std::string& initial() const { return initial_; }

 private:
  std::map<const Storage*, int64_t> offsets_;
  std::string initial_;
};

// Throws Error, and changes nothing, unless the state is of variables like these.
void ReadState(std::string_view state, const Variables& numbered);

}  // namespace kerf::runtime
