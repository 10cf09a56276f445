// Arrays in .npz, .npy and IDX files as a model's samples. An Error names the array and the file.
#pragma once

#include <string>
#include <vector>

#include "kerf/data/data.h"
#include "kerf/data/schema.h"

namespace kerf::data {

// What each flattened input may be called: x0, x1..., then its key if it has one, and its name.
std::vector<std::vector<std::string>> InputNames(const Ports& ports);

// Targets go by their outputs' names or as y0, y1...; sample weights as w0, w1....
Samples ReadNpz(const std::string& path, const Ports& ports, bool with_targets);
bool HoldsTargets(const std::string& path, const Ports& ports);
// The same from a file for the input, and one for each target.
Samples ReadArrays(const std::string& path, const std::vector<std::string>& labels,
                   const Ports& ports, bool with_targets);

// One array for each input, whole, for a program that has no samples.
std::vector<Array> ReadArguments(const std::string& path, const Ports& ports);

}  // namespace kerf::data
