// The loss that a compiled model minimises, and the totals from which its logs are read.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kerf/training/model.h"
#include "training/outputs.h"

namespace kerf::training {

class Objective {
 public:
  explicit Objective(CompileOptions options) : options_(std::move(options)) {}

  const CompileOptions& options() const { return options_; }

  // Inside a trace, right after the call of `model` that gave `predictions`: updates the metrics,
  // and returns what training minimises.
  Tensor Measure(const Network& model, const Tensors& predictions, const Tensors& targets,
                 const Tensors& sample_weights, int64_t batch_size);

  // Throws Error at a target that is not one of its output's classes. Measure comes first.
  void CheckTargets(const Arrays& targets) const;

  void Reset() const;
  Logs Read() const;

 private:
  // One output's part of a batch. The target and the weight may be no tensor.
  struct Comparison {
    const Output* output;
    Tensor prediction, target, weight;
  };
  class Keys;

  std::vector<Comparison> Pair(const Tensors& predictions, const Tensors& targets,
                               const Tensors& sample_weights) const;
  std::vector<Tensor> MeasureLosses(const std::vector<Comparison>& comparisons, int64_t batch_size,
                                    Keys& keys);
  void MeasureMetrics(const std::vector<Comparison>& comparisons, bool weighted, Keys& keys);
  void MeasureAdded(const AddedMetric& added, const Keys& keys);
  // The metric that is reported under `key`, made on first use.
  template <typename T>
  T& Reported(const std::string& key);

  CompileOptions options_;
  std::vector<Output> outputs_;
  std::map<std::string, Ref<Metric>> reported_;
};

}  // namespace kerf::training
