// Mistakes that Keras would let pass too, and that only show as a poor model or a strange loss.
#pragma once

#include <string>
#include <vector>

#include "cli/commands.h"
#include "kerf/training/model.h"

namespace kerf::cli {

// Each gives notes to print. The first may predict one batch, if the flags name a cross-entropy.
std::vector<std::string> NoteOutputsThatAreNoProbabilities(const Flags& flags, Model& model,
                                                           const Data& data);
std::vector<std::string> NoteUnadaptedLayers(const Model& model);

}  // namespace kerf::cli
