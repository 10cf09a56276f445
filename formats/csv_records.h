// The syntax of CSV: separators, quotes and line ends. csv.h gives the cells a meaning.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kerf::formats {

class CsvRecords {
 public:
  CsvRecords(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  // Reads the next record that is not blank, without quotes or the space round its cells. Returns
  // false at the end. Throws an Error that names the line of a stray quote.
  bool Next(std::vector<std::string>& cells);
  // The same for any record. An empty line has one empty cell.
  bool NextEvenIfBlank(std::vector<std::string>& cells);
  // Where the latest record begins, from 1.
  int64_t line() const { return line_; }

 private:
  void ReadCell(std::string& cell);
  void ReadQuoted(std::string& cell);

  std::string_view rest_;
  char separator_;
  int64_t line_ = 0;
  int64_t next_line_ = 1;
};

// The one of comma, semicolon, tab and bar that gives the most records of one width.
char GuessSeparator(std::string_view text);

// With an apostrophe in front if a spreadsheet would take it for a formula.
std::string AsSpreadsheetText(const std::string& text);
// The same, in quotes if need be.
std::string CsvTextCell(const std::string& text, char separator = ',');

}  // namespace kerf::formats
