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

#include "kerf/runtime/options.h"
#include "kerf/tensor/tensor.h"
#include "kerf/tensor/variable.h"

namespace kerf::ir {
class Function;
}

namespace kerf::runtime {
class Executable;
class Runner;
class SpareRunners;
class Storage;
}  // namespace kerf::runtime

namespace kerf::tensor {

TensorSpecs SpecsOf(const Arrays& arrays);
TensorSpecs SpecsOf(const Tensors& tensors);

struct TracedFunction {
  std::shared_ptr<const ir::Function> function;
  TensorSpecs inputs, outputs;
  std::vector<std::shared_ptr<runtime::Storage>> variables;  // In the order of the parameters.
};

// The flattened inputs have those names, or else "x0" and so on.
TracedFunction TraceFunction(const TensorFunction& function, const TensorSpecs& inputs,
                             const std::vector<std::string>& names = {});

std::shared_ptr<runtime::Storage> StorageOf(const Variable& variable);
std::vector<std::shared_ptr<runtime::Storage>> StoragesOf(const std::vector<Variable>& variables);

// Bound to the variables that the function used. Threads may share it: each concurrent call takes
// an arena of its own, and they take turns if it updates variables. Everything here throws Error.
class Compiled {
 public:
  Compiled(TracedFunction traced, const RuntimeOptions& options);
  ~Compiled();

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
class CompiledCache {
 public:
  // Traces and compiles `function` unless there is a program for these inputs, options and
  // `variant`, which stands for whatever else the trace depends on.
  std::shared_ptr<const Compiled> Get(const TensorFunction& function, const TensorSpecs& inputs,
                                      const RuntimeOptions& options, std::string_view variant = "");
  void Clear();

 private:
  struct Entry;

  std::shared_ptr<Entry> FindOrAdd(const TensorSpecs& inputs, const RuntimeOptions& options,
                                   std::string_view variant);
  void Trim();

  // One trace at a time, since a function may make its variables when it is first called.
  std::recursive_mutex tracing_;
  std::mutex mutex_;
  std::unordered_multimap<size_t, std::shared_ptr<Entry>> entries_;  // By a hash of the key.
  uint64_t clock_ = 0;
};

}  // namespace kerf::tensor
