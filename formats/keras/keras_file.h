// Keras's model and weight files, to plain data and back. Whichever version of Keras wrote a file,
// what is read from it is in the dialect of Keras 3.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "formats/keras/weight_map.h"
#include "kerf/base/config.h"

namespace kerf::formats {

struct KerasFile {
  // {"class_name": ..., "config": ..., "compile_config": ...}.
  Config config;
  // Null if the file has none. A JSON config has that of its weights. Writing fills in
  // "keras_version" and "date_saved".
  Config metadata;
  // Absent if the file is a JSON config.
  std::optional<WeightMap> weights;
  // What could not be upgraded.
  std::vector<std::string> warnings;
};

struct ReadOptions {
  // A file whose weights are used in place of any in the model's own.
  std::string weights{};
  // Whether to upgrade an old file's compile options and optimizer state, or to leave them out.
  bool training = true;
};

// All of these throw an Error that names the file. A file is recognised by its content, and is
// replaced only once its successor is complete.

// Reads a .keras archive or folder, a legacy HDF5 model or a JSON config.
KerasFile ReadKerasFile(const std::string& path, const ReadOptions& options = {});
void WriteKerasFile(const std::string& path, const KerasFile& file);

// A model's config as a file or JSON text holds it, and back. See upgrade/extensions.h.
Config ToStoredForm(Config config);
Config FromStoredForm(Config config);

// The model that weights are for. Old files are arranged to fit it, and others need no config.
struct WeightsTarget {
  std::function<Config()> config{};
  bool by_name = false;
};

// Reads a .weights.h5 file, an index of shards, legacy weights, or the weights of a whole model.
WeightMap ReadWeightsFile(const std::string& path, const WeightsTarget& target = {});
// Kerf 0.1.0 and Keras 3 both put Keras 3's hard_sigmoid in an old model, so the weights that they
// store for it are for that function. This converts them for the model's own, and leaves any other
// model's alone. The readers above do so themselves.
void FitToOldHardSigmoids(Config model, WeightMap& weights);
void WriteWeightsFile(const std::string& path, const WeightMap& weights,
                      const Config& metadata = {});

}  // namespace kerf::formats
