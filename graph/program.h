// A function of tensors, traced for fixed shapes and then compiled, and a cache of such programs.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "kerf/graph/tensor.h"
#include "kerf/graph/variable.h"
#include "kerf/runtime/options.h"

namespace kerf::ir {
class Function;
}

namespace kerf::runtime {
class Executable;
class Runner;
class SpareRunners;
class Storage;
}  // namespace kerf::runtime

namespace kerf::graph {

using TensorFunction = std::function<Tensors(const Tensors&)>;

TensorSpecs SpecsOf(const Arrays& arrays);
TensorSpecs SpecsOf(const Tensors& tensors);

struct TracedFunction {
  std::shared_ptr<const ir::Function> function;
  TensorSpecs inputs, outputs;
  std::vector<std::shared_ptr<runtime::Storage>> variables;  // In the order of the parameters.
};

TracedFunction TraceFunction(const TensorFunction& function, const TensorSpecs& inputs);

std::shared_ptr<runtime::Storage> StorageOf(const Variable& variable);

// Traces and runs a function of constants and variables, for when there is no trace to add it to.
Tensors RunAtOnce(const std::function<Tensors()>& function);

// Bound to the variables that the function used. Threads may share it: each concurrent call takes
// an arena of its own, and they take turns if it updates variables. Everything here throws Error.
class Program {
 public:
  Program(TracedFunction traced, const RuntimeOptions& options);
  ~Program();

  // Goes on with copies of the variables as they are now, and keeps no copy of those that it reads
  // only in a prepared form. For before the first call.
  void Detach();

  const TensorSpecs& inputs() const { return inputs_; }
  const TensorSpecs& outputs() const { return outputs_; }

  // About how much memory it keeps, variables aside.
  int64_t bytes() const;

  // Checks the inputs, and allocates the outputs.
  Arrays Call(const Arrays& inputs) const;

  // Takes dense arrays of the flattened specs on trust. Once warm, it allocates nothing.
  void Run(std::span<const void* const> inputs, std::span<void* const> outputs) const;

 private:
  std::unique_ptr<runtime::Runner> NewRunner() const;

  TensorSpecs inputs_, outputs_;
  std::shared_ptr<const runtime::Executable> executable_;
  std::vector<std::shared_ptr<runtime::Storage>> variables_;
  bool has_updates_;
  mutable std::recursive_mutex updating_;
  // A lone caller takes the first runner, which needs no lock.
  mutable std::atomic_flag first_is_busy_;
  mutable std::unique_ptr<runtime::Runner> first_runner_;
  std::unique_ptr<runtime::SpareRunners> spare_runners_;
};

// Keeps the programs that were used last, within a bound on their memory. Threads may share it.
class ProgramCache {
 public:
  // Traces and compiles `function` unless there is a program for these inputs, options and
  // `variant`, which stands for whatever else the trace depends on.
  std::shared_ptr<const Program> Get(const TensorFunction& function, const TensorSpecs& inputs,
                                     const RuntimeOptions& options, std::string_view variant = "");
  void Clear();

 private:
  struct Entry;

  std::shared_ptr<Entry> FindOrAdd(const TensorSpecs& inputs, const RuntimeOptions& options,
                                   std::string_view variant);
  void Trim();

  std::mutex mutex_;
  std::unordered_multimap<size_t, std::shared_ptr<Entry>> entries_;  // By a hash of the shapes.
  uint64_t clock_ = 0;
};

}  // namespace kerf::graph
