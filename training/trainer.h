// A model's three steps (predict, test and train), each traced and compiled as one program.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "graph/trainable_state.h"
#include "kerf/training/model.h"
#include "tensor/compiled_cache.h"
#include "tensor/outline.h"
#include "training/distributed/shard.h"
#include "training/objective.h"

namespace kerf::training {

enum class Mode : uint8_t { kPredict, kTest, kTrain };

// What Fit has been asked to do after its current step. A later one overrides an earlier one.
enum class Halt : uint8_t { kNo, kStop, kInterrupt };

class Trainer {
 public:
  explicit Trainer(Model& model) : model_(model) {}
  static Trainer& Of(const Model& model) { return *model.trainer_; }

  Model& model() const { return model_; }

  void Compile(CompileOptions options);
  bool compiled() const { return objective_.has_value(); }
  // Throws Error unless the model is compiled.
  Objective& objective();

  // A step takes a list of three: x, y and the sample weights. Predicting gives the model's
  // outputs; the other two give nothing, and change variables.
  TensorFunction StepFor(Mode mode);
  // The caller means to make about so many calls of it.
  std::shared_ptr<const tensor::Compiled> ProgramFor(Mode mode, const TensorSpecs& batch,
                                                     const Shard& shard = {}, int64_t calls = 1);
  tensor::TracedFunction Trace(Mode mode, const TensorSpecs& batch);
  // A training step whose outputs are the logs of its own batch, by key.
  TensorFunction TrainOnBatchStep(const TensorSpecs& batch);
  // The targets that the losses take for these inputs, flattened.
  TensorSpecs TargetsFor(const TensorSpecs& x);
  tensor::Outline Outline(Mode mode, const TensorSpecs& batch);

  // For when the model's graph has changed.
  void ForgetPrograms();

  // While a copy of it lives, the model cannot be compiled anew.
  const std::shared_ptr<void> in_use = std::make_shared<bool>();
  // Something that the user should hear before training starts.
  std::string warning;
  std::atomic<Halt> halt = Halt::kNo;

 private:
  TensorFunction ShardedStepFor(Mode mode, const TensorSpecs& batch, const Shard& shard);

  Model& model_;
  std::optional<Objective> objective_;
  graph::TrainableState trainable_;
  tensor::CompiledCache programs_;
};

}  // namespace kerf::training
