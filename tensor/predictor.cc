#include "kerf/tensor/predictor.h"

#include "tensor/program_source.h"

namespace kerf {

Predictor::Predictor(const Program& program, const TensorSpecs& inputs) {
  const tensor::ProgramSource& source = program.source();
  auto compiled = std::make_shared<tensor::Compiled>(
      source.TracePrediction(inputs.empty() ? source.inputs : inputs), source.options);
  compiled->Detach();
  compiled_ = std::move(compiled);
}

const TensorSpecs& Predictor::inputs() const { return compiled_->inputs(); }
const TensorSpecs& Predictor::outputs() const { return compiled_->outputs(); }

Arrays Predictor::operator()(const Arrays& x) const { return compiled_->Call(x); }

void Predictor::Run(std::span<const void* const> inputs, std::span<void* const> outputs) const {
  compiled_->Run(inputs, outputs);
}

}  // namespace kerf
