// Weights as a file holds them, before they are matched to a model.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/keras/hdf5_image.h"
#include "formats/keras/weight_map.h"
#include "kerf/base/config.h"

namespace kerf::formats {

struct NamedArray {
  std::string name;
  Array array;
};

// The weights of one of a model's layers in a legacy file, those of the layers inside it included.
struct LayerGroup {
  std::string name;
  std::vector<NamedArray> weights;
};

struct StoredWeights {
  // Of a .keras or .weights.h5 file.
  WeightMap by_path{};
  bool is_marked_by_kerf = false;  // As Kerf's files are after 0.1.0.

  // Of a legacy file. Keras 1 records no backend, and at first no version.
  std::optional<std::vector<LayerGroup>> by_position{};
  std::vector<NamedArray> optimizer{};
  std::string keras_version{};
  std::string backend{};
};

bool IsLegacy(const Hdf5Tree& tree);

// A file of weights in either layout, or a whole legacy model.
StoredWeights DecodeWeights(const Hdf5Tree& tree);
// model.weights.npz.
StoredWeights DecodeNpzWeights(const Array& bytes);
// `index` is the content of an x.weights.json, and `folder` is where that file is.
StoredWeights ReadShards(const Config& index, const std::string& folder);

// Alone in a file, weights carry the metadata that an archive has beside them. It may be null.
FileImage EncodeWeights(const WeightMap& weights, const Config& metadata = {});
Config DecodeMetadata(const Hdf5Tree& tree);

}  // namespace kerf::formats
