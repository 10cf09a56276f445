// A program's prediction as an ONNX file. It is written from the IR, so any layer will do.
#pragma once

#include <string>

#include "tensor/program_source.h"

namespace kerf::onnx {

// `inputs` has shapes in place of the program's own, if it is not empty. Throws Error.
std::string Encode(const tensor::ProgramSource& source, const TensorSpecs& inputs);

}  // namespace kerf::onnx
