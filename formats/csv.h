// Tables of numbers and labels in CSV files.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kerf/ir/api.h"
#include "kerf/ir/array.h"

namespace kerf {

// What becomes of a row that has an empty cell, or one such as NA, NaN or null.
enum class EmptyCells : std::uint8_t {
  kRefuse,
  kDropRow,
  kFill,  // A feature gets `fill_value`. A row without its target is still refused.
};

struct CsvOptions {
  std::vector<std::string> targets{};
  // By default, in the file's order, every column that is neither a target nor ignored.
  std::vector<std::string> features{};
  std::vector<std::string> ignored{};
  // A target's labels in the order of their numbers. By default, those that occur, sorted.
  std::map<std::string, std::vector<std::string>> class_names{};
  EmptyCells empty_cells = EmptyCells::kRefuse;
  double fill_value = 0;
  // Without one, the columns are called "0", "1" and so on.
  bool header = true;
  // By default, whichever of comma, semicolon, tab and bar fits the file.
  std::optional<char> separator{};
  // By default a point, and a file in which 1.234 may well be a thousand is refused.
  std::optional<char> decimal{};
};

struct Table {
  struct Target {
    // A vector: float32 for numbers, and for labels their int32 places in `class_names`.
    Array values;
    std::vector<std::string> class_names;
  };

  Array features;  // float32, with a row for each of `lines`.
  std::vector<std::string> feature_names;
  std::vector<Target> targets;
  std::vector<std::int64_t> lines;  // Where each row is in the file, from 1.
};

// Reads UTF-8, or UTF-16 with its byte-order mark. Nothing is guessed at: an Error names the line,
// the column and the text of any cell that could be misread.
KERF_API Table LoadCsv(const std::string& path, const CsvOptions& options = {});

}  // namespace kerf
