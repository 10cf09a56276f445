// A model's layers: as a picture, as a page to explore, and as outputs.
#pragma once

#include <string>

#include "kerf/base/api.h"
#include "kerf/training/model.h"

namespace kerf::inspect {

struct PlotOptions {
  bool expand_nested = false;
};

// Writes a ".dot" file, or an ".svg".
KERF_API void Plot(const Network& network, const std::string& path,
                   const PlotOptions& options = {});

struct ViewOptions {
  bool train = false;  // A training step, for which the batch needs its targets.
  double seconds = 1;  // To time the kernels for.
};

// Writes one HTML page that works offline: the layers, the IR after each pass, the kernels by time,
// and the arena.
KERF_API void View(const Program& program, const Samples& batch, const std::string& path,
                   const ViewOptions& options = {});

// A model on the same layers whose outputs are every layer's, by name. A layer's later outputs are
// "name:1" and so on, and its later calls "name#1".
KERF_API Ref<Model> Activations(const Network& network);

}  // namespace kerf::inspect
