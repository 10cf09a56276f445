// Orders kernels for memory. One that frees as much as it allocates runs as soon as it can; the
// rest keep their order. So a weight is updated right after its gradient is made, while that is in
// cache, and the gradients are never all alive at once.
//
//   %dw2 = ...; %dw1 = ...; %w2' = ...; %w1' = ...   =>   %dw2; %w2'; %dw1; %w1'
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> Schedule(const ir::Function& function);

}  // namespace kerf::passes
