// Removes instructions on which no result or update depends, and likewise the carries, sequences
// and invariants of control flow.
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> RemoveDeadCode(const ir::Function& function);

}  // namespace kerf::passes
