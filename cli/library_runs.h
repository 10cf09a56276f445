// A compiled library on a file's samples: a batch at a time or, if it streams, a chunk at a time.
#pragma once

#include <vector>

#include "cli/library.h"

namespace kerf::cli {

Schema SchemaOf(const Library& library);
// Its inputs alone.
Ports PortsOf(const Library& library);

std::vector<Array> PredictAll(Library& library, const Data& data, int64_t batch_size);

}  // namespace kerf::cli
