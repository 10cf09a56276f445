#include "kerf/tensor/predictor.h"

#include "kerf/base/error.h"
#include "tensor/program_source.h"

namespace kerf {

Predictor::Predictor(const Program& program, const TensorSpecs& inputs) {
  const tensor::ProgramSource& source = program.source();
  std::shared_ptr<tensor::Compiled> compiled;
  source.TraceUpTo(inputs.empty() ? source.inputs : inputs,
                   [&](const tensor::TracedFunction& traced) {
                     compiled = std::make_shared<tensor::Compiled>(traced, source.options);
                   });
  compiled->Detach();
  compiled_ = std::move(compiled);
}

Predictor Predictor::For(const TensorSpecs& inputs) const {
  Predictor sized = *this;
  sized.compiled_ = compiled_->For(inputs);
  if (sized.compiled_ != nullptr) return sized;
  throw Error(
      "The Predictor does not take inputs of these shapes and types. Give it larger bounds.");
}

const TensorSpecs& Predictor::inputs() const { return compiled_->inputs(); }
const TensorSpecs& Predictor::outputs() const { return compiled_->outputs(); }

Arrays Predictor::operator()(const Arrays& x) const { return compiled_->Call(x); }

void Predictor::Run(std::span<const void* const> inputs, std::span<void* const> outputs) const {
  compiled_->Run(inputs, outputs);
}

}  // namespace kerf
