// The data that the flags name, in any format, shaped for the model.
#pragma once

#include <string>
#include <vector>

#include "cli/commands.h"
#include "kerf/training/model.h"

namespace kerf::cli {

struct Inputs {
  Data data;
  std::vector<std::string> files;  // Of each sample, if they are images.
};

// A file's content decides how it is read.
Inputs ReadInputs(const Flags& flags, const Model& model);

// With targets, which for .npy and IDX are in the files `labels`. It keeps to the names of columns
// and classes that the model has, and gives it those that it lacks.
Data ReadLabelled(const std::string& path, const std::vector<std::string>& labels,
                  const Flags& flags, Model& model);

// Whether the flags name any, or --data has them by itself.
bool HasTargets(const Flags& flags, const Model& model);

// Throws Error if there are flags for another format than that of --data.
void CheckDataFlags(const Flags& flags);

}  // namespace kerf::cli
