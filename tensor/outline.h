// What a function of tensors does, found by tracing it and without compiling it.
#pragma once

#include <string>
#include <vector>

#include "kerf/tensor/variable.h"
#include "tensor/compiled.h"

namespace kerf::tensor {

struct Outline {
  struct Op {
    std::string path;  // Unique, and inside the name scope that made the op: "model/dense/dot".
    std::string kind;
    std::vector<std::string> inputs;  // Paths, with ":1" and so on for an op's later results.
    std::vector<Shape> shapes;
  };

  // Inputs and variables come first.
  std::vector<Op> ops;
  // In the order of their first use.
  std::vector<Variable> assigned;
};

Outline TraceOutline(const TensorFunction& function, const TensorSpecs& inputs);

}  // namespace kerf::tensor
