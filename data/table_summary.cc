// The columns of a table that has text, with their categories or their means.
#include <cmath>
#include <map>
#include <ranges>

#include "data/classes.h"
#include "data/gaps.h"
#include "data/tables.h"
#include "data/time_series.h"
#include "formats/unicode.h"

namespace kerf::data {
namespace {

// Beyond so many, a column's further categories have too few rows to learn from.
constexpr size_t kMostCategories = 256;

// The commonest first, each in its commonest spelling.
Names CategoriesOf(std::span<const std::string> cells) {
  struct Tally {
    int64_t count = 0, most = 0;
    std::string_view spelling;
  };
  std::map<std::string_view, int64_t> spellings;
  for (const std::string& cell : cells) ++spellings[cell];
  spellings.erase("");
  std::map<std::string, Tally> by_folded;
  for (const auto& [spelling, count] : spellings) {
    Tally& tally = by_folded[formats::Folded(spelling)];
    tally = {tally.count + count, std::max(tally.most, count),
             count > tally.most ? spelling : tally.spelling};
  }
  std::multimap<int64_t, std::string_view, std::greater<>> by_count;
  for (const Tally& tally : by_folded | std::views::values)
    by_count.emplace(tally.count, tally.spelling);
  const auto sorted = by_count | std::views::values;
  return {sorted.begin(), sorted.end()};
}

// A column that never varies is only shifted.
void AddMoments(const Table& table, int64_t column, int64_t rows, TableSummary& summary) {
  double count = 0, mean = 0, squares = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const double value =
        table.features.data<double>()[row * std::ssize(table.feature_names) + column];
    if (std::isnan(value)) continue;
    const double step = value - mean;
    mean += step / ++count;
    squares += step * (value - mean);
  }
  summary.means.push_back(mean);
  summary.variances.push_back(squares > 0 ? squares / count : 1);
}

}  // namespace

std::optional<TableSummary> Summarize(const formats::CsvFile& file, const DataFileOptions& options,
                                      int64_t width) {
  TimeSeries series = options.series;
  if (series.window || series.horizon || !options.header) return std::nullopt;
  CsvOptions csv = CsvOptionsFor(options, series);
  TableSummary summary;
  Names& features = summary.schema.features;
  for (const formats::CsvColumn& column : file.Survey(csv, kSurveyedRows)) {
    if (IsAmong(column.name, options.categories)) {
      csv.text.push_back(column.name);
    } else if (options.features.empty() &&
               (IsId(column) || (column.is_text && column.is_distinct))) {
      summary.notes.push_back(LeftOut(column.name));
    } else {
      (column.is_text ? csv.text : features).push_back(column.name);
    }
  }
  if (csv.text.empty()) return std::nullopt;
  csv.features = features;
  csv.features.insert(csv.features.end(), csv.text.begin(), csv.text.end());
  csv.empty_cells = EmptyCells::kKeep;
  Table table = file.Read(csv);
  std::ranges::copy(CalendarNames(series), std::back_inserter(features));
  const int64_t numbers = std::ssize(features);
  features.insert(features.end(), csv.text.begin(), csv.text.end());
  try {
    if (!series.date.empty()) ApplyDates(table, features, series, /*sorts=*/true);
  } catch (const Error& cause) {
    throw Error("Cannot use \"" + file.path() + "\". " + cause.what());
  }

  const int64_t rows = RowsToLearnFrom(table, options);
  for (int64_t column = 0; column < numbers; ++column) AddMoments(table, column, rows, summary);
  // A model that was made for all the categories has them all, as pandas's get_dummies gives them.
  int64_t widest = numbers;
  for (const auto& [column, cells] : table.texts) widest += std::ssize(CategoriesOf(cells));
  for (const auto& [column, cells] : table.texts) {
    Names categories = CategoriesOf(std::span(cells).first(widest == width ? cells.size() : rows));
    if (widest != width) categories.resize(std::min(categories.size(), kMostCategories));
    for (const auto& [name, fill] : options.fills) {
      if (IsAmong(name, {features[column]}) && !IsAmong(fill, categories))
        categories.push_back(fill);
    }
    std::ranges::sort(categories);
    summary.schema.categories[features[column]] = std::move(categories);
  }
  return summary;
}

}  // namespace kerf::data
