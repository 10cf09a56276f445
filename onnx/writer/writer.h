// A program's prediction as an ONNX file. It is written from the IR, so any layer will do.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "ir/function.h"
#include "tensor/program_source.h"

namespace kerf::onnx {

// A prediction in ops that ONNX has operators for.
struct Lowered {
  std::shared_ptr<const ir::Function> function;
  std::vector<Array> weights;  // For each of its variables.
  std::vector<ir::Condition> conditions;
  std::string name;
  std::vector<std::string> input_names, output_names;
  Config schema{};
  std::set<std::string> frozen{};  // The variables that do not train.
};

// `inputs` has shapes in place of the program's own, if it is not empty. These throw Error.
Lowered Lower(const tensor::ProgramSource& source, const TensorSpecs& inputs);
std::string Encode(const Lowered& program);

}  // namespace kerf::onnx
