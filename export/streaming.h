// A program for a whole sequence, rewritten to take it a chunk at a time.
//
// One counter holds how many steps have come, and the number of each layer's new frames follows
// from it. Earlier frames that a window needs lie in a ring, and a scan's carries wait for the next
// chunk. All of those are variables, so they become the library's state.
#pragma once

#include <cstdint>
#include <vector>

#include "export/library.h"

namespace kerf::aot {

struct StreamingStep {
  ExportedStep step;
  std::vector<int64_t> output_axes;  // Of time, or -1.
};

// `time_axes` has an axis or -1 for each input.
StreamingStep MakeStreaming(const ExportedStep& whole, const std::vector<int64_t>& time_axes,
                            int64_t longest_chunk);

}  // namespace kerf::aot
