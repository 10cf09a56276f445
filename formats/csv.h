// Tables of numbers, labels and text in CSV files.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/base/array.h"

namespace kerf {

// What becomes of a row that has an empty cell, or one such as NA, NaN or null.
enum class EmptyCells : std::uint8_t {
  kRefuse,
  kDropRow,
  kFill,  // A feature gets `fill_value`. A row without its target is still refused.
  kKeep,  // A number is NaN, and a label is -1.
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
  // By default, the one that the file's numbers show. If they leave it open, as 1.234 may, the file
  // is refused.
  std::optional<char> decimal{};
  // Given the names of the features, returns the places of those to read, in the order wanted.
  std::function<std::vector<std::size_t>(const std::vector<std::string>&)> choose_features{};
  // Features that are strings. None of their cells counts as empty.
  std::vector<std::string> text{};
  // Any columns, whose cells are copied as they are.
  std::vector<std::string> kept{};
  // What the empty cells of some features get, whatever `empty_cells` says.
  std::map<std::string, double> fill_values{};
  // Whether a target is a feature too, as in a time series.
  bool shares_targets = false;
};

struct KERF_API Table {
  struct Target {
    // A vector: float64 for numbers, and for labels their int32 places in `class_names`.
    Array values;
    std::vector<std::string> class_names;
  };

  // `count` columns of the features from `first` on, with every digit that the type can hold.
  // Throws an Error that names the line of a number beyond its range, or of a fraction in integers.
  Array Features(std::int64_t first, std::int64_t count, DType dtype) const;

  Array features;  // float64, with a row for each of `lines`.
  std::vector<std::string> feature_names;
  std::vector<Target> targets;
  std::vector<std::int64_t> lines;  // Where each row is in the file, from 1.
  // The whole numbers that are too large for float64 to hold exactly, after their positions.
  std::vector<std::pair<std::int64_t, std::int64_t>> large_integers;
  // The cells of the features that are text, by their places. `features` has zeros for them.
  std::map<std::int64_t, std::vector<std::string>> texts;
  std::vector<std::vector<std::string>> kept;
};

// Reads UTF-8, or UTF-16 with its byte-order mark. Nothing is guessed at: an Error names the line,
// the column and the text of any cell that could be misread.
KERF_API Table LoadCsv(const std::string& path, const CsvOptions& options = {});

}  // namespace kerf
