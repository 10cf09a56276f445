// A table that is looked at before it is read. It is opened once, since it may be a pipe.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kerf/formats/csv.h"

namespace kerf::formats {

struct CsvColumn {
  std::string name;
  bool is_text = false;      // Most of its cells are words.
  bool is_distinct = false;  // It has no fractions, and no two of its cells are equal.
};

// An Error names the file.
class CsvFile {
 public:
  explicit CsvFile(const std::string& path);
  CsvFile(const CsvFile&) = delete;
  CsvFile& operator=(const CsvFile&) = delete;

  const std::string& path() const { return path_; }

  // The columns among which `choose_features` would choose, as they are in so many of the first
  // rows.
  std::vector<CsvColumn> Survey(CsvOptions options, int64_t rows) const;
  Table Read(const CsvOptions& options) const;

 private:
  template <typename Work>
  auto WithSeparator(const CsvOptions& options, const Work& work) const;

  std::string path_;
  Array bytes_;
  std::string decoded_;
  std::string_view text_;
};

}  // namespace kerf::formats
