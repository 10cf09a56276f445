// An executable with its variables, and a runner for each of its concurrent callers.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "runtime/executable.h"
#include "runtime/spare_runners.h"
#include "tensor/compiled.h"

namespace kerf::tensor {

// Everything here throws Error.
class Runners : public std::enable_shared_from_this<Runners> {
 public:
  using Inputs = std::span<const void* const>;
  using Outputs = std::span<void* const>;
  using GivenSizes = std::span<const int64_t>;

  Runners(const TracedFunction& traced, const RuntimeOptions& options);

  const runtime::Signature& signature() const { return executable_->signature(); }
  // Nothing unless the program holds for such inputs.
  std::optional<std::vector<int64_t>> SizesFor(const std::vector<TensorSpec>& inputs) const;
  int64_t bytes(GivenSizes sizes) const;
  void Detach();  // See Compiled.

  // Where a size that depends on values is beyond its bound, these compile for a larger one, and
  // run again.
  void Run(Inputs inputs, Outputs outputs, GivenSizes sizes);
  std::vector<Array> Compute(Inputs inputs, GivenSizes sizes);

 private:
  // `computed` gets the runner's sizes, unless it is null.
  absl::Status RunOnce(Inputs inputs, Outputs outputs, GivenSizes sizes,
                       std::vector<int64_t>* computed);
  std::unique_ptr<runtime::Runner> NewRunner() const;
  // So that the packed weights outlive the streams that use them.
  void KeepPrepared();
  // The one with the largest bounds so far.
  Runners& Latest();
  // After a run that failed with those sizes. It throws the failure unless a bound was its cause.
  void Grow(const absl::Status& failure, const std::vector<int64_t>& sizes);

  std::shared_ptr<const runtime::Executable> executable_;
  std::vector<std::shared_ptr<runtime::Storage>> variables_;
  std::vector<ir::Condition> conditions_;
  bool has_updates_;
  std::shared_ptr<std::recursive_mutex> updating_ = std::make_shared<std::recursive_mutex>();

  // A lone caller takes the first runner, which needs no lock.
  std::atomic_flag first_is_busy_;
  std::unique_ptr<runtime::Runner> first_runner_;
  runtime::SpareRunners spare_runners_;
  std::mutex keeping_;
  std::unique_ptr<runtime::Runner> keeper_;  // It prepares, and never runs.

  // Only for a program that computes sizes.
  std::shared_ptr<const ir::Function> function_;
  RuntimeOptions options_;
  std::mutex growing_;
  std::shared_ptr<Runners> larger_;
};

}  // namespace kerf::tensor
