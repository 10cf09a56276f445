// What every front end hands to a Predictor, to Export and to the views of inspect.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/runtime/options.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

namespace tensor {
class ProgramSource;
}

// Named inputs and outputs, variables, a step that predicts, and perhaps one that trains. It is
// traced when it is used, for the shapes of that use. A Model converts to one, and a Jit function
// has ToProgram.
class KERF_API Program {
 public:
  // kNone leaves a size open until the program is used.
  struct Input {
    std::string name;
    Shape shape;
    DType dtype = DType::kFloat32;
  };

  // `function` gets a list of the inputs.
  Program(TensorFunction function, const std::vector<Input>& inputs,
          std::vector<std::string> output_names = {}, const RuntimeOptions& options = {});
  // Reads IR that was printed with its constants. An Error gives the line and column of a mistake.
  static Program FromText(const std::string& text, const RuntimeOptions& options = {});

  // Nothing, for a model that has no Input.
  const TensorSpecs& inputs() const;
  const std::vector<std::string>& input_names() const;  // In flattened order.

  // Internal.
  explicit Program(std::shared_ptr<const tensor::ProgramSource> source)
      : source_(std::move(source)) {}
  const tensor::ProgramSource& source() const { return *source_; }

 private:
  std::shared_ptr<const tensor::ProgramSource> source_;
};

}  // namespace kerf
