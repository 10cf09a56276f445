// A model's compile options and optimizer state, to and from the form that they have in a file.
#pragma once

#include "formats/keras/keras_file.h"
#include "kerf/training/model.h"

namespace kerf::training {

// Adds "compile_config" and "optimizer/vars/..." to the file of a compiled model.
void WriteCompilation(const Model& model, formats::KerasFile& file);
void WriteOptimizerState(const Model& model, formats::WeightMap& weights);

// Compiles the model as the file says, if it does. Whatever Kerf cannot make gets a stand-in, which
// throws the reason when it is used, and is saved as what it stands for.
void ReadCompilation(const formats::KerasFile& file, Model& model);

// Throws Error at once for whatever Kerf cannot make.
CompileOptions ReadKnownCompileOptions(const Config& config);

// For a model that is compiled already. It leaves alone an optimizer that the state does not fit.
void ReadOptimizerState(const formats::WeightMap& weights, Model& model);

}  // namespace kerf::training
