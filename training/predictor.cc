#include "kerf/training/predictor.h"

#include "training/trainer.h"

namespace kerf {

Predictor::Predictor(const Model& model, const TensorSpecs& inputs) {
  graph::TracedFunction traced =
      training::Trainer::Of(model).Trace(training::Mode::kPredict, {inputs, {}, {}});
  traced.inputs = inputs;
  auto program = std::make_shared<graph::Program>(std::move(traced), model.runtime_options());
  program->Detach();
  program_ = std::move(program);
}

const TensorSpecs& Predictor::inputs() const { return program_->inputs(); }
const TensorSpecs& Predictor::outputs() const { return program_->outputs(); }

Arrays Predictor::operator()(const Arrays& x) const { return program_->Call(x); }

void Predictor::Run(std::span<const void* const> inputs, std::span<void* const> outputs) const {
  program_->Run(inputs, outputs);
}

}  // namespace kerf
