// The callbacks that keep a record of training.
#include <fmt/format.h>

#include "formats/csv_records.h"
#include "formats/event_file.h"
#include "formats/file.h"
#include "kerf/training/callbacks/callbacks.h"
#include "tensor/ranks.h"
#include "training/callbacks/callback_list.h"
#include "training/trainer.h"

namespace kerf::callbacks {
namespace {

// Most logs were computed in float32, and would print with digits that mean nothing.
std::string Shortest(double value) {
  const auto narrow = static_cast<float>(value);
  return narrow == value ? fmt::to_string(narrow) : fmt::to_string(value);
}

// The log is written whole each time. So it never has half a line, and a resumed run, which gets
// the text back, repeats no epoch.
class CsvLogger final : public Callback {
 public:
  CsvLogger(std::string path, const CSVLoggerOptions& options)
      : path_(std::move(path)), o_(options) {}

 private:
  void OnTrainBegin() override {
    text_.clear();
    if (!tensor::IsChief()) return;
    formats::CheckReplaceable(path_);
    if (o_.append && formats::Exists(path_)) text_ = formats::AsText(formats::ReadFile(path_));
    if (!text_.empty() && !text_.ends_with('\n')) text_ += '\n';
  }

  void OnEpochEnd(int64_t epoch, Logs& logs) override {
    if (!tensor::IsChief()) return;
    if (text_.empty()) WriteHeader(logs);
    std::vector<std::string> columns;
    formats::CsvRecords(text_, o_.separator).Next(columns);
    for (const std::string& column : columns) {
      if (&column != columns.data()) text_ += o_.separator;
      const auto is_column = [&](const Logs::value_type& entry) {
        return formats::AsSpreadsheetText(entry.first) == column;
      };
      const auto entry = std::ranges::find_if(logs, is_column);
      if (column == "epoch") {
        text_ += std::to_string(epoch);
      } else {
        text_ += entry == logs.end() ? "NA" : Shortest(entry->second);
      }
    }
    formats::ReplaceFile(path_, text_ += '\n');
  }

  // As in Keras, there is room for validation that has not happened yet.
  void WriteHeader(const Logs& logs) {
    const bool validated = std::ranges::any_of(
        logs, [](const auto& entry) { return entry.first.starts_with("val_"); });
    text_ = "epoch";
    for (const std::string prefix : {"", "val_"}) {
      if (validated && !prefix.empty()) break;
      for (const auto& [key, value] : logs) {
        text_ += o_.separator + formats::CsvTextCell(prefix + key, o_.separator);
      }
    }
    text_ += '\n';
  }

  std::vector<Array> GetState() const override { return {formats::AsBytes(text_)}; }
  void SetState(const std::vector<Array>& state) override { text_ = formats::AsText(state[0]); }

  std::string path_;
  CSVLoggerOptions o_;
  std::string text_;
};

class TensorBoardLogger final : public Callback {
 public:
  TensorBoardLogger(std::string folder, const TensorBoardOptions& options)
      : folder_(std::move(folder)), o_(options) {
    if (o_.update_freq.value_or(1) < 1) throw Error("update_freq must be positive.");
  }

 private:
  void OnTrainBegin() override {
    steps_ = 0;
    validation_.reset();
    if (!tensor::IsChief()) return;
    train_.emplace(folder_ + "/train");
    if (!o_.write_graph) return;
    const tensor::Outline outline = training::Trainer::Of(model()).Outline(
        training::Mode::kTrain, training::CallbackList::Of(*this).batch);
    std::vector<formats::GraphNode> nodes;
    for (const tensor::Outline::Op& op : outline.ops) {
      nodes.push_back({op.path, op.kind, op.inputs, op.shapes});
    }
    train_->WriteGraph(nodes);
  }

  void OnTrainBatchEnd(int64_t /*batch*/) override {
    if (!train_ || !o_.update_freq || ++steps_ % *o_.update_freq != 0) return;
    for (const auto& [key, value] : model().GetMetricsResult()) {
      train_->WriteScalar("batch_" + key, value, steps_);
    }
  }

  void OnEpochEnd(int64_t epoch, Logs& logs) override {
    if (!train_) return;
    Logs all = logs;
    if (model().optimizer()) all.emplace("learning_rate", model().optimizer()->learning_rate());
    for (const auto& [key, value] : all) {
      if (key.starts_with("val_")) {
        if (!validation_) validation_.emplace(folder_ + "/validation");
        validation_->WriteScalar("epoch_" + key.substr(4), value, epoch);
      } else {
        train_->WriteScalar("epoch_" + key, value, epoch);
      }
    }
  }

  void OnTrainEnd(const Logs& /*logs*/) override {
    train_.reset();
    validation_.reset();
  }

  std::vector<Array> GetState() const override { return {Array({}, {steps_})}; }
  void SetState(const std::vector<Array>& state) override { steps_ = state[0].data<int64_t>()[0]; }

  std::string folder_;
  TensorBoardOptions o_;
  std::optional<formats::EventFile> train_, validation_;
  int64_t steps_ = 0;
};

}  // namespace

Ref<Callback> CSVLogger(const std::string& filename, const CSVLoggerOptions& options) {
  return Make<CsvLogger>(filename, options);
}

Ref<Callback> TensorBoard(const std::string& log_dir, const TensorBoardOptions& options) {
  return Make<TensorBoardLogger>(log_dir, options);
}

}  // namespace kerf::callbacks
