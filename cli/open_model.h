// The model that the flags name, compiled as they say.
#pragma once

#include "cli/commands.h"
#include "kerf/training/model.h"

namespace kerf::cli {

// What a command does with the model.
struct Purpose {
  bool needs_weights = false;
  bool needs_loss = false;
  bool keeps_compilation = needs_loss;
};

// The model is a graph, so its inputs and outputs are known.
Ref<Model> OpenModel(const Flags& flags, const Purpose& purpose);

}  // namespace kerf::cli
