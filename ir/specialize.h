// Gives the symbols in a program's sizes their numbers.
#pragma once

#include <memory>
#include <vector>

#include "ir/function.h"

namespace kerf::ir {

// The program for inputs of these shapes. Each symbol must be the whole of some input's size.
// Throws Error if a shape does not fit its input, or a size is beyond its bound.
std::unique_ptr<Function> Specialize(const Function& function, const std::vector<Shape>& inputs);

}  // namespace kerf::ir
