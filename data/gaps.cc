#include "data/gaps.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <cmath>
#include <unordered_map>

#include "base/wording.h"
#include "formats/csv_header.h"
#include "formats/unicode.h"

namespace kerf::data {
namespace {

using formats::Folded;
using formats::Quoted;

std::optional<double> AsNumber(const std::string& text) {
  double number = 0;
  return absl::SimpleAtod(text, &number) && std::isfinite(number) ? std::optional(number)
                                                                  : std::nullopt;
}

// Integers may be ids, of which a mean is none, so theirs is the commonest.
double Typical(const Table& table, int64_t column, int64_t rows, DType dtype) {
  const int64_t width = std::ssize(table.feature_names);
  std::map<double, int64_t> counts;
  double sum = 0, count = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const double value = table.features.data<double>()[row * width + column];
    if (std::isnan(value)) continue;
    sum += value, ++count;
    if (!IsFloat(dtype)) ++counts[value];
  }
  if (count == 0) {
    throw Error(
        Worded("The column {} has no numbers to take a mean of. Leave it out with --ignore.",
               Quoted(table.feature_names[column])));
  }
  return IsFloat(dtype) ? sum / count : std::ranges::max_element(counts, {}, [](const auto& entry) {
                                          return entry.second;
                                        })->first;
}

}  // namespace

int64_t RowsToLearnFrom(const Table& table, const DataFileOptions& options) {
  const double rows = static_cast<double>(table.lines.size()) * (1 - options.validation_split);
  return std::clamp<int64_t>(static_cast<int64_t>(rows), 1, std::ssize(table.lines));
}

Gaps::Gaps(const DataFileOptions& options, DataUse use, const Schema& schema,
           const std::vector<std::string>& features, const std::vector<std::string>& known_as)
    : options_(options), use_(use) {
  const std::string& policy = options.empty;
  const bool fills_all = policy == "mean" || AsNumber(policy);
  if (!fills_all && !policy.empty() && policy != "refuse" && policy != "drop")
    throw Error(Worded("--empty must be refuse, drop, mean or a number, not {}.", policy));
  if (policy == "drop" && use == DataUse::kPredict)
    throw Error(Worded(
        "If rows were dropped, the results would not line up with them. Give --empty a number."));
  std::map<std::string, std::string> given;
  for (const auto& [name, fill] : options.fills) given[Folded(name)] = fill;
  for (size_t i = 0; i < features.size(); ++i) {
    const auto stored = schema.fills.find(known_as[i]);
    if (const auto own = given.extract(Folded(features[i]))) {
      rules_[features[i]] = {own.mapped(), known_as[i], true};
    } else if (stored != schema.fills.end() && (policy.empty() || policy == "mean")) {
      rules_[features[i]] = {stored->second, known_as[i], true};
    } else if (fills_all || (policy.empty() && use == DataUse::kTrain)) {
      rules_[features[i]] = {fills_all ? policy : "mean", known_as[i], false};
    }
  }
  if (!given.empty()) {
    throw Error(Worded("--fill names {}, but the features are {}.", Quoted(given.begin()->first),
                       formats::Listed(features)));
  }
}

void Gaps::Configure(CsvOptions& csv) const {
  if (options_.empty == "drop") {
    csv.empty_cells = EmptyCells::kDropRow;
  } else if (options_.empty.empty() && use_ == DataUse::kTrain) {
    csv.empty_cells = EmptyCells::kKeep;
  } else if (!options_.empty.empty() && options_.empty != "refuse") {
    csv.empty_cells = EmptyCells::kFill;
    csv.fill_value = NAN;
  }
  if (csv.empty_cells != EmptyCells::kRefuse && csv.empty_cells != EmptyCells::kDropRow) return;
  for (const auto& [name, rule] : rules_) csv.fill_values[name] = NAN;
}

void Gaps::Fill(Table& table, const std::vector<DType>& dtypes, Schema& schema,
                std::vector<std::string>& notes) const {
  const int64_t width = std::ssize(table.feature_names);
  const std::span<double> values = table.features.values<double>();
  std::vector<int64_t> gaps(width);
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(values[i])) ++gaps[i % width];
  }
  for (int64_t column = 0; column < width; ++column) {
    const std::string& name = table.feature_names[column];
    const auto found = rules_.find(name);
    if (found == rules_.end()) continue;
    auto [fill, known_as, is_own] = found->second;
    const bool is_text = table.texts.contains(column);
    if (!is_own && (is_text || gaps[column] == 0)) continue;
    if (is_text) {
      if (fill == "mean")
        throw Error(
            Worded("The column {} is text, which has no mean. Give --fill a value.", Quoted(name)));
      std::ranges::replace_if(table.texts[column], formats::IsMissing, fill);
    } else {
      if (fill == "mean") {
        fill = fmt::to_string(
            Typical(table, column, RowsToLearnFrom(table, options_), dtypes[column]));
        if (gaps[column] > 0)
          notes.push_back(fmt::format("The column {} has {} empty cells, which count as {:.6}.",
                                      Quoted(name), gaps[column], AsNumber(fill).value_or(NAN)));
      }
      const std::optional<double> number = AsNumber(fill);
      if (!number)
        throw Error(Worded("--fill for the column {} must be mean or a number, not {}.",
                           Quoted(name), Quoted(fill)));
      for (size_t i = column; i < values.size(); i += width) {
        if (std::isnan(values[i])) values[i] = *number;
      }
    }
    if (use_ == DataUse::kTrain) schema.fills[known_as] = fill;
  }
}

std::vector<int64_t> Respell(std::vector<std::string>& cells,
                             const std::vector<std::string>& categories) {
  std::unordered_map<std::string, const std::string*> known;
  for (const std::string& category : categories)
    known[Folded(category)] = known[category] = &category;
  // Pandas writes 1 as "1.0" once its column has a gap.
  const auto as_number = [](const std::string& text) {
    const size_t last = text.find_last_not_of('0');
    return last != std::string::npos && text[last] == '.' && AsNumber(text) ? text.substr(0, last)
                                                                            : text;
  };
  for (const std::string& category : categories) known.emplace(as_number(category), &category);
  std::vector<int64_t> unknown;
  for (int64_t row = 0; row < std::ssize(cells); ++row) {
    auto found = known.find(cells[row]);
    if (found == known.end()) found = known.find(Folded(cells[row]));
    if (found == known.end()) found = known.find(as_number(cells[row]));
    if (found != known.end()) {
      cells[row] = *found->second;
    } else if (!cells[row].empty()) {
      unknown.push_back(row);
    }
  }
  return unknown;
}

}  // namespace kerf::data
