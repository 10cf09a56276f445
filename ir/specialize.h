// Gives the symbols in a program's sizes their numbers.
#pragma once

#include <memory>
#include <vector>

#include "ir/function.h"

namespace kerf::ir {

// The numbers that arrays of these shapes give to the symbols of these types. Throws Error if a
// shape does not fit its type, or a size is beyond its bound.
Bindings BindSizes(const std::vector<Type>& types, const std::vector<Shape>& shapes);

// Symbols without a number stay. Shape rules are asked again, and may throw Error.
Type Specialize(const Type& type, const Bindings& bindings);
std::unique_ptr<Function> Specialize(const Function& function, const Bindings& bindings);
// A function of that one instruction, with a parameter for each operand.
std::unique_ptr<Function> Specialize(const Instruction& op, const Bindings& bindings);

// The program for inputs of these shapes. Only the sizes that it computes stay symbols.
std::unique_ptr<Function> SpecializeFor(const Function& function, const std::vector<Shape>& inputs);

// The same program, with another bound on one of its symbols.
std::unique_ptr<Function> WithBound(const Function& function, const Dim& symbol, int64_t bound);

}  // namespace kerf::ir
