// A function of tensors, traced for fixed shapes and then compiled, and a cache of such programs.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kerf/graph/tensor.h"
#include "kerf/runtime/options.h"

namespace kerf::runtime {
class Executable;
class Runner;
class Storage;
}  // namespace kerf::runtime

namespace kerf::graph {

using TensorFunction = std::function<Tensors(const Tensors&)>;

TensorSpecs SpecsOf(const Arrays& arrays);
TensorSpecs SpecsOf(const Tensors& tensors);

// The IR of `function` after the named pass: "trace" for none, and by default the last.
std::string ProgramText(const TensorFunction& function, const TensorSpecs& inputs,
                        const RuntimeOptions& options, std::string_view after = "");

// Traces and runs a function of constants and variables, for when there is no trace to add it to.
Tensors RunAtOnce(const std::function<Tensors()>& function);

// Bound to the variables that the function used. Threads may share it: each concurrent call takes
// an arena of its own. Everything here throws Error.
class Program {
 public:
  Program(const TensorFunction& function, TensorSpecs inputs, const RuntimeOptions& options);
  ~Program();

  const TensorSpecs& inputs() const { return inputs_; }
  const TensorSpecs& outputs() const { return outputs_; }

  // Checks the inputs, and allocates the outputs.
  Arrays Call(const Arrays& inputs) const;

  // Takes dense arrays of the flattened specs on trust. Once warm, it allocates nothing.
  void Run(std::span<const void* const> inputs, std::span<void* const> outputs) const;

 private:
  TensorSpecs inputs_, outputs_;
  std::shared_ptr<const runtime::Executable> executable_;
  std::vector<std::shared_ptr<runtime::Storage>> variables_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<runtime::Runner>> idle_runners_;
};

// Keeps the programs that were used last. Threads may share it.
class ProgramCache {
 public:
  // Traces and compiles `function` unless there is a program for these inputs, options and
  // `variant`, which stands for whatever else the trace depends on.
  std::shared_ptr<const Program> Get(const TensorFunction& function, const TensorSpecs& inputs,
                                     const RuntimeOptions& options, std::string_view variant = "");
  void Clear();

 private:
  struct Entry;

  std::mutex mutex_;
  std::list<std::shared_ptr<Entry>> entries_;  // The latest first.
};

}  // namespace kerf::graph
