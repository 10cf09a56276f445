// A network that trains, evaluates and predicts on arrays, a batch at a time.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kerf/graph/network.h"
#include "kerf/ir/api.h"
#include "kerf/training/compile_options.h"

namespace kerf {

namespace training {
class Trainer;
}

// The loss and the metrics under Keras's names: "loss", "accuracy", "val_loss" and so on.
using Logs = std::map<std::string, double>;
// The same for each epoch.
using History = std::map<std::string, std::vector<double>>;

// Arrays whose first axis is over the same samples. Each member is one array, a list in the
// model's flattened order, or a map from names.
struct Samples {
  Arrays x;
  Arrays y{};
  Arrays sample_weight{};
};

struct FitOptions {
  std::int64_t epochs = 1;
  std::int64_t batch_size = 32;
  // Holds out this fraction of the samples, from their end and before shuffling.
  double validation_split = 0;
  std::optional<Samples> validation_data{};
  bool shuffle = true;
  Arrays sample_weight{};
  // Reports on the standard error: a running line on a terminal, and otherwise one an epoch.
  bool verbose = true;
};

struct EvaluateOptions {
  std::int64_t batch_size = 32;
  Arrays sample_weight{};
};

struct PredictOptions {
  std::int64_t batch_size = 32;
};

class KERF_API Model : public Network {
 public:
  Model(const Tensors& inputs, const Tensors& outputs, LayerOptions options = {});
  // For a subclass, which overrides Call.
  explicit Model(LayerOptions options = {});
  ~Model() override;

  // Chooses how the model is trained and measured, and fixes which of its weights are trained.
  void Compile(CompileOptions options);
  bool compiled() const;
  // What Compile was given, or what the file said. They throw Error unless the model is compiled.
  const CompileOptions& compile_options() const;
  Ref<Optimizer> optimizer() const { return compile_options().optimizer; }

  // `y` is {} for a model that has only the losses that its layers add.
  History Fit(const Arrays& x, const Arrays& y, const FitOptions& options = {});
  Logs Evaluate(const Arrays& x, const Arrays& y, const EvaluateOptions& options = {});

  // Threads may share a model to predict.
  Array Predict(const Arrays& x, const PredictOptions& options = {});
  // The same for a model that has several outputs.
  Arrays PredictAll(const Arrays& x, const PredictOptions& options = {});

  // Writes a .keras file, with the compile options and the optimizer's state.
  void Save(const std::string& path) const override;
  // As in Keras, the file has the optimizer's state, which only an optimizer that has the same
  // variables takes back.
  void SaveWeights(const std::string& path) const override;
  void LoadWeights(const std::string& path, const LoadWeightsOptions& options = {}) override;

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
};

// Opens a model that any version of Keras wrote. An optimizer, loss or metric that Kerf does not
// know is an Error only when Fit or Evaluate needs it.
KERF_API Ref<Model> LoadModel(const std::string& path, const LoadOptions& options = {});

}  // namespace kerf
