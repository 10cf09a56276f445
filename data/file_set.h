// Files as samples, which are loaded as they are needed.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/classes.h"
#include "kerf/data/data_file.h"

namespace kerf::data {

// Gives one batch.
using Loader = std::function<Array(const Names& paths)>;

Reading Unlabelled(const Names& paths, const Loader& load);
Reading Labelled(std::vector<LabelledFile> files, const Loader& load, const Ports::Output& output);

// Those that `list` finds in each class's subfolder. The schema learns the classes.
std::vector<LabelledFile> FilesByClass(const std::string& folder, Names (*list)(const std::string&),
                                       const DataFileOptions& options, const Ports& ports,
                                       Schema& schema);

}  // namespace kerf::data
