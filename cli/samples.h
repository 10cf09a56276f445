// The shapes that the flags give a program, and a batch to run it on.
#pragma once

#include <string>

#include "cli/commands.h"
#include "kerf/training/model.h"

namespace kerf::cli {

// Its inputs alone.
Ports PortsOf(const Program& program);

// The flattened inputs, with the shapes that --shape gives.
std::vector<TensorSpec> FlaggedShapes(const Flags& flags, const Program& program);

Arrays RandomArrays(const TensorSpecs& specs);

// The first --batch samples of --input, or else random numbers as --batch, --shape and --train
// describe them. A program that is no model takes the arrays of --input whole.
Samples OneBatch(const Flags& flags, const Program& program);

}  // namespace kerf::cli
