// A function of tensors, traced and then compiled.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/dim.h"
#include "kerf/runtime/options.h"
#include "kerf/tensor/tensor.h"
#include "kerf/tensor/variable.h"

namespace kerf::ir {
class Function;
}

namespace kerf::runtime {
class Storage;
}

namespace kerf::tensor {

TensorSpecs SpecsOf(const Arrays& arrays);
TensorSpecs SpecsOf(const Tensors& tensors);

struct TracedFunction {
  std::shared_ptr<const ir::Function> function;
  TensorSpecs inputs, outputs;                               // A size that is no constant is kNone.
  std::vector<std::shared_ptr<runtime::Storage>> variables;  // In the order of the parameters.
  // What comparisons of free sizes came to as it was traced.
  std::vector<ir::Condition> conditions{};
  std::vector<bool> trainable{};  // For each variable, if that is known.
};

// The flattened inputs have those names, or else "x0" and so on.
TracedFunction TraceFunction(const TensorFunction& function, const TensorSpecs& inputs,
                             const std::vector<std::string>& names = {});

std::shared_ptr<runtime::Storage> StorageOf(const Variable& variable);
std::vector<std::shared_ptr<runtime::Storage>> StoragesOf(const std::vector<Variable>& variables);

class Runners;

// Bound to the variables that the function used. Threads may share it: each concurrent call takes
// an arena of its own, and they take turns if it updates variables. Everything here throws Error.
class Compiled {
 public:
  // If the function has symbols, this may throw ir::NumberNeeded.
  Compiled(TracedFunction traced, const RuntimeOptions& options);

  // The same code and arenas for inputs of these shapes, or null if it does not hold for them.
  std::shared_ptr<const Compiled> For(const TensorSpecs& inputs) const;

  // Goes on with copies of the variables as they are now, and keeps no copy of those that it reads
  // only in a prepared form. For before the first call.
  void Detach();

  const TensorSpecs& inputs() const { return inputs_; }
  const TensorSpecs& outputs() const { return outputs_; }
  // Whether outputs() has all their sizes, as Run needs.
  bool knows_outputs() const { return knows_outputs_; }

  // About how much memory its code takes, variables aside. Programs of one `code` share that.
  int64_t bytes() const;
  const void* code() const { return runners_.get(); }

  // Checks the inputs, and allocates the outputs.
  Arrays Call(const Arrays& inputs) const;
  // These take dense arrays of the flattened specs on trust. Once warm, Run allocates nothing.
  Arrays Compute(std::span<const void* const> inputs) const;
  void Run(std::span<const void* const> inputs, std::span<void* const> outputs) const;

 private:
  std::shared_ptr<Runners> runners_;
  TensorSpecs inputs_, outputs_;
  std::vector<int64_t> sizes_;  // Those that the inputs give.
  bool knows_outputs_;
};

}  // namespace kerf::tensor
