// A model's outputs as the file that `kerf run` writes.
#pragma once

#include <string>
#include <vector>

#include "kerf/data/data_file.h"

namespace kerf::cli {

// These go by the name's ending. "-" prints a table.
bool NamesTable(const std::string& path);
// Throws Error, before any work is done, if the file could not hold the results.
void CheckPredictions(const std::string& path, size_t outputs, const Reading& inputs);
void WritePredictions(const std::string& path, const std::vector<Array>& outputs,
                      const Reading& inputs, const Schema& schema);

}  // namespace kerf::cli
