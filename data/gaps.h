// What the empty cells of a table become, and cells that spell a category in another way.
#pragma once

#include <string>
#include <vector>

#include "kerf/data/data_file.h"
#include "kerf/formats/csv.h"

namespace kerf::data {

// The table's first rows, which validation does not take.
int64_t RowsToLearnFrom(const Table& table, const DataFileOptions& options);

// A column's own option comes first, then the option for all, and then the schema.
class Gaps {
 public:
  // `features` are the columns that are read, under the file's names, and `known_as` the schema's.
  Gaps(const DataFileOptions& options, DataUse use, const Schema& schema,
       const std::vector<std::string>& features, const std::vector<std::string>& known_as);

  // Has the reader leave as NaN those that will be filled.
  void Configure(CsvOptions& csv) const;
  // `dtypes` has one for each feature. In training the schema keeps the fills that were needed.
  void Fill(Table& table, const std::vector<DType>& dtypes, Schema& schema,
            std::vector<std::string>& notes) const;

 private:
  const DataFileOptions& options_;
  DataUse use_;
  struct Rule {
    std::string fill, known_as;
    bool is_own;  // It was given for this column, and so applies to text too.
  };
  std::map<std::string, Rule> rules_;
};

// Gives a cell that differs from one of `categories` only in case that one's spelling. Returns the
// rows of those that are none of them, nor empty.
std::vector<int64_t> Respell(std::vector<std::string>& cells,
                             const std::vector<std::string>& categories);

}  // namespace kerf::data
