#include "formats/dates.h"

#include <fmt/format.h>

#include <algorithm>

#include "formats/csv_header.h"
#include "kerf/base/error.h"

namespace kerf::formats {
namespace {

using Formats = std::vector<std::string>;

// Where the year comes last, in two digits or four. Points stand only after a day.
Formats FormatsFor(bool is_day_first) {
  Formats days = {"%E4Y-%m-%d", "%E4Y/%m/%d", "%E4Y.%m.%d", "%E4Y%m%d",
                  "%E4Y-%m",    "%E4Y",       "%b %E4Y"};
  const Formats ambiguous =
      is_day_first ? Formats{"%d/%m/", "%d-%m-"} : Formats{"%m/%d/", "%m-%d-"};
  for (const char* year : {"%E4Y", "%y"}) {
    for (const std::string& start : ambiguous) days.push_back(start + year);
    for (const char* start : {"%d.%m.", "%d-%b-", "%d %b ", "%b %d, ", "%b %d "})
      days.push_back(std::string(start) + year);
  }
  Formats all;
  for (const char* time : {"", " %H:%M", " %H:%M:%E*S", " %H:%M:%E*S%Ez", "T%H:%M", "T%H:%M%Ez",
                           "T%H:%M:%E*S", "T%H:%M:%E*S%Ez", " %I:%M %p", " %I:%M:%S %p"}) {
    for (const std::string& day : days) all.push_back(day + time);
  }
  return all;
}

// Stops at the first cell that fits no format. A column keeps to few, so they move to the front.
std::vector<absl::Time> ParseAll(const std::vector<std::string>& cells, bool is_day_first) {
  Formats formats = FormatsFor(is_day_first);
  std::vector<absl::Time> times;
  for (const std::string& cell : cells) {
    absl::Time time;
    const auto fitting = std::ranges::find_if(formats, [&](const std::string& format) {
      return absl::ParseTime(format, cell, &time, nullptr) && time != absl::InfiniteFuture() &&
             time != absl::InfinitePast();
    });
    if (fitting == formats.end()) break;
    std::rotate(formats.begin(), fitting, fitting + 1);
    times.push_back(time);
  }
  return times;
}

}  // namespace

Dates ParseDates(const std::vector<std::string>& cells, const std::vector<int64_t>& lines,
                 const std::string& order) {
  Dates day_first = {ParseAll(cells, true), "dmy"}, month_first = {ParseAll(cells, false), "mdy"};
  const size_t read = std::max(day_first.times.size(), month_first.times.size());
  if (read < cells.size()) {
    throw Error(fmt::format(
        "Line {} has {} for its date, which is none in the order of the lines above. Write it as "
        "2024-01-31 or 2024-01-31 13:05.",
        lines[read], Quoted(cells[read])));
  }
  if (month_first.times.size() < read) return day_first;
  if (day_first.times.size() < read) return month_first;
  const size_t differs =
      std::ranges::mismatch(day_first.times, month_first.times).in1 - day_first.times.begin();
  if (differs == read) return {std::move(day_first.times), ""};
  if (!order.empty()) return order == "dmy" ? day_first : month_first;
  throw Error(fmt::format(
      "Line {} has the date {}, and no other line shows whether the day or the month comes first. "
      "Give --date-order dmy or mdy.",
      lines[differs], Quoted(cells[differs])));
}

}  // namespace kerf::formats
