// Shortens the way from an integer product to the codes of the next one.
//
// The division by the new scale joins the multiplications before it, as in other runtimes, and the
// clamps go that the conversion makes anyway. Rounding moves ahead of pooling and data movement.
//
//   convert(round(relu(convert(sums) * s + bias) / t)) => convert(round(convert(sums) * (s / t) +
//   bias / t))
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> Requantize(const ir::Function& function);

}  // namespace kerf::passes
