// A model's three steps (predict, test and train), each traced and compiled as one program.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "graph/program.h"
#include "graph/trainable_state.h"
#include "kerf/training/model.h"
#include "training/objective.h"

namespace kerf::training {

enum class Mode : uint8_t { kPredict, kTest, kTrain };

class Trainer {
 public:
  explicit Trainer(Model& model) : model_(model) {}
  static Trainer& Of(const Model& model) { return *model.trainer_; }

  void Compile(CompileOptions options);
  bool compiled() const { return objective_.has_value(); }
  // Throws Error unless the model is compiled.
  Objective& objective();

  // A step takes a list of three: x, y and the sample weights. Predicting gives the model's
  // outputs; the other two give nothing, and change variables.
  std::shared_ptr<const graph::Program> ProgramFor(Mode mode, const TensorSpecs& batch);
  std::string ProgramText(Mode mode, const TensorSpecs& batch, std::string_view after_pass);

  // For when the model's graph has changed.
  void ForgetPrograms() { programs_.Clear(); }

  // Something that the user should hear before training starts.
  std::string warning;

 private:
  graph::TensorFunction StepFor(Mode mode);
  void Learn(const Tensors& batch, bool training);

  Model& model_;
  std::optional<Objective> objective_;
  graph::TrainableState trainable_;
  graph::ProgramCache programs_;
};

}  // namespace kerf::training
