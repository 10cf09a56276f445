#include "formats/csv_records.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "kerf/base/error.h"

namespace kerf::formats {
namespace {

void Trim(std::string& cell) {
  constexpr std::string_view kSpaces[] = {" ", "\t", "\u00a0", "\u200b", "\u202f", "\ufeff"};
  const auto is_plain = [](char end) { return end > ' '; };
  for (size_t before = 0; before != cell.size() && !cell.empty();) {
    if (is_plain(cell.front()) && is_plain(cell.back())) return;
    before = cell.size();
    for (const std::string_view space : kSpaces) {
      if (cell.starts_with(space)) cell.erase(0, space.size());
      if (cell.ends_with(space)) cell.resize(cell.size() - space.size());
    }
  }
}

}  // namespace

bool CsvRecords::Next(std::vector<std::string>& cells) {
  while (NextEvenIfBlank(cells)) {
    if (!std::ranges::all_of(cells, &std::string::empty)) return true;
  }
  return false;
}

bool CsvRecords::NextEvenIfBlank(std::vector<std::string>& cells) {
  if (rest_.empty()) return false;
  line_ = next_line_++;
  cells.clear();
  for (bool more = true; more;) {
    ReadCell(cells.emplace_back());
    more = rest_.starts_with(separator_);
    if (rest_.starts_with("\r\r\n")) rest_.remove_prefix(1);  // Python's csv writes it on Windows.
    rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<size_t>(rest_.size(), 1));
  }
  return true;
}

void CsvRecords::ReadCell(std::string& cell) {
  const auto skip_spaces = [&] {
    while (separator_ != ' ' && rest_.starts_with(' ')) rest_.remove_prefix(1);
  };
  const auto is_end = [&](char c) { return c == separator_ || c == '\n' || c == '\r'; };
  skip_spaces();
  if (rest_.starts_with('"')) {
    ReadQuoted(cell);
    skip_spaces();
    if (!rest_.empty() && !is_end(rest_.front())) {
      throw Error(fmt::format(
          "Line {} has text after a closing quote. Inside quotes, write a quote twice.", line_));
    }
  } else {
    const size_t size = std::ranges::find_if(rest_, is_end) - rest_.begin();
    cell = rest_.substr(0, size);
    rest_.remove_prefix(size);
  }
  Trim(cell);
}

void CsvRecords::ReadQuoted(std::string& cell) {
  while (true) {
    const size_t close = rest_.find('"', 1);
    if (close == std::string_view::npos) {
      throw Error(fmt::format("Line {} opens a quote that is never closed.", line_));
    }
    cell += rest_.substr(1, close - 1);
    rest_.remove_prefix(close + 1);
    if (!rest_.starts_with('"')) break;
    cell += '"';
  }
  next_line_ += std::ranges::count(cell, '\n');
}

char GuessSeparator(std::string_view text) {
  constexpr int kRecordsToSample = 50;
  char best = ',';
  int best_score = 0;
  // Commas are last, since they also turn up inside numbers.
  for (const char separator : {'\t', ';', '|', ','}) {
    std::map<size_t, int> widths;
    CsvRecords records(text, separator);
    std::vector<std::string> cells;
    try {
      for (int i = 0; i < kRecordsToSample && records.Next(cells); ++i) ++widths[cells.size()];
    } catch (const Error&) {
      // With the right separator too, if the file is at fault. Reading it will then say so.
      ++widths[cells.size()];
    }
    for (const auto& [width, score] : widths) {
      if (width > 1 && score > best_score) std::tie(best, best_score) = std::pair(separator, score);
    }
  }
  return best;
}

std::string AsSpreadsheetText(const std::string& text) {
  return text.find_first_of("=+-@\t\r") == 0 ? '\'' + text : text;
}

std::string CsvTextCell(const std::string& text, char separator) {
  std::string plain = AsSpreadsheetText(text);
  if (plain.find_first_of(std::string{separator, '"', '\r', '\n'}) == std::string::npos)
    return plain;
  std::string quoted = "\"";
  for (const char c : plain) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

}  // namespace kerf::formats
