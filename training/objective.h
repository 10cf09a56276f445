// The loss that a compiled model minimises, and the totals from which its logs are read.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kerf/training/model.h"
#include "tensor/compiled.h"
#include "training/outputs.h"

namespace kerf::training {

class Objective {
 public:
  explicit Objective(CompileOptions options) : options_(std::move(options)) {}

  const CompileOptions& options() const { return options_; }

  // Inside a trace, right after the call of `model` that gave `predictions`: updates the metrics,
  // and returns what training minimises.
  Tensor Measure(const Network& model, const Tensors& predictions, const Tensors& targets,
                 const Tensors& sample_weights, const Size& batch_size);

  // Inside a trace, adds to the logs.
  void Report(const std::string& key, const Tensor& values);
  void Report(const Ref<Metric>& metric);

  // Throws Error at a target that is not one of its output's classes. Measure comes first.
  void CheckTargets(const Arrays& targets) const;
  // Whether the losses take class numbers.
  bool IsSparse() const;

  // By their keys in the logs. They are known once a step has been traced.
  const std::map<std::string, Ref<Metric>>& reported() const { return reported_; }
  // Those keys in Keras's order: the loss, the compiled metrics, each output's loss, and the rest.
  std::vector<std::string> OrderedKeys() const;
  std::vector<Variable> totals() const;

  // Inside a trace: the metrics' values, by key.
  Tensors Results() const;

  void Reset() const;
  // A metric of several values has a key for each: "f1_score_0", "f1_score_1".
  Logs Read();

 private:
  // One output's part of a batch. The target and the weight may be no tensor.
  struct Comparison {
    const Output* output;
    Tensor prediction, target, weight;
  };
  class Keys;

  std::vector<Comparison> Pair(const Tensors& predictions, const Tensors& targets,
                               const Tensors& sample_weights) const;
  std::vector<Tensor> MeasureLosses(const std::vector<Comparison>& comparisons,
                                    const Size& batch_size, Keys& keys);
  void MeasureMetrics(const std::vector<Comparison>& comparisons, bool weighted, Keys& keys);
  void MeasureAdded(const AddedMetric& added, const Keys& keys);
  // The metric that is reported under `key`, made on first use.
  template <typename T>
  T& Reported(const std::string& key);

  CompileOptions options_;
  std::vector<Output> outputs_;
  std::map<std::string, Ref<Metric>> reported_;
  std::vector<std::string> metric_keys_, loss_keys_;  // As they were compiled.
  std::shared_ptr<const tensor::Compiled> reader_;    // Null when `reported_` may have changed.
};

}  // namespace kerf::training
