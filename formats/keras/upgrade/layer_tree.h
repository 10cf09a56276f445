// Which layers of a Keras 3 config hold weights, how many, and under which paths.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/keras/upgrade/serialized.h"
#include "formats/keras/weight_map.h"

namespace kerf::formats {

struct LayerTree {
  std::string class_name;
  std::string name;
  // Into the config. A cell that the config leaves implicit has its layer's.
  Config* options = nullptr;

  // The owner's attribute. If that is a list, each item's group is named after its class.
  std::string attribute{};
  bool is_listed = false;
  // Such as "layers/lstm/cell/". A shared layer has one path wherever it appears.
  std::string path{};

  // Its own weights: first those that training changes, unless it is frozen, then its statistics.
  // Both are zero if its class is unknown.
  int learned_count = 0;
  int statistic_count = 0;

  // In the config's order, and their positions in the order that Keras 3 gives them.
  std::vector<LayerTree> parts{};
  std::vector<size_t> loaded_order{};

  bool trainable() const { return options->Get("trainable", true); }
  bool HasWeights() const;
  std::string PathOfWeight(size_t index) const;
};

LayerTree DescribeLayers(Config& model);

// Visits each layer before its parts.
void ForEachLayer(const LayerTree& tree, const std::function<void(const LayerTree&)>& visit);

// For WeightMap::groups.
LayerGroups GroupsByName(const LayerTree& model);

}  // namespace kerf::formats
