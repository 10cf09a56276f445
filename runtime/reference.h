// The interpreter at run time: as the whole reference backend, or as one launch of a compiled
// program.
#pragma once

#include <memory>

#include "ir/function.h"
#include "runtime/executable.h"
#include "runtime/external.h"

namespace kerf::runtime {

// The function must have been differentiated.
std::shared_ptr<const Executable> ReferenceExecutable(std::shared_ptr<const ir::Function> function);

// For a host call, and for the rare op that no target takes, such as a convolution of doubles.
ExternalKernel InterpretedKernel(std::shared_ptr<const ir::Instruction> launch,
                                 ir::Symbols symbols);

}  // namespace kerf::runtime
