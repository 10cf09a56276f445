// Makes rfft and irfft into small matrix products and elementwise ops, which every target has
// kernels for. A length n = a × b takes transforms of a, a twiddle, then transforms of b (Cooley
// and Tukey). A length with no small factor becomes a convolution of a power of two (Bluestein).
// The work grows as n log n, and the tables of sines are prepared ahead of the calls.
#pragma once

#include <memory>

#include "ir/cost_model.h"
#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> LowerFourier(const ir::Function& function,
                                           const ir::CostModel& costs);

}  // namespace kerf::passes
