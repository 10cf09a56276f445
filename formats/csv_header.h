// The names of a table's columns: where they stand in the file, and which column a name means.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/csv_records.h"
#include "kerf/formats/csv.h"

namespace kerf::formats {

class CsvHeader {
 public:
  // Leaves `records` at the first row of data. Without a header, the names are "0", "1" and so on.
  static CsvHeader Read(CsvRecords& records, const CsvOptions& options);

  CsvHeader(std::vector<std::string> names, int64_t line);

  const std::vector<std::string>& names() const { return names_; }
  int64_t line() const { return line_; }

  // The letters' case matters only where it tells columns apart. Throws Error unless just one
  // column has the name.
  size_t Column(const std::string& name) const;

 private:
  bool Has(const std::string& name) const;

  std::vector<std::string> names_;
  int64_t line_;
  std::unordered_map<std::string, std::vector<size_t>> by_name_, by_folded_name_;
};

// Whether the cell is empty, or says that its value is missing.
bool IsMissing(const std::string& cell);

// Cells as they fit in a message of one line.
std::string Quoted(const std::string& cell);
std::string Listed(const std::vector<std::string>& cells);

}  // namespace kerf::formats
