// Keras's model and weight files, to plain data and back.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "kerf/formats/config.h"
#include "kerf/ir/array.h"

namespace kerf::formats {

// Arrays by their path in the HDF5 file, such as "layers/dense/vars/0" or "optimizer/vars/1".
// Those that were read may be views of one buffer, aligned only to their element size.
struct WeightMap : std::map<std::string, Array> {
  using map::map;

  // From a layer's path, such as "layers/dense", to its name. Keras records them since 3.6.
  std::map<std::string, std::string> layer_names;
};

struct KerasFile {
  // {"class_name": ..., "config": ..., "compile_config": ...}, in Keras 3's dialect.
  Config config;
  // Null if the file has none. Writing fills in "keras_version" and "date_saved".
  Config metadata;
  // Absent if the file is a JSON config.
  std::optional<WeightMap> weights;
};

// All of these throw an Error that names the file. A file is recognised by its content, and is
// replaced only once its successor is complete.

// Reads a .keras archive or a JSON config.
KerasFile ReadKerasFile(const std::string& path);
void WriteKerasFile(const std::string& path, const KerasFile& file);

// Reads a .weights.h5 file, or the weights in a .keras archive.
WeightMap ReadWeightsFile(const std::string& path);
void WriteWeightsFile(const std::string& path, const WeightMap& weights);

}  // namespace kerf::formats
