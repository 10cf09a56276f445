// The reference backend: an Executable that is the interpreter.
#pragma once

#include <memory>

#include "ir/function.h"
#include "runtime/executable.h"

namespace kerf::runtime {

// The function must have been differentiated.
std::shared_ptr<const Executable> ReferenceExecutable(std::unique_ptr<ir::Function> function);

}  // namespace kerf::runtime
