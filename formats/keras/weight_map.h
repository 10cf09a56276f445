// A model's weights, arranged as in Keras 3's files.
#pragma once

#include <map>
#include <string>
#include <utility>

#include "kerf/base/array.h"

namespace kerf::formats {

// From a model's group and the name of one of its layers to that layer's group, such as
// {"", "head"} to "layers/dense_2/".
using LayerGroups = std::map<std::pair<std::string, std::string>, std::string>;

// Arrays by their path in the HDF5 file, such as "layers/dense/vars/0" or "optimizer/vars/1".
// Each one that was read has memory of its own, which a variable may take over.
struct WeightMap : std::map<std::string, Array> {
  using map::map;

  // Whether any array's path starts with `group`.
  bool HasGroup(const std::string& group) const {
    const auto next = lower_bound(group);
    return next != end() && next->first.starts_with(group);
  }

  // From a layer's path, such as "layers/dense", to its name. Keras records them since 3.6.
  std::map<std::string, std::string> layer_names;
  // As the file's config implies them. A layer thus finds its weights even if its model has been
  // cut, or another class stands in for it.
  LayerGroups groups;
  // Whether the paths are already those of the layers that have the file's names.
  bool is_matched_by_name = false;
  // Whether the model has been cut, so that some arrays belong to no layer.
  bool has_spares = false;
};

}  // namespace kerf::formats
