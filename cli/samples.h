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
// The same from arrays that Kerf has called x0, y0, y1..., whatever the model's own names.
Samples PickSamples(NamedArrays arrays, const std::string& path, const Model& model,
                    bool with_targets);

// The flattened inputs, with the shapes that --shape gives.
std::vector<TensorSpec> FlaggedShapes(const Flags& flags, const Model& model);

// A batch as --batch, --shape and --train describe it: a list of x, y and no sample weights.
TensorSpecs FlaggedBatch(const Flags& flags, Model& model);

Arrays RandomArrays(const TensorSpecs& specs);

// The first --batch samples of --input, or else such a batch of random numbers.
Samples OneBatch(const Flags& flags, Model& model);

}  // namespace kerf::cli
