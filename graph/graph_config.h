// A graph of layers to and from the config of Keras 3's Functional.
#pragma once

#include <memory>

#include "graph/topology.h"
#include "kerf/base/config.h"

namespace kerf::graph {

// Sets "layers", "input_layers" and "output_layers". Two keys are Kerf's own, and Keras passes over
// them: "binding_training" in a node, and "attached" for a model's added losses and metrics.
void WriteGraph(const Topology& topology, Config& config);

// Whether `key` is one of those that WriteGraph sets.
bool IsGraphKey(std::string_view key);

// Whether Keras has the layer's class too.
bool IsBuiltIn(const Layer& layer);
std::shared_ptr<const Topology> ReadGraph(const Config& config);

// While one lives, a layer that several nested models share is written with a "shared_object_id",
// and read as one layer. Only the outermost of a thread has any effect.
class SharingScope {
 public:
  // For writing `root`.
  explicit SharingScope(const Layer& root);
  // For reading. Throws one Error that lists every layer in `config` of an unknown class.
  explicit SharingScope(const Config& config);
  SharingScope(const SharingScope&) = delete;
  SharingScope& operator=(const SharingScope&) = delete;
  ~SharingScope();

  bool is_outermost() const;

  std::unordered_map<const Layer*, int64_t> ids;
  std::unordered_map<int64_t, Ref<Layer>> layers;
};

}  // namespace kerf::graph
