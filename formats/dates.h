// Dates and times, as ISO 8601 and spreadsheets write them.
#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <string>
#include <vector>

namespace kerf::formats {

struct Dates {
  std::vector<absl::Time> times{};          // One that names no offset counts as UTC.
  std::vector<absl::CivilSecond> clocks{};  // As they are written, whatever their offsets.
  std::string order;  // "dmy" or "mdy" if the cells have one, and otherwise empty.
};

// `order` is one of those two, or empty. It serves only where the cells leave the choice open. An
// Error names the line of a cell that is no date, or that could be either of two.
Dates ParseDates(const std::vector<std::string>& cells, const std::vector<int64_t>& lines,
                 const std::string& order);

}  // namespace kerf::formats
