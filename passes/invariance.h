// Finds the values that are the same on every call: those made from constants, and from variables
// that the function does not update, and whose sizes are constants.
#pragma once

#include <memory>
#include <vector>

#include "ir/function.h"

namespace kerf::passes {

// Itself, or in its body.
bool CallsHost(const ir::Instruction& instruction);

// Indexed by value id. What an instruction makes that `stays` in the call does not count.
std::vector<bool> InvariantValues(const ir::Function& function,
                                  bool (*stays)(const ir::Instruction&) = CallsHost);

// Makes each such operand of an `if` a variable to its branches, which then treat it as a weight.
std::unique_ptr<ir::Function> MarkWeights(const ir::Function& function);

}  // namespace kerf::passes
