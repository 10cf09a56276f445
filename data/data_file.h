// A file or a folder as a model's samples: arrays, a table, images or sound.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/data/data.h"
#include "kerf/data/schema.h"

namespace kerf {

namespace formats {
class CsvFile;
}

// What is left empty comes from the model's schema. docs/data.md describes each by its flag.
struct DataFileOptions {
  // Columns of a table. Those that are kept are copied into the reading, and `categories` are text
  // even if they look like numbers.
  std::vector<std::string> targets{}, features{}, ignored{}, kept{}, categories{};
  // "refuse", "drop", "mean" or a number. By default "mean" in training, and otherwise "refuse".
  std::string empty{};
  std::map<std::string, std::string> fills{};  // By column: "mean", or a value.
  bool header = true;
  std::optional<char> separator{}, decimal{};
  TimeSeries series{};
  // The files of targets, for an array or a sound.
  std::vector<std::string> labels{};
  std::vector<std::string> classes{};
  // Means and categories are not taken from this last fraction of the rows.
  double validation_split = 0;
};

// Training adds to the schema what it learns, and evaluating only the names that it lacks.
enum class DataUse : std::uint8_t { kPredict, kEvaluate, kTrain };

struct Reading {
  Data data;
  // Text for each sample, to go beside its prediction: its file, its date, or a column that is
  // kept.
  std::vector<std::pair<std::string, std::vector<std::string>>> columns{};
  // What was decided for the user, in sentences.
  std::vector<std::string> notes{};
  // Of a single sound, whose last clip may have been padded.
  std::int64_t frames = 0, sample_rate = 0;
};

// All of a reading's samples as arrays, loaded now.
KERF_API Samples AllSamples(const Data& data);

// A table that has text, as the layers that encode it need to know it.
struct TableSummary {
  Schema schema;                         // Its features that are numbers come first.
  std::vector<double> means, variances;  // Of those.
  std::vector<std::string> notes;
};

class KERF_API DataFile {
 public:
  // Its content decides how it is read. Throws Error if there are options for another format.
  DataFile(std::string path, DataFileOptions options = {});

  const std::string& path() const { return path_; }
  bool holds_named_arrays() const { return format_ == kNpz; }

  Reading Read(DataUse use, const Ports& ports, Schema& schema) const;
  // Whether the options name any, or it has them by itself.
  bool HasTargets(const Ports& ports, const Schema& schema) const;
  // Nothing unless it is a table that has text. Rare categories are left out, unless with them a
  // row has just `width` numbers.
  std::optional<TableSummary> Summarize(std::int64_t width) const;

  // Another file, such as one to validate on, that is read in the same way.
  DataFile Beside(std::string path, std::vector<std::string> labels) const;

 private:
  enum Format : std::uint8_t { kNpz, kArray, kTable, kImage, kImages, kSound, kSounds };

  void Open();
  void CheckOptions() const;

  std::string path_;
  DataFileOptions options_;
  Format format_ = kNpz;
  std::shared_ptr<const formats::CsvFile> table_;
};

}  // namespace kerf
