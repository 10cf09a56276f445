#include "formats/csv_numbers.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string_view>

namespace kerf::formats {
namespace {

constexpr char kDigits[] = "0123456789";

template <typename T>
std::optional<T> ParseWhole(const std::string& text) {
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number)
                                                                  : std::nullopt;
}

// Makes "12,345,678.9" into "12345678.9". A mark that is out of place stays, and spoils the number.
void RemoveGrouping(std::string& text, char decimal) {
  const size_t first = text.starts_with('-') ? 1 : 0;
  size_t at = text.find_first_not_of(kDigits, first);
  if (at == std::string::npos || at == first || at > first + 3 || text[first] == '0') return;
  for (const std::string_view mark :
       {decimal == '.' ? "," : ".", " ", "\u00a0", "\u202f", "'", "\u2019"}) {
    const auto begins_group = [&] {
      const size_t digits = at + mark.size();
      return text.compare(at, mark.size(), mark) == 0 &&
             std::min(text.find_first_not_of(kDigits, digits), text.size()) == digits + 3;
    };
    if (!begins_group()) continue;
    for (; begins_group(); at += 3) text.erase(at, mark.size());
    return;
  }
}

}  // namespace

std::optional<CsvNumber> ParseCsvNumber(std::string text, char decimal) {
  constexpr std::string_view kMinusSign = "\u2212";
  constexpr size_t kLongest = 2000;  // A double written out in full has about 1,100 characters.
  if (text.size() > kLongest) return std::nullopt;
  if (text.starts_with(kMinusSign)) text.replace(0, kMinusSign.size(), "-");
  if (text.starts_with('+') && !text.starts_with("+-")) text.erase(0, 1);
  std::optional<double> value = decimal == '.' ? ParseWhole<double>(text) : std::nullopt;
  if (!value) {
    RemoveGrouping(text, decimal);
    if (decimal != '.' && text.find('.') != std::string::npos) return std::nullopt;
    std::ranges::replace(text, decimal, '.');
    value = ParseWhole<double>(text);
  }
  if (!value || !std::isfinite(*value)) return std::nullopt;
  return CsvNumber{*value, std::abs(*value) >= 0x1p53 ? ParseWhole<int64_t>(text) : std::nullopt};
}

}  // namespace kerf::formats
