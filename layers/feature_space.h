// The columns of a table, each through a layer of its own, as one vector.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"

namespace kerf::layers {

struct KERF_API Feature {
  // One of Keras's kinds, with its defaults: "float", "float_normalized", "float_rescaled",
  // "float_discretized", "integer_categorical", "string_categorical", "integer_hashed" or
  // "string_hashed".
  Feature(const std::string& name, const std::string& kind);
  // The mode is "float" or "int" to leave the layer's output as it is, or "one_hot".
  Feature(std::string name, DType dtype, Ref<Layer> preprocessor, std::string output_mode);

  std::string name;
  DType dtype = DType::kFloat32;
  Ref<Layer> preprocessor;
  std::string output_mode;
};

struct Cross {
  std::vector<std::string> feature_names;
  std::int64_t crossing_dim = 32;
  std::string output_mode = "one_hot";
};

// As in Keras, a model takes its layers in, and not the FeatureSpace itself:
//
//   std::vector<Feature> features = {{"age", "float_normalized"}, {"town", "string_categorical"}};
//   auto space = Make<FeatureSpace>(features);
//   space->Adapt(columns);
//   Model model(space->inputs(), Dense(1)(space->encoded_features().leaf()));
class KERF_API FeatureSpace final : public Layer {
 public:
  // The mode is "concat" for one tensor, or "dict" for a map.
  explicit FeatureSpace(std::vector<Feature> features = {}, std::vector<Cross> crosses = {},
                        std::string output_mode = "concat");

  // Takes a map from the features' names.
  void Adapt(const Arrays& columns);

  // Symbolic tensors: a map with an Input for each feature, and what its layers make of them.
  const Tensors& inputs();
  const Tensors& encoded_features();

  std::string class_name() const override { return "FeatureSpace"; }
  Config GetConfig() const override;
  void Configure(const Config& config) override;

 private:
  Tensors Call(const Tensors& columns) override;
  Tensors Encode(const Tensors& columns) const;

  std::vector<Feature> features_;
  std::vector<Cross> crosses_;
  std::string output_mode_;
  Tensors inputs_, encoded_;
};

}  // namespace kerf::layers
