#include "kerf/data/data_file.h"

#include <fmt/format.h>

#include <filesystem>
#include <numeric>

#include "base/wording.h"
#include "data/array_files.h"
#include "data/classes.h"
#include "data/media_files.h"
#include "data/tables.h"
#include "formats/csv_file.h"
#include "formats/file.h"
#include "formats/image_decoders.h"

namespace kerf {

namespace fs = std::filesystem;

DataFile::DataFile(std::string path, DataFileOptions options)
    : path_(std::move(path)), options_(std::move(options)) {
  Open();
  CheckOptions();
}

DataFile DataFile::Beside(std::string path, std::vector<std::string> labels) const {
  DataFile other = *this;
  other.path_ = std::move(path);
  other.options_.labels = std::move(labels);
  // What the first file has taught the schema holds for this one.
  if (other.options_.empty == "mean") other.options_.empty.clear();
  other.options_.fills.clear();
  other.Open();
  return other;
}

void DataFile::Open() {
  using namespace std::string_view_literals;
  format_ = [&] {
    std::error_code unknown;
    const fs::file_status status = fs::status(path_, unknown);
    if (is_directory(status)) return data::HoldsSounds(path_) ? kSounds : kImages;
    // To look into a pipe would use it up.
    if (is_other(status))
      return options_.targets.empty() && options_.features.empty() ? kNpz : kTable;
    const Array bytes = formats::ReadFile(path_);
    const std::string_view text = formats::AsText(bytes);
    if (text.starts_with("PK\3\4") || text.starts_with("PK\5\6")) return kNpz;
    if (formats::IsImage(text)) return kImage;
    if (text.size() > 12 && text.substr(8, 4) == "WAVE") return kSound;
    const bool is_zipped_idx = text.starts_with("\x1f\x8b") && !path_.ends_with("sv.gz");
    return text.starts_with("\x93NUMPY") || is_zipped_idx || text.starts_with("\0\0"sv) ? kArray
                                                                                        : kTable;
  }();
  table_ = format_ == kTable ? std::make_shared<formats::CsvFile>(path_) : nullptr;
}

void DataFile::CheckOptions() const {
  const DataFileOptions& o = options_;
  const std::pair<bool, const char*> for_tables[] = {
      {!o.targets.empty(), "--target"},
      {!o.features.empty(), "--feature"},
      {!o.ignored.empty(), "--ignore"},
      {!o.kept.empty(), "--keep"},
      {!o.categories.empty(), "--category"},
      {!o.empty.empty(), "--empty"},
      {!o.fills.empty(), "--fill"},
      {!o.header, "--no-header"},
      {o.separator.has_value(), "--separator"},
      {o.decimal.has_value(), "--decimal"},
      {!o.series.date.empty(), "--date"},
      {!o.series.date_order.empty(), "--date-order"},
      {!o.series.calendar.empty(), "--calendar"},
      {o.series.window && format_ != kSound, "--window"},
      {o.series.horizon.has_value(), "--horizon"}};
  for (const auto& [is_given, flag] : for_tables) {
    if (is_given && format_ != kTable)
      throw Error(fmt::format("{} is for CSV, which \"{}\" is not.", WithOptionNames(flag), path_));
  }
  if (!o.labels.empty() && (format_ == kTable || format_ == kImages || format_ == kSounds))
    throw Error(Worded("--labels is for .npy, IDX and WAV, which \"{}\" is not.", path_));
}

Reading DataFile::Read(DataUse use, const Ports& ports, Schema& schema) const {
  Schema learnt = schema;
  const bool with_targets = use != DataUse::kPredict;
  if (with_targets && !options_.classes.empty()) {
    if (ports.outputs.size() != 1)
      throw Error(Worded("--class is for a model that has one output."));
    learnt.classes.clear();
    data::AdoptClasses(options_.classes, WithOptionNames("--class"), 0, ports, learnt);
  }
  Reading reading = [&]() -> Reading {
    if (format_ == kTable) return data::ReadTable(*table_, options_, use, ports, learnt);
    if (format_ == kNpz && !options_.labels.empty())
      throw Error(
          fmt::format("\"{}\" holds its own targets, so it takes no file of labels.", path_));
    if (format_ == kNpz) return {data::ReadNpz(path_, ports, with_targets)};
    if (format_ == kArray) return {data::ReadArrays(path_, options_.labels, ports, with_targets)};
    if (format_ == kSound) return data::ReadSound(path_, options_, with_targets, ports, learnt);
    if (format_ == kSounds) return data::ReadSounds(path_, options_, with_targets, ports, learnt);
    return data::ReadImages(path_, options_, with_targets, ports, learnt);
  }();
  if (with_targets) schema = std::move(learnt);
  return reading;
}

bool DataFile::HasTargets(const Ports& ports, const Schema& schema) const {
  if (!options_.labels.empty() || !options_.targets.empty() || !options_.classes.empty())
    return true;
  if (format_ == kTable) return data::HasTargets(*table_, options_, schema);
  if (fs::is_regular_file(path_)) return format_ == kNpz && data::HoldsTargets(path_, ports);
  // Subfolders are classes only to a model that has scores for them.
  const auto is_class = [](const fs::directory_entry& entry) {
    return entry.is_directory() && !entry.path().filename().string().starts_with('.');
  };
  return fs::is_directory(path_) && std::ranges::any_of(ports.outputs, &Ports::Output::has_loss) &&
         std::ranges::any_of(fs::directory_iterator(path_), is_class);
}

Samples AllSamples(const Data& data) {
  const auto* dataset = std::get_if<std::shared_ptr<Dataset>>(&data.source);
  if (dataset == nullptr) return std::get<Samples>(data.source);
  std::vector<int64_t> indices((*dataset)->size());
  std::iota(indices.begin(), indices.end(), 0);
  return (*dataset)->Get(indices);
}

std::optional<TableSummary> DataFile::Summarize(int64_t width) const {
  return format_ == kTable ? data::Summarize(*table_, options_, width) : std::nullopt;
}

}  // namespace kerf
