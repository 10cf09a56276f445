// Numbers as spreadsheets write them, with a decimal point or comma and perhaps grouped thousands.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace kerf::formats {

struct CsvNumber {
  double value;
  // A whole number that `value` holds only roughly, since it is beyond 2^53.
  std::optional<int64_t> large_integer;
};

// Nothing unless the whole cell is a finite number whose decimal mark is `decimal`. The other mark,
// a space or an apostrophe may stand between groups of three digits.
std::optional<CsvNumber> ParseCsvNumber(std::string text, char decimal);

// With either decimal mark.
inline bool IsCsvNumber(const std::string& cell) {
  return ParseCsvNumber(cell, '.') || ParseCsvNumber(cell, ',');
}

}  // namespace kerf::formats
