// Losses and metrics for outputs that are logits. A flag gives only their names, with no options.
#pragma once

#include "kerf/training/model.h"

namespace kerf::cli {

// Of any kind, unless it is for logits.
bool IsCrossentropyOfProbabilities(const Loss& loss);

// Throws Error if no loss is a cross-entropy.
void MakeLossesTakeLogits(const Model& model, CompileOptions& options);

// Where a loss takes logits, a metric that has the default threshold gets zero for it.
void MakeMetricsFollowLosses(const Model& model, CompileOptions& options);

}  // namespace kerf::cli
