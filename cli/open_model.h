// The model that the flags name, compiled as they say.
#pragma once

#include <cstdint>
#include <vector>

#include "cli/commands.h"
#include "kerf/training/model.h"
#include "training/outputs.h"

namespace kerf::cli {

// What a command does with the model.
struct Purpose {
  bool needs_weights = false;
  bool needs_loss = false;
  bool keeps_compilation = needs_loss;
};

// The model is a graph, so its inputs and outputs are known.
Ref<Model> OpenModel(const Flags& flags, const Purpose& purpose);

// For a model that was opened with its loss.
std::vector<training::Output> OutputsOf(const Model& model);

}  // namespace kerf::cli
