#include "formats/dates.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/wording.h"
#include "formats/csv_header.h"
#include "kerf/base/error.h"

namespace kerf::formats {
namespace {

using Formats = std::vector<std::string>;

Formats WithTimes(const Formats& days) {
  Formats all;
  for (const char* time : {"", " %H:%M", " %H:%M:%E*S", " %H:%M:%E*S%Ez", "T%H:%M", "T%H:%M%Ez",
                           "T%H:%M:%E*S", "T%H:%M:%E*S%Ez", " %I:%M %p", " %I:%M:%S %p"}) {
    for (const std::string& day : days) all.push_back(day + time);
  }
  return all;
}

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
  return WithTimes(days);
}

struct Parsed : Dates {
  bool has_short_year = false;
};

// Stops at the first cell that fits no format. A column keeps to few, so they move to the front.
Parsed ParseAll(const std::vector<std::string>& cells, Formats formats, const char* order) {
  Parsed dates = {{.order = order}};
  for (const std::string& cell : cells) {
    absl::Time time;
    const auto fitting = std::ranges::find_if(formats, [&](const std::string& format) {
      return absl::ParseTime(format, cell, &time, nullptr) && time != absl::InfiniteFuture() &&
             time != absl::InfinitePast();
    });
    if (fitting == formats.end()) break;
    std::rotate(formats.begin(), fitting, fitting + 1);
    dates.times.push_back(time);
    const std::string& format = formats[0];
    if (format.ends_with("%Ez")) {
      absl::ParseTime(format.substr(0, format.rfind('%')),
                      cell.substr(0, cell.find_last_of("+-Zz")), &time, nullptr);
    }
    dates.clocks.push_back(absl::ToCivilSecond(time, absl::UTCTimeZone()));
    dates.has_short_year |= format.find("%y") != std::string::npos;
  }
  return dates;
}

absl::Duration Span(const Dates& dates) {
  const auto [first, last] = std::ranges::minmax(dates.times);
  return last - first;
}

// Two digits leave the century open, and whether the year is the first number or the last.
Dates WithSureYears(Parsed dates, const std::vector<std::string>& cells, bool is_order_given) {
  if (!dates.has_short_year) return dates;
  const Parsed year_first = ParseAll(cells, WithTimes({"%y-%m-%d", "%y/%m/%d", "%y.%m.%d"}), "");
  const bool may_lead =
      !is_order_given && year_first.times.size() == cells.size() && Span(year_first) < Span(dates);
  if (!may_lead && Span(dates) < absl::Hours(24 * 365 * 80)) return dates;
  throw Error(fmt::format("The years have two digits, as in {}, and {}. Write them with four.",
                          Quoted(cells[0]),
                          may_lead ? "may come first or last" : "may be of either century"));
}

}  // namespace

Dates ParseDates(const std::vector<std::string>& cells, const std::vector<int64_t>& lines,
                 const std::string& order) {
  Parsed day_first = ParseAll(cells, FormatsFor(true), "dmy");
  Parsed month_first = ParseAll(cells, FormatsFor(false), "mdy");
  const auto chosen = [&](Parsed& dates) {
    return WithSureYears(std::move(dates), cells, !order.empty());
  };
  const size_t read = std::max(day_first.times.size(), month_first.times.size());
  if (read < cells.size()) {
    throw Error(fmt::format(
        "Line {} has {} for its date, which is none in the order of the lines above. Write it as "
        "2024-01-31 or 2024-01-31 13:05.",
        lines[read], Quoted(cells[read])));
  }
  if (month_first.times.size() < read) return chosen(day_first);
  if (day_first.times.size() < read) return chosen(month_first);
  const size_t differs =
      std::ranges::mismatch(day_first.times, month_first.times).in1 - day_first.times.begin();
  if (differs == read) day_first.order.clear();
  if (differs == read || order == "dmy") return chosen(day_first);
  if (order == "mdy") return chosen(month_first);
  throw Error(Worded(
      "Line {} has the date {}, and no other line shows whether the day or the month comes first. "
      "Give --date-order as dmy or mdy.",
      lines[differs], Quoted(cells[differs])));
}

}  // namespace kerf::formats
