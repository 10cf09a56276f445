#include "data/tables.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "base/wording.h"
#include "data/classes.h"
#include "data/columns.h"
#include "data/gaps.h"
#include "data/samples.h"
#include "data/time_series.h"
#include "formats/csv_header.h"
#include "formats/unicode.h"
#include "kerf/tensor/ops.h"

namespace kerf::data {
namespace {

using formats::CsvColumn;
using formats::Folded;
using formats::Quoted;
using Rows = std::vector<int64_t>;

// A column that has an output's name is that output's. The others keep their order.
Names InOrderOfOutputs(Names targets, const std::vector<Ports::Output>& outputs) {
  std::vector<std::optional<std::string>> named(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    auto found = std::ranges::find(targets, outputs[i].name);
    if (found == targets.end()) found = std::ranges::find(targets, Folded(outputs[i].name), Folded);
    if (found == targets.end()) continue;
    named[i] = *found;
    targets.erase(found);
  }
  Names ordered;
  for (size_t next = 0; const std::optional<std::string>& name : named)
    ordered.push_back(name ? *name : targets[next++]);
  return ordered;
}

class TableSamples {
 public:
  TableSamples(const formats::CsvFile& file, const DataFileOptions& options, DataUse use,
               const Ports& ports, Schema& schema)
      : file_(file),
        options_(options),
        use_(use),
        ports_(ports),
        schema_(schema),
        series_(Settle(options.series, schema.series, ports)),
        row_ports_(ForOneRow(ports, series_.window)),
        csv_(CsvOptionsFor(options, series_)) {}

  Reading Read() && {
    if (use_ != DataUse::kPredict) ChooseTargets();
    ChooseFeatures();
    const Gaps gaps(options_, use_, schema_, features_,
                    schema_.features.empty() ? features_ : schema_.features);
    gaps.Configure(csv_);
    for (const std::string& name : CalendarNames(series_)) csv_.fill_values.erase(name);
    if (series_.window && csv_.empty_cells == EmptyCells::kDropRow)
      throw Error(
          Worded("If rows were dropped, a window would skip them. Have --empty fill the gaps."));
    table_ = file_.Read(csv_);
    Arrays x = Blaming([&] {
      // Predictions for single rows are to line up with the file.
      const bool sorts = series_.window || use_ != DataUse::kPredict;
      if (!series_.date.empty())
        std::ranges::copy(ApplyDates(table_, features_, series_, sorts),
                          std::back_inserter(reading_.notes));
      gaps.Fill(table_, dtypes_, schema_, reading_.notes);
      RespellCategories();
      return InputsFrom(table_, row_ports_);
    });
    const Rows starts = Blaming([&] { return ChooseSamples(); });
    const Arrays y = Targets(starts);
    for (size_t i = 0; i < csv_.kept.size(); ++i) {
      Names& cells = reading_.columns.emplace_back(csv_.kept[i], Names()).second;
      for (const int64_t start : starts) cells.push_back(table_.kept[i][start + window() - 1]);
    }
    if (series_.window) {
      reading_.data = Windows(x, ports_.inputs, window(), starts, y);
    } else {
      if (starts.size() < table_.lines.size())
        x = x.Map([&](const Array& all) { return TakeRows(all, starts); });
      reading_.data = Samples{x, y};
    }
    Remember();
    return std::move(reading_);
  }

 private:
  int64_t window() const { return series_.window.value_or(1); }
  bool are_stacked() const { return ports_.outputs.size() == 1 && csv_.targets.size() > 1; }

  // How many rows an output foretells: the one at the horizon, or all up to it if it has room.
  int64_t StepsOf(const Ports::Output& output) const {
    const int64_t horizon = series_.horizon.value_or(0);
    const bool has_room =
        SampleSize(output.shape) == horizon * (are_stacked() ? std::ssize(csv_.targets) : 1);
    return horizon > 1 && has_room && !output.class_count && !output.is_categorical ? horizon : 1;
  }

  template <typename Work>
  std::invoke_result_t<Work> Blaming(const Work& work) const try {
    return work();
  } catch (const Error& cause) {
    throw Error(fmt::format("Cannot use \"{}\". {}", file_.path(), cause.what()));
  }

  void ChooseTargets() {
    const std::vector<Ports::Output>& outputs = ports_.outputs;
    Names& targets = csv_.targets;
    if (targets.empty() && options_.header) targets = schema_.targets;
    const bool needs_none =
        targets.empty() && std::ranges::none_of(outputs, &Ports::Output::has_loss);
    if (!are_stacked() && !needs_none && targets.size() != outputs.size()) {
      throw Error(
          Worded("Name the column of targets in \"{}\" with --target, once for each of "
                 "the model's {} outputs.",
                 file_.path(), outputs.size()));
    }
    if (targets.size() == outputs.size()) targets = InOrderOfOutputs(targets, outputs);
    for (size_t i = 0; !are_stacked() && i < targets.size(); ++i)
      csv_.class_names[targets[i]] = KnownClasses(schema_, i);
  }

  // Where there are more columns than the model takes, the least likely features go first.
  void LeaveOutSurplus(std::vector<CsvColumn>& columns, size_t added) {
    const std::vector<TensorSpec> inputs = row_ports_.inputs.Flatten();
    const std::vector<size_t> widths = Widths(row_ports_, 0);
    const size_t wanted = std::reduce(widths.begin(), widths.end());
    const auto strings = std::ranges::count(inputs, DType::kString, &TensorSpec::dtype);
    const auto leave_out = [&](bool notes, const auto& is_surplus) {
      if (columns.size() + added <= wanted) return;
      std::erase_if(columns, [&](const CsvColumn& column) {
        const bool goes = is_surplus(column) && !IsAmong(column.name, ports_.input_names) &&
                          !(ports_.inputs.is_map() && IsAmong(column.name, ports_.inputs.keys()));
        if (goes && notes) reading_.notes.push_back(LeftOut(column.name));
        return goes;
      });
    };
    leave_out(false, [&](const CsvColumn& c) { return IsAmong(c.name, options_.kept); });
    leave_out(true, [&](const CsvColumn& c) {
      return IsId(c) || (strings == 0 && c.is_text && c.is_distinct);
    });
    if (wanted == 0) return;  // An input of free width takes the rest.
    leave_out(false, [&](const CsvColumn& c) { return IsAmong(c.name, csv_.targets); });
    if (strings == std::ssize(inputs) &&
        std::cmp_equal(std::ranges::count(columns, true, &CsvColumn::is_text), wanted))
      leave_out(false, [](const CsvColumn& c) { return !c.is_text; });
  }

  void ChooseFeatures() {
    const bool are_listed = !csv_.features.empty();
    const Names calendar = CalendarNames(series_);
    if (!options_.header && !are_listed && !schema_.input_keys.empty()) {
      throw Error(
          Worded("The model takes its inputs by key, and \"{}\" has no header. Add one, or "
                 "list the columns with --feature in the keys' sorted order.",
                 file_.path()));
    }
    if (!are_listed && options_.header) {
      csv_.features = schema_.features;
      std::erase_if(csv_.features, [&](const std::string& name) {
        return std::ranges::count(calendar, name) > 0;
      });
    }
    const bool is_open = csv_.features.empty() && options_.header;
    const std::vector<CsvColumn> all = file_.Survey(csv_, is_open ? kSurveyedRows : 0);
    std::vector<CsvColumn> candidates = all;
    Blaming([&] {
      if (is_open) LeaveOutSurplus(candidates, calendar.size());
      for (const CsvColumn& column : candidates) features_.push_back(column.name);
      if (const auto clash = std::ranges::find_first_of(features_, calendar);
          clash != features_.end())
        throw Error(
            Worded("It has a column {} already, which --calendar would add.", Quoted(*clash)));
      features_.insert(features_.end(), calendar.begin(), calendar.end());
      if (options_.header) {
        Names matched;
        for (const size_t place : MatchColumns(row_ports_, schema_.features, features_, are_listed))
          matched.push_back(features_[place]);
        features_ = std::move(matched);
      }
      const std::vector<size_t> widths = Widths(row_ports_, features_.size());
      for (size_t i = 0; const TensorSpec& input : row_ports_.inputs.Flatten())
        dtypes_.insert(dtypes_.end(), widths[i++], input.dtype);
      CheckCount(features_, dtypes_.size());
    });
    std::map<std::string, size_t> place_of;
    for (const CsvColumn& column : all) place_of.emplace(column.name, place_of.size());
    std::vector<size_t> places;
    for (size_t i = 0; i < features_.size(); ++i) {
      if (place_of.contains(features_[i])) places.push_back(place_of[features_[i]]);
      if (dtypes_[i] == DType::kString) csv_.text.push_back(features_[i]);
    }
    csv_.choose_features = [places](const Names& /*columns*/) { return places; };
    for (const std::string& name : options_.categories) {
      if (IsAmong(name, csv_.text)) continue;
      throw Error(Worded("--category names {}, which goes to no input of strings.", Quoted(name)));
    }
  }

  void RespellCategories() {
    for (auto& [column, cells] : table_.texts) {
      const auto known =
          schema_.categories.find(schema_.features.empty() ? "" : schema_.features[column]);
      if (known == schema_.categories.end()) continue;
      const Rows unknown = Respell(cells, known->second);
      if (unknown.empty()) continue;
      reading_.notes.push_back(
          fmt::format("In the column {}, {} of the cells are none of the model's categories, such "
                      "as {} on line {}. They count as empty.",
                      Quoted(features_[column]), unknown.size(), Quoted(cells[unknown[0]]),
                      table_.lines[unknown[0]]));
    }
  }

  // The row of a sample's target, or of the last of several.
  int64_t TargetRow(int64_t start) const {
    return start + window() - 1 + series_.horizon.value_or(0);
  }

  // The first row of each sample. One that lacks a target teaches nothing.
  Rows ChooseSamples() {
    const int64_t rows = std::ssize(table_.lines);
    const int64_t needed = 1 + (csv_.targets.empty() ? window() - 1 : TargetRow(0));
    if (rows < needed)
      throw Error(fmt::format("It has {} rows, and one sample takes {}.", rows, needed));
    const auto is_labelled = [&](int64_t start) {
      for (size_t i = 0; i < table_.targets.size(); ++i) {
        const auto& [values, classes] = table_.targets[i];
        for (int64_t back = 0; back < StepsOf(ports_.outputs[are_stacked() ? 0 : i]); ++back) {
          const double value = values.At(TargetRow(start) - back);
          if (std::isnan(value) || (value < 0 && !classes.empty())) return false;
        }
      }
      return true;
    };
    Rows starts;
    for (int64_t start = 0; start + needed <= rows; ++start) {
      if (is_labelled(start)) starts.push_back(start);
    }
    if (starts.empty()) throw Error("None of its rows has its targets.");
    if (const int64_t lost = rows - needed + 1 - std::ssize(starts); lost > 0)
      reading_.notes.push_back(
          fmt::format("{} samples have an empty target, and are left out.", lost));
    return starts;
  }

  Arrays Targets(const Rows& starts) {
    std::vector<Array> y;
    std::vector<Tensor> stacked;
    for (size_t i = 0; i < table_.targets.size(); ++i) {
      const auto& [all, classes] = table_.targets[i];
      const Ports::Output& output = ports_.outputs[are_stacked() ? 0 : i];
      const int64_t steps = StepsOf(output);
      Rows rows;
      for (const int64_t start : starts) {
        for (int64_t back = steps; back-- > 0;) rows.push_back(TargetRow(start) - back);
      }
      const Array values = TakeRows(all, rows);
      if (!are_stacked() && steps == 1) {
        if (!classes.empty()) AdoptClasses(classes, file_.path(), i, ports_, schema_);
        y.push_back(OneTarget(values, rows, !classes.empty(), output));
        continue;
      }
      if (classes.size() > 2) {
        throw Error(fmt::format(
            "The column \"{}\" of \"{}\" has classes, so it needs an output of its own.",
            csv_.targets[i], file_.path()));
      }
      stacked.emplace_back(values.AsType(DType::kFloat64));
      if (are_stacked() && i + 1 < table_.targets.size()) continue;
      Shape shape = steps > 1 ? output.shape : Shape{0, -1};
      shape[0] = std::ssize(starts);
      y.push_back(Stack(std::exchange(stacked, {}), 1).ToArray().Reshape(shape));
    }
    return y;
  }

  Array OneTarget(const Array& values, const Rows& rows, bool are_labels,
                  const Ports::Output& output) const {
    if (TakesOneHot(output) && !output.is_categorical && !are_labels) {
      throw Error(
          Worded("The output \"{}\" has {} numbers. Give a --target for each{}. If the column has "
                 "the numbers of classes, first give the model a cross-entropy loss.",
                 output.name, SampleSize(output.shape),
                 WithOptionNames(series_.window ? ", or that --horizon" : "")));
    }
    const int64_t count = CountClasses(output);
    for (int64_t i = 0; (output.class_count || TakesOneHot(output)) && i < values.size(); ++i) {
      const double label = values.At(i);
      if (label >= 0 && label < static_cast<double>(count) && label == std::floor(label)) continue;
      if (label == output.ignored_class) continue;
      throw Error(Worded(
          "Line {} of \"{}\" has the label {}, but the output \"{}\" has {} classes, numbered from "
          "0 to {}. If they are numbered otherwise, list them with --class.",
          table_.lines[rows[i]], file_.path(), label, output.name, count, count - 1));
    }
    return AsTargets(values, output);
  }

  // Columns that were listed under other names keep their fills and categories.
  void Remember() {
    if (!options_.header) return schema_.fills.clear();
    const auto rename = [&]<typename Map>(Map& by_name) {
      Map renamed;
      for (size_t i = 0; i < schema_.features.size(); ++i) {
        if (by_name.contains(schema_.features[i]))
          renamed[features_[i]] = by_name[schema_.features[i]];
      }
      if (!schema_.features.empty()) by_name = std::move(renamed);
    };
    if (use_ != DataUse::kTrain && !schema_.features.empty()) return;
    rename(schema_.fills);
    rename(schema_.categories);
    schema_.features = features_;
    schema_.targets = csv_.targets;
    schema_.series = series_;
  }

  const formats::CsvFile& file_;
  const DataFileOptions& options_;
  const DataUse use_;
  const Ports& ports_;
  Schema& schema_;
  TimeSeries series_;
  const Ports row_ports_;
  CsvOptions csv_;
  Names features_;  // In the model's order, with the calendar's.
  std::vector<DType> dtypes_;
  Table table_;
  Reading reading_;
};

}  // namespace

Reading ReadTable(const formats::CsvFile& file, const DataFileOptions& options, DataUse use,
                  const Ports& ports, Schema& schema) {
  return TableSamples(file, options, use, ports, schema).Read();
}

bool HasTargets(const formats::CsvFile& file, const DataFileOptions& options,
                const Schema& schema) {
  Names columns;
  for (const CsvColumn& column :
       file.Survey({.header = options.header, .separator = options.separator}, 0))
    columns.push_back(column.name);
  return !schema.targets.empty() &&
         std::ranges::all_of(schema.targets,
                             [&](const std::string& name) { return IsAmong(name, columns); });
}

CsvOptions CsvOptionsFor(const DataFileOptions& options, const TimeSeries& series) {
  CsvOptions csv = {.targets = options.targets,
                    .features = options.features,
                    .ignored = options.ignored,
                    .header = options.header,
                    .separator = options.separator,
                    .decimal = options.decimal,
                    .kept = options.kept,
                    // At no distance, a window would hold its own answer.
                    .shares_targets = series.horizon > 0};
  if (series.date.empty()) return csv;
  csv.ignored.push_back(series.date);
  std::erase_if(csv.kept,
                [&](const std::string& name) { return Folded(name) == Folded(series.date); });
  csv.kept.insert(csv.kept.begin(), series.date);
  return csv;
}

bool IsId(const CsvColumn& column) {
  const std::string& name = column.name;
  const std::string folded = Folded(name);
  const char before = name.size() > 2 ? name.end()[-3] : ' ';
  const bool ends_in_id =
      folded.ends_with("id") &&
      (!absl::ascii_isalpha(before) || (absl::ascii_islower(before) && name.end()[-2] == 'I'));
  return column.is_distinct && (ends_in_id || IsAmong(name, {"index", "row", "rownumber",
                                                             "row_number", "unnamed: 0", "uuid"}));
}

bool IsAmong(const std::string& name, const Names& names) {
  return !names.empty() && std::ranges::count(names, Folded(name), Folded) > 0;
}

std::string LeftOut(const std::string& column) {
  return fmt::format("The column {} differs in each row, as an id does, and is left out.",
                     Quoted(column));
}

}  // namespace kerf::data
