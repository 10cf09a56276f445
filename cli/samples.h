// A model's data on the command line: named arrays, or a batch that is made up.
#pragma once

#include <string>

#include "cli/commands.h"
#include "kerf/formats/array_file.h"
#include "kerf/training/model.h"

namespace kerf::cli {

// Inputs go by their names or as x0, x1...; targets by their outputs' names or as y0, y1...; sample
// weights as w0, w1.... An Error names the array and the file.
Samples ReadNpz(const std::string& path, const Model& model, bool with_targets);
bool HoldsTargets(const std::string& path, const Model& model);
// The same from arrays that Kerf has called x0, y0, y1..., whatever the model's own names.
Samples PickSamples(NamedArrays arrays, const std::string& path, const Model& model,
                    bool with_targets);

// One array for each of the program's inputs, whole, by its name or as x0, x1....
std::vector<Array> ReadArguments(const std::string& path, const Program& program);

// The flattened inputs, with the shapes that --shape gives.
std::vector<TensorSpec> FlaggedShapes(const Flags& flags, const Program& program);

Arrays RandomArrays(const TensorSpecs& specs);

// The first --batch samples of --input, or else random numbers as --batch, --shape and --train
// describe them. A program that is no model takes the arrays of --input whole.
Samples OneBatch(const Flags& flags, const Program& program);

}  // namespace kerf::cli
