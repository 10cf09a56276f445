// A model as a Program.
#pragma once

#include "kerf/training/model.h"
#include "tensor/program_source.h"

namespace kerf::training {

class ModelSource final : public tensor::ProgramSource {
 public:
  explicit ModelSource(Model& model);

  const Model& model() const { return *model_; }

  tensor::TracedFunction TracePrediction(const TensorSpecs& x) const override;
  tensor::TracedFunction TraceTraining(const TensorSpecs& batch, bool gives_logs) const override;
  TensorSpecs TargetsFor(const TensorSpecs& x) const override;
  // The weights, then the optimizer's variables.
  std::vector<Variable> Variables(bool for_training) const override;
  std::vector<int64_t> Fingerprint(bool for_training) const override;
  Variable LearningRate() const override;

 private:
  TensorFunction Prediction() const override;
  TensorFunction Training(const TensorSpecs& batch) const override;

  // A program's callers have no table reader to fill their gaps.
  Tensors Filled(const Tensors& x) const;

  Ref<Model> model_;
};

}  // namespace kerf::training
