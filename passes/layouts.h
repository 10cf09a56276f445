// Moves each transpose towards the results until it meets its inverse or the edge of the graph, so
// that a channels-first network runs channels-last throughout.
//
//   %0 = transpose %x {axes=[0,3,1,2]}
//   %1 = relu %0                            =>   %0 = relu %x
//   %2 = transpose %1 {axes=[0,2,3,1]}
//
// It also lays out each operand of a dot as a batch of matrices, transposed or not: batch axes
// first, then all contracted axes either before or after all others.
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> PropagateLayouts(const ir::Function& function);

}  // namespace kerf::passes
