#include "formats/csv_header.h"

#include <absl/strings/match.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "formats/csv_numbers.h"
#include "formats/unicode.h"
#include "kerf/base/error.h"

namespace kerf::formats {
namespace {

using Cells = std::vector<std::string>;

constexpr int kMostTitles = 20;

bool IsData(const std::string& cell) { return IsMissing(cell) || IsCsvNumber(cell); }

// A spreadsheet pads every line to the width of the longest.
Cells Trimmed(Cells cells) {
  while (cells.back().empty()) cells.pop_back();
  return cells;
}

// pandas names its columns like this, after one for the index that has no name.
bool IsNumbering(const Cells& cells) {
  const size_t first = cells[0].empty() ? 1 : 0;
  for (size_t i = first; i < cells.size(); ++i) {
    if (cells[i] != std::to_string(i - first)) return false;
  }
  return true;
}

}  // namespace

// Titles may stand above the header. It is the first line that has the columns that were asked for.
// Failing that, a title is known by a wider line of names below it.
CsvHeader CsvHeader::Read(CsvRecords& records, const CsvOptions& options) {
  Cells cells;
  CsvRecords ahead = records;
  do {
    records = ahead;
    if (!ahead.Next(cells)) throw Error("It is empty.");
  } while (absl::StartsWithIgnoreCase(cells[0], "sep=") && cells.size() <= 2);
  if (!options.header) {
    cells = Trimmed(cells);
    for (size_t i = 0; i < cells.size(); ++i) cells[i] = std::to_string(i);
    return {cells, ahead.line()};
  }

  const Cells& asked = options.features.empty() ? options.targets : options.features;
  std::optional<CsvHeader> best;
  for (int i = 0; i < kMostTitles; ++i) {
    CsvHeader line(Trimmed(cells), ahead.line());
    const bool has_asked = !asked.empty() && std::ranges::all_of(asked, [&](const auto& name) {
      return line.Has(name);
    });
    if (has_asked || !best ||
        (line.names_.size() > best->names_.size() && std::ranges::none_of(cells, IsCsvNumber))) {
      best = std::move(line);
      records = ahead;
    }
    const bool is_in_data = asked.empty() && std::ranges::all_of(cells, IsData);
    if (has_asked || is_in_data || !ahead.Next(cells)) break;
  }
  if (std::ranges::all_of(best->names_, IsData) && !IsNumbering(best->names_)) {
    throw Error(
        fmt::format("Line {} holds numbers, where the columns' names should be. Add them, or say "
                    "that it has no header.",
                    best->line_));
  }
  return *std::move(best);
}

CsvHeader::CsvHeader(Cells names, int64_t line) : names_(std::move(names)), line_(line) {
  for (size_t i = 0; i < names_.size(); ++i) {
    by_name_[names_[i]].push_back(i);
    by_folded_name_[Folded(names_[i])].push_back(i);
  }
}

bool CsvHeader::Has(const std::string& name) const {
  return by_folded_name_.contains(Folded(name));
}

size_t CsvHeader::Column(const std::string& name) const {
  if (!Has(name))
    throw Error(fmt::format("It has no column {}, only {}.", Quoted(name), Listed(names_)));
  const std::vector<size_t>& columns =
      by_name_.contains(name) ? by_name_.at(name) : by_folded_name_.at(Folded(name));
  if (columns.size() > 1)
    throw Error(fmt::format("It has several columns called {}. Rename them.", Quoted(name)));
  return columns[0];
}

bool IsMissing(const std::string& cell) {
  constexpr std::string_view kWords[] = {"",     "na",  "n/a", "#n/a", "<na>",  "nan",
                                         "null", "\\n", "?",   "-",    "\u2014"};
  return std::ranges::any_of(kWords, [&](auto word) { return absl::EqualsIgnoreCase(cell, word); });
}

std::string Quoted(const std::string& cell) {
  constexpr size_t kLongest = 60;
  return fmt::format("{:?}{}", cell.substr(0, kLongest), cell.size() > kLongest ? "..." : "");
}

std::string Listed(const Cells& cells) {
  constexpr size_t kMost = 12;
  Cells quoted;
  for (size_t i = 0; i < std::min(cells.size(), kMost); ++i) quoted.push_back(Quoted(cells[i]));
  return fmt::format("{}{}", fmt::join(quoted, ", "), cells.size() > kMost ? " and more" : "");
}

}  // namespace kerf::formats
