// A model's outputs by name, and which losses, metrics, targets and weights belong to each.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kerf/training/model.h"

namespace kerf::training {

bool TakesClassNumbers(const Loss& loss);

// What the targets of a sparse cross-entropy must be.
struct Classes {
  int64_t axis;  // Of the output, and not negative.
  int64_t count;
  std::optional<int64_t> ignored;
};

struct Output {
  // What maps of losses, metrics and targets call it: its key, or else its layer's name.
  std::string name;
  // What the logs call it. Outputs inside nested lists and maps have a path there: "heads/0/kind".
  std::string path;
  Shape shape;
  Loss loss;
  double loss_weight = 1;
  MetricList metrics, weighted_metrics;
  std::optional<Classes> classes;
};

// In flattened order. Throws Error if the options do not fit the outputs.
std::vector<Output> DescribeOutputs(const Network& model, const TensorSpecs& outputs,
                                    const CompileOptions& options);

size_t CountLosses(const std::vector<Output>& outputs);

// The place of each output's array among the flattened `arrays`, which are `what` to an error. A
// list may leave out the outputs that have no loss.
std::vector<std::optional<size_t>> Locate(const TensorSpecs& arrays,
                                          const std::vector<Output>& outputs,
                                          std::string_view what);

}  // namespace kerf::training
