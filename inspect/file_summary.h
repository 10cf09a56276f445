// The layers of a Keras file that Kerf cannot make into a model.
#pragma once

#include <string>

namespace kerf::inspect {

// A table of what the file itself says, in which the layers that Kerf cannot run are marked. It is
// empty if there are none, or if the file cannot be read.
std::string SummarizeUnrunnable(const std::string& path, const std::string& weights);

}  // namespace kerf::inspect
