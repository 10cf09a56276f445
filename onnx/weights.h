// Which of a graph's tensors are weights, and which of those train.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/onnx/onnx_file.h"
#include "kerf/tensor/variable.h"

namespace kerf::onnx {

struct Initializers {
  std::map<std::string, Tensor> by_name;  // Constants and variables.
  std::vector<Variable> weights;
};

// Takes them out of the graph, and its large Constant nodes too. Throws Error if a pattern of
// `freeze` matches no weight.
Initializers TakeInitializers(formats::OnnxFile& file, const std::vector<std::string>& freeze);

}  // namespace kerf::onnx
