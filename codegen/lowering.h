// The loops that compute each kind of fusion.
#pragma once

#include "codegen/loop_nest.h"
#include "ir/function.h"

namespace kerf::codegen {

// The body must be one that fuse-loops made.
LoopKernel LowerToLoops(const ir::Function& body);

}  // namespace kerf::codegen
