// What a front end implements to give a Program.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kerf/base/config.h"
#include "kerf/tensor/program.h"
#include "tensor/free_sizes.h"

namespace kerf::tensor {

class ProgramSource {
 public:
  virtual ~ProgramSource() = default;

  // The result's inputs have these shapes, and may have other types, to which a caller casts.
  virtual TracedFunction TracePrediction(const TensorSpecs& x) const = 0;
  // The same with symbols for the sizes that are given as UpTo. Throws Error if one cannot be free.
  TracedFunction TraceUpTo(const TensorSpecs& x,
                           const std::function<void(const TracedFunction&)>& use = nullptr) const;
  // The same with these sizes, which `example` has numbers for.
  TracedFunction TraceWith(const TensorSpecs& example, const InputSizes& sizes,
                           const std::function<void(const TracedFunction&)>& use = nullptr) const;
  // With symbols for all the sizes that the inputs leave open, as far as they can be free. The
  // example is a batch, as below, of which a prediction takes the inputs alone.
  FreeTrace TraceOpenSizes(const TensorSpecs& example, bool trains,
                           const std::function<void(const TracedFunction&)>& use = nullptr) const;

  // The batch is a list of the inputs, the targets and the sample weights. With `gives_logs` the
  // outputs are this batch's loss and metrics, by key. By default these two throw Error.
  virtual TracedFunction TraceTraining(const TensorSpecs& batch, bool gives_logs) const;
  virtual TensorSpecs TargetsFor(const TensorSpecs& x) const;
  // A training step that gives its logs, for inputs as TraceUpTo takes them.
  TracedFunction TraceTrainingUpTo(const TensorSpecs& x) const;

  // The variables that a library's state can be read back into, in an order that lasts, and what
  // tells that state from another program's.
  virtual std::vector<Variable> Variables(bool /*for_training*/) const { return {}; }
  virtual std::vector<int64_t> Fingerprint(bool /*for_training*/) const { return {}; }

  // The variable that holds a training step's learning rate, if one does.
  virtual Variable LearningRate() const { return {}; }

  // For a step that has that many.
  virtual std::vector<std::string> OutputNames(const TensorSpecs& outputs) const;

  // Throws Error if the program was planned for a machine already, and can only be interpreted.
  void RequireCompilable() const;

  std::string name, title;  // As in "vae" and "Model \"vae\"".
  TensorSpecs inputs;
  std::vector<std::string> input_names, output_names;
  // For each axis of each input, if a file names them. Sizes of one name are meant to be equal.
  std::vector<std::vector<std::string>> size_names;
  Config schema;               // A model's, as data/schema.h writes it.
  bool takes_batches = false;  // Whether axis 0 of every input is over samples, free or not.
  bool is_planned = false;
  RuntimeOptions options;

 protected:
  // The steps as functions, with their layers built for inputs like these. Without a prediction, no
  // size can be free.
  virtual TensorFunction Prediction() const { return nullptr; }
  virtual TensorFunction Training(const TensorSpecs& batch) const;

  // The shapes of `x`, with the types of the inputs.
  std::vector<TensorSpec> WithOwnTypes(const TensorSpecs& x) const;

 private:
  [[noreturn]] void RefuseTraining() const;
  TracedFunction RequireFree(FreeTrace trace) const;
  // Those of the inputs, and then the targets', which follow the prediction's.
  InputSizes WithTargetSizes(const TensorSpecs& batch, InputSizes sizes) const;
};

}  // namespace kerf::tensor
