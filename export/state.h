// The variables that a library's calls change, as one block of its caller's memory. Users keep the
// block in files, so it describes itself: docs/export.md has the format.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/storage.h"

namespace kerf::aot {

using Variables = std::vector<std::shared_ptr<runtime::Storage>>;

class StateLayout {
 public:
  // Of `changed`, which has no repeats.
  StateLayout(const Variables& changed, const Variables& numbered,
              const std::vector<int64_t>& identity);

  std::optional<int64_t> OffsetOf(const runtime::Storage& variable) const;
  // Zero if nothing changes.
  int64_t size() const { return size_; }
  // What comes before the variables, with zero for the library's id.
  const std::string& head() const { return head_; }
  // The variables' own memory, each with its offset.
  const std::vector<std::pair<int64_t, Array>>& values() const { return values_; }

 private:
  std::map<const runtime::Storage*, int64_t> offsets_;
  std::string head_;
  std::vector<std::pair<int64_t, Array>> values_;
  int64_t size_ = 0;
};

struct StoredState {
  std::vector<int64_t> identity;  // The first format has none.
  // For each numbered variable, its bytes in the state, unless the library never changes it.
  std::vector<std::optional<std::string_view>> values;
};

// Throws Error unless the state is of variables like these.
StoredState ReadState(std::string_view state, const Variables& numbered);

}  // namespace kerf::aot
