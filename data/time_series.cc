#include "data/time_series.h"

#include <fmt/format.h>

#include <cmath>
#include <numbers>
#include <numeric>

#include "base/wording.h"
#include "data/samples.h"
#include "formats/csv_header.h"
#include "formats/dates.h"

namespace kerf::data {
namespace {

// How far a moment is through a cycle, from 0 to 1.
double Phase(const std::string& cycle, absl::CivilSecond moment) {
  if (cycle == "hour")
    return static_cast<double>(moment - absl::CivilSecond(absl::CivilDay(moment))) / 86400;
  if (cycle == "weekday") return static_cast<int>(absl::GetWeekday(moment)) / 7.0;
  if (cycle == "month") return (moment.month() - 1) / 12.0;
  if (cycle == "yearday") return (absl::GetYearDay(moment) - 1) / 365.2425;
  throw Error(Worded("--calendar takes hour, weekday, month and yearday, but not {:?}.", cycle));
}

template <typename T>
std::vector<T> InOrder(const std::vector<T>& items, const std::vector<int64_t>& order) {
  std::vector<T> sorted;
  sorted.reserve(order.size());
  for (const int64_t place : order) sorted.push_back(items[place]);
  return sorted;
}

void RefuseRepeats(const Table& table, const std::vector<absl::Time>& sorted) {
  const size_t row = std::ranges::adjacent_find(sorted) - sorted.begin();
  if (row == sorted.size()) return;
  throw Error(
      fmt::format("Lines {} and {} have the same date, {}, so a window would mix two series. Keep "
                  "one row for each.",
                  table.lines[row], table.lines[row + 1], formats::Quoted(table.kept[0][row])));
}

// Months differ in length, so a step is a gap only at one and a half times the median.
std::vector<std::string> NoteGaps(const Table& table, const std::vector<absl::Time>& sorted) {
  std::vector<absl::Duration> steps;
  for (size_t row = 1; row < sorted.size(); ++row) steps.push_back(sorted[row] - sorted[row - 1]);
  if (steps.empty()) return {};
  const size_t row = std::ranges::max_element(steps) - steps.begin();
  std::ranges::sort(steps);
  const absl::Duration longest_usual = steps[steps.size() / 2] * 1.5;
  const int64_t gaps = steps.end() - std::ranges::upper_bound(steps, longest_usual);
  if (gaps == 0) return {};
  return {fmt::format(
      "The dates have {} gaps, the longest from {} to {}. Windows count rows, and so span them.",
      gaps, formats::Quoted(table.kept[0][row]), formats::Quoted(table.kept[0][row + 1]))};
}

}  // namespace

TimeSeries Settle(const TimeSeries& given, const TimeSeries& stored, const Ports& ports) {
  TimeSeries series = given;
  if (series.date.empty()) series.date = stored.date;
  if (series.date_order.empty()) series.date_order = stored.date_order;
  if (series.calendar.empty()) series.calendar = stored.calendar;
  if (!series.window) series.window = stored.window;
  if (!series.horizon) series.horizon = stored.horizon;
  const Shape shape = ports.inputs.Flatten().at(0).shape;
  const bool has_steps = shape.size() > 2 && shape[1] != kNone;
  if (!series.window && has_steps && (series.horizon || !series.date.empty()))
    series.window = shape[1];
  if (series.window && !series.horizon) series.horizon = 1;
  if (series.horizon && !series.window) throw Error(Worded("--horizon needs a --window."));
  if (series.window.value_or(1) < 1 || series.horizon.value_or(0) < 0)
    throw Error(Worded("--window must be positive, and --horizon cannot be negative."));
  if (series.date.empty() && !(series.calendar.empty() && series.date_order.empty()))
    throw Error(Worded("--calendar and --date-order need a --date column."));
  if (!series.date_order.empty() && series.date_order != "dmy" && series.date_order != "mdy")
    throw Error(Worded("--date-order is dmy or mdy, and not {:?}.", series.date_order));
  return series;
}

std::vector<std::string> CalendarNames(const TimeSeries& series) {
  std::vector<std::string> names;
  for (const std::string& cycle : series.calendar) {
    Phase(cycle, {});
    names.insert(names.end(), {cycle + "_sin", cycle + "_cos"});
  }
  return names;
}

std::vector<std::string> ApplyDates(Table& table, const std::vector<std::string>& features,
                                    TimeSeries& series, bool sorts) {
  const formats::Dates dates = formats::ParseDates(table.kept[0], table.lines, series.date_order);
  if (!dates.order.empty()) series.date_order = dates.order;
  const int64_t rows = std::ssize(table.lines), width = std::ssize(features);
  std::vector<int64_t> order(rows);
  std::iota(order.begin(), order.end(), 0);
  if (sorts) std::ranges::stable_sort(order, {}, [&](int64_t row) { return dates.times[row]; });
  const std::vector<absl::Time> times = InOrder(dates.times, order);

  Table sorted = {.features = Array::Uninitialized({rows, width}, DType::kFloat64),
                  .feature_names = features,
                  .lines = InOrder(table.lines, order)};
  for (const std::vector<std::string>& cells : table.kept)
    sorted.kept.push_back(InOrder(cells, order));
  for (const auto& [values, classes] : table.targets)
    sorted.targets.push_back({TakeRows(values, order), classes});
  if (series.window) RefuseRepeats(sorted, times);

  const std::vector<std::string> calendar = CalendarNames(series);
  const std::map<int64_t, int64_t> exact(table.large_integers.begin(), table.large_integers.end());
  for (int64_t column = 0, own = 0; column < width; ++column) {
    const size_t wave = std::ranges::find(calendar, features[column]) - calendar.begin();
    for (int64_t row = 0; row < rows; ++row) {
      double& value = sorted.features.data<double>()[row * width + column];
      if (wave < calendar.size()) {
        const double angle =
            2 * std::numbers::pi * Phase(series.calendar[wave / 2], dates.clocks[order[row]]);
        value = wave % 2 == 0 ? std::sin(angle) : std::cos(angle);
        continue;
      }
      const int64_t from = order[row] * std::ssize(table.feature_names) + own;
      value = table.features.data<double>()[from];
      if (exact.contains(from))
        sorted.large_integers.emplace_back(row * width + column, exact.at(from));
    }
    if (wave < calendar.size()) continue;
    if (table.texts.contains(own)) sorted.texts[column] = InOrder(table.texts[own], order);
    ++own;
  }
  std::ranges::sort(sorted.large_integers);
  table = std::move(sorted);
  return series.window ? NoteGaps(table, times) : std::vector<std::string>();
}

Windows::Windows(Arrays rows, TensorSpecs inputs, int64_t length, std::vector<int64_t> starts,
                 Arrays targets)
    : rows_(std::move(rows)),
      inputs_(std::move(inputs)),
      length_(length),
      starts_(std::move(starts)),
      targets_(std::move(targets)) {}

Samples Windows::Get(std::span<const int64_t> indices) {
  std::vector<int64_t> wanted;
  for (const int64_t index : indices) {
    for (int64_t step = 0; step < length_; ++step) wanted.push_back(starts_.at(index) + step);
  }
  size_t next = 0;
  const auto cut = [&](const Array& rows) {
    Shape shape = inputs_[next++].shape;
    shape[0] = std::ssize(indices);
    if (shape[1] == kNone) shape[1] = length_;
    return TakeRows(rows, wanted).Reshape(shape);
  };
  return {rows_.Map(cut), targets_.Map([&](const Array& y) { return TakeRows(y, indices); })};
}

}  // namespace kerf::data
