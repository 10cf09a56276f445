// A part of a model, cut out of its config, so that the layers outside it are never made.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "kerf/base/config.h"

namespace kerf::formats {

struct Cut {
  // Tensors, each as the name of the layer that makes it, or as "name:1" for its second output. An
  // empty list leaves that end of the model as it is.
  std::vector<std::string> inputs, outputs;
  std::map<std::string, Config> input_shapes;
  // Makes a model, and gives {"shape", "dtype"} of its output. It may throw Error.
  std::function<Config(const Config& model)> describe_output;
};

// `model` is in Keras 3's dialect, and becomes a Functional. New outputs void its compile options.
void CutModel(Config& model, const Cut& cut);

}  // namespace kerf::formats
