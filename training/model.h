// A network that trains, evaluates and predicts on arrays, a batch at a time.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/data/data.h"
#include "kerf/data/schema.h"
#include "kerf/export/export.h"
#include "kerf/graph/network.h"
#include "kerf/training/adapt.h"
#include "kerf/training/callbacks/callback.h"
#include "kerf/training/compile_options.h"

namespace kerf {

namespace training {
class Trainer;
}

// The logs of each epoch.
using History = std::map<std::string, std::vector<double>>;

// From a class's number to the weight of its samples. Other classes weigh 1.
using ClassWeights = std::map<std::int64_t, double>;

struct FitOptions {
  // The epoch to stop before, counted from zero as initial_epoch is.
  std::int64_t epochs = 1;
  // A generator makes its own batches, in its own order.
  std::int64_t batch_size = 32;
  Callbacks callbacks{};
  // Holds out this fraction of the samples, from their end and before shuffling.
  double validation_split = 0;
  Data validation_data{};
  bool shuffle = true;
  ClassWeights class_weight{};
  Arrays sample_weight{};
  std::int64_t initial_epoch = 0;
  // By default, one pass. Otherwise each epoch goes on where the last one stopped.
  std::optional<std::int64_t> steps_per_epoch{};
  std::optional<std::int64_t> validation_steps{};
  std::optional<std::int64_t> validation_batch_size{};
  // Validates after every so many epochs.
  std::int64_t validation_freq = 1;
  // Reports on the standard error: a bar on a terminal, and otherwise a line an epoch.
  bool verbose = true;

  // The plain options, as RuntimeOptions::ForEach gives its own. Two have no flag.
  template <typename Visitor>
  void ForEach(const Visitor& visit) {
    // clang-format off
    visit(epochs,                "epochs",                "--epochs",           "The epoch to stop after (1)");
    visit(batch_size,            "batch_size",            "--batch-size",       "Samples in a batch (32)");
    visit(validation_split,      "validation_split",      "--validation-split", "The last fraction of the data, to hold out");
    visit(shuffle,               "shuffle",               "--no-shuffle",       "Keep the samples in order");
    visit(initial_epoch,         "initial_epoch",         "--initial-epoch",    "How many count as done already (0)");
    visit(steps_per_epoch,       "steps_per_epoch",       "--steps-per-epoch",  "In place of one pass over the data");
    visit(validation_steps,      "validation_steps",      "",                   "");
    visit(validation_batch_size, "validation_batch_size", "",                   "");
    visit(validation_freq,       "validation_freq",       "--validation-freq",  "Validate every N epochs (1)");
    visit(verbose,               "verbose",               "--quiet",            "Report no progress");
    // clang-format on
  }
};

struct EvaluateOptions {
  std::int64_t batch_size = 32;
  Arrays sample_weight{};
  std::optional<std::int64_t> steps{};  // The most batches to take.
  Callbacks callbacks{};
};

struct PredictOptions {
  std::int64_t batch_size = 32;
  std::optional<std::int64_t> steps{};
  Callbacks callbacks{};
};

struct BatchOptions {
  Arrays sample_weight{};
  ClassWeights class_weight{};
};

// What a training or test step is given.
struct Batch {
  Tensors x, y, sample_weight;
};

// What Fit throws after Model::Interrupt.
class KERF_API Interrupted : public Error {
 public:
  using Error::Error;
};

class KERF_API Model : public Network {
 public:
  Model(const Tensors& inputs, const Tensors& outputs, LayerOptions options = {});
  // For a subclass, which overrides Call.
  explicit Model(LayerOptions options = {});
  ~Model() override;

  // Chooses how the model is trained and measured, and fixes which of its weights are trained.
  void Compile(CompileOptions options);
  // The same from Keras's "compile_config": {"optimizer": ..., "loss": ..., "metrics": ...}.
  void CompileFromConfig(const Config& config);
  bool compiled() const;
  // What Compile was given, or what the file said. They throw Error unless the model is compiled.
  const CompileOptions& compile_options() const;
  Ref<Optimizer> optimizer() const { return compile_options().optimizer; }

  // `y` is {} for a model that has only the losses that its layers add.
  History Fit(const Arrays& x, const Arrays& y, const FitOptions& options = {});
  History Fit(const Data& data, const FitOptions& options = {});
  Logs Evaluate(const Arrays& x, const Arrays& y, const EvaluateOptions& options = {});
  Logs Evaluate(const Data& data, const EvaluateOptions& options = {});

  // Threads may share a model to predict. They take turns where that changes a state.
  Array Predict(const Arrays& x, const PredictOptions& options = {});
  Array Predict(const Data& data, const PredictOptions& options = {});
  // The same for a model that has several outputs.
  Arrays PredictAll(const Arrays& x, const PredictOptions& options = {});
  virtual Arrays PredictAll(const Data& data, const PredictOptions& options = {});

  // One step on all the samples. The logs are this batch's alone.
  Logs TrainOnBatch(const Arrays& x, const Arrays& y, const BatchOptions& options = {});
  Logs TestOnBatch(const Arrays& x, const Arrays& y, const BatchOptions& options = {});
  Arrays PredictOnBatch(const Arrays& x);

  // Fit ends its epoch after the current step, and returns. A later callback may take that back.
  void StopTraining(bool stop = true);
  bool stop_training() const;  // It stays so until the next Fit.
  // After its current step Fit backs up, if it has BackupAndRestore, and throws Interrupted. A
  // signal handler may call this.
  void Interrupt();

  // The trackers of the losses and the metrics, and their keys in the logs, with "loss" first.
  // As in Keras, they are known once the model has seen a batch.
  std::vector<Ref<Metric>> metrics() const;
  std::vector<std::string> metrics_names() const;
  // What they have gathered since the last reset.
  Logs GetMetricsResult() const;
  void ResetMetrics();

  // Fits a graph's Normalization and Discretization layers, and those that lack a vocabulary, to
  // what reaches them from `data`.
  void Adapt(const Data& data, const AdaptOptions& options = {});

  // Saved with the model. Keras opens such a file, but leaves them out of any that it saves.
  Schema names;

  // Writes a .keras file, with the compile options and the optimizer's state; or an .onnx file.
  void Save(const std::string& path) const override;
  // As in Keras, the file has the optimizer's state, which only an optimizer that has the same
  // variables takes back.
  void SaveWeights(const std::string& path) const override;
  void LoadWeights(const std::string& path, const LoadWeightsOptions& options = {}) override;

  // Its steps, for a Predictor and the views of inspect. The program shares the model, or borrows
  // one that Make did not make.
  operator Program() const;
  LibrarySize Export(const std::string& path, const ExportOptions& options = {}) const {
    return kerf::Export(*this, path, options);
  }
  // Takes over the weights and the optimizer's variables from a file that holds the state of a
  // library that was exported from this model to train.
  void LoadTrainedState(const std::string& path);

 protected:
  // What Fit, Evaluate and Predict do with a batch. Like Call they run when a program is traced,
  // and all that they do compiles into it. The first is by default
  //
  //   optimizer()->Minimize(Measure(batch, Apply(batch.x, {.training = true})),
  //   trainable_weights());
  virtual void TrainStep(const Batch& batch);
  virtual void TestStep(const Batch& batch);
  virtual Tensors PredictStep(const Tensors& x);

  // Right after the call that gave `predictions`: updates the compiled losses and metrics in the
  // logs, and returns the loss, with what the layers have added to it.
  Tensor Measure(const Batch& batch, const Tensors& predictions);
  // Adds to the logs the mean of `values` over the epoch, or a metric that the step updates.
  void Report(const std::string& key, const Tensor& values);
  void Report(const Ref<Metric>& metric);

 private:
  friend class training::Trainer;
  std::unique_ptr<training::Trainer> trainer_;
};

struct LoadOptions {
  // A file of any kind whose weights are used in place of any in the model's own file.
  std::string weights{};
  // Whether to take over the file's compile options and optimizer state.
  bool compile = true;
  // Whether a JSON config may come without `weights`, and then gets newly initialised ones.
  bool allow_fresh_weights = false;

  // Cut the model: the outputs of the layers of these names become its inputs, or its outputs.
  // "lstm:1" is a layer's second output. Layers that are cut off need not be known to Kerf.
  std::vector<std::string> inputs{}, outputs{};
  // For any of `inputs`, with the batch axis. It is needed where the file does not tell.
  std::map<std::string, Shape> input_shapes{};

  // For an ONNX file, as in OnnxOptions.
  std::vector<std::string> freeze{};
};

// Opens an ONNX file, or a model that any version of Keras wrote. An optimizer, loss or metric that
// Kerf does not know is an Error only when Fit or Evaluate needs it.
KERF_API Ref<Model> LoadModel(const std::string& path, const LoadOptions& options = {});

}  // namespace kerf
