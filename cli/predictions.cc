#include "cli/predictions.h"

#include <absl/strings/match.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "data/classes.h"
#include "formats/csv_numbers.h"
#include "formats/csv_records.h"
#include "formats/file.h"
#include "kerf/formats/array_file.h"
#include "kerf/formats/wav.h"

namespace kerf::cli {
namespace {

// One output's part of the table: its numbers, after the likeliest class if it has classes.
class Columns {
 public:
  Columns(const Array& values, std::string name, std::vector<std::string> classes, bool is_alone)
      : values_(values),
        name_(std::move(name)),
        classes_(std::move(classes)),
        prefix_(is_alone ? "" : name_ + "_"),
        width_(values.size() / values.shape()[0]) {
    const bool fits = width_ == 1 ? classes_.size() == 2 : std::ssize(classes_) <= width_;
    if (!fits || values.rank() > 2) classes_.clear();
  }

  void AddHeader(std::vector<std::string>& cells) const {
    if (!classes_.empty()) cells.push_back(prefix_ + "class");
    for (int64_t i = 0; i < width_; ++i) {
      const std::string numbered = width_ == 1 ? name_ : fmt::format("{}_{}", name_, i);
      const size_t label = width_ == 1 ? 1 : i;
      cells.push_back(
          formats::CsvTextCell(label < classes_.size() ? prefix_ + classes_[label] : numbered));
    }
  }

  void AddRow(int64_t row, std::vector<std::string>& cells, double threshold) const {
    const Array values = values_.Rows(row, row + 1);
    if (!classes_.empty()) {
      const std::vector<double> scores = values.ToVector<double>();
      const auto named = scores.begin() + std::min(std::ssize(classes_), width_);
      const size_t best = width_ == 1 ? scores[0] > threshold
                                      : std::max_element(scores.begin(), named) - scores.begin();
      cells.push_back(std::isnan(scores[0]) ? "" : formats::CsvTextCell(classes_[best]));
    }
    for (int64_t i = 0; values.dtype() == DType::kString && i < values.size(); ++i)
      cells.push_back(formats::CsvTextCell(std::string(values.StringAt(i))));
    if (values.dtype() == DType::kString) return;
    const auto add = [&](const auto& numbers) {
      for (const auto number : numbers) cells.push_back(fmt::to_string(number));
    };
    if (ComputedAs(values.dtype()) == DType::kFloat32) return add(values.ToVector<float>());
    if (values.dtype() == DType::kUInt64) return add(values.values<uint64_t>());
    IsFloat(values.dtype()) ? add(values.values<double>()) : add(values.ToVector<int64_t>());
  }

 private:
  Array values_;
  std::string name_;
  std::vector<std::string> classes_;
  std::string prefix_;
  int64_t width_;
};

// A spreadsheet runs no plain number, so one with a sign stays a number.
std::string KeptCell(const std::string& text) {
  const bool is_number =
      text.find_first_not_of("+-.0123456789eE") == std::string::npos && formats::IsCsvNumber(text);
  return is_number ? text : formats::CsvTextCell(text);
}

std::string AsCsv(const std::vector<Array>& outputs, const Reading& inputs, const Schema& schema) {
  std::vector<Columns> parts;
  std::vector<std::string> cells;
  for (const auto& [name, kept] : inputs.columns) cells.push_back(formats::CsvTextCell(name));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].rank() == 0 || outputs[i].size() == 0 ||
        outputs[i].shape()[0] != outputs[0].shape()[0] ||
        (!inputs.columns.empty() &&
         outputs[i].shape()[0] != std::ssize(inputs.columns[0].second))) {
      throw Error(
          fmt::format("The output y{} of shape {} has no row for each sample. Write an .npz file.",
                      i, ShapeToString(outputs[i].shape())));
    }
    parts
        .emplace_back(outputs[i], fmt::format("y{}", i), data::KnownClasses(schema, i),
                      outputs.size() == 1)
        .AddHeader(cells);
  }
  std::string text = fmt::format("{}\n", fmt::join(cells, ","));
  for (int64_t row = 0; row < outputs[0].shape()[0]; ++row) {
    cells.clear();
    for (const auto& [name, kept] : inputs.columns) cells.push_back(KeptCell(kept[row]));
    for (size_t i = 0; i < parts.size(); ++i)
      parts[i].AddRow(row, cells, i < schema.thresholds.size() ? schema.thresholds[i] : 0.5);
    text += fmt::format("{}\n", fmt::join(cells, ","));
  }
  return text;
}

// The clips go end to end, without the last one's padding.
Sound AsSound(const Array& clips, const Reading& inputs) {
  if (clips.rank() != 2 && clips.rank() != 3)
    throw Error(fmt::format("An output of shape {} is no sound. Write an .npz file.",
                            ShapeToString(clips.shape())));
  const Array frames = clips.Reshape({-1, clips.rank() == 3 ? clips.shape()[2] : 1});
  const int64_t given = std::get<Samples>(inputs.data.source).x.leaf().shape()[1],
                made = clips.shape()[1];
  // A model that resamples changes the rate, and one that only crops does not.
  const bool resamples = made > 0 && (made % given == 0 || given % made == 0);
  return {frames.Rows(0, (inputs.frames * made + given - 1) / given),
          resamples ? inputs.sample_rate * made / given : inputs.sample_rate};
}

bool NamesSound(const std::string& path) { return absl::EndsWithIgnoreCase(path, ".wav"); }
bool NamesArray(const std::string& path) { return absl::EndsWithIgnoreCase(path, ".npy"); }

}  // namespace

bool NamesTable(const std::string& path) {
  return path == "-" || absl::EndsWithIgnoreCase(path, ".csv");
}

void CheckPredictions(const std::string& path, size_t outputs, const Reading& inputs) {
  if ((NamesArray(path) || NamesSound(path)) && outputs != 1)
    throw Error(
        fmt::format("\"{}\" can hold one array, but the model has {} outputs. Write an .npz file.",
                    path, outputs));
  if (NamesSound(path) && inputs.frames == 0)
    throw Error(fmt::format("\"{}\" is a sound, so --input must be one WAV file too.", path));
}

void WritePredictions(const std::string& path, const std::vector<Array>& outputs,
                      const Reading& inputs, const Schema& schema) {
  if (path == "-") return fmt::print("{}", AsCsv(outputs, inputs, schema));
  if (NamesTable(path)) return formats::ReplaceFile(path, AsCsv(outputs, inputs, schema));
  if (NamesArray(path)) return SaveNpy(path, outputs[0]);
  if (NamesSound(path)) return SaveWav(path, AsSound(outputs[0], inputs));
  NamedArrays named;
  for (const Array& y : outputs) named.emplace(fmt::format("y{}", named.size()), y);
  SaveNpz(path, named);
}

}  // namespace kerf::cli
