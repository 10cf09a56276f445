// Runs IR one op at a time, in the plainest way. Everything faster is checked against this.
#pragma once

#include <memory>
#include <vector>

#include "ir/function.h"
#include "kerf/base/array.h"

namespace kerf::ir {

struct Outcome {
  std::vector<Array> results;
  std::vector<Array> updates;  // In the order of Function::updates.
};

// Takes an array for each parameter. What it returns may share memory with them. Throws Error if
// they do not fit, and passes on whatever a host call throws.
Outcome Interpret(const Function& function, const std::vector<Array>& arguments);

std::vector<Array> Evaluate(const Instruction& instruction, const std::vector<Array>& operands);

// The same program with f64 in place of f32, whose answers are as good as exact.
std::unique_ptr<Function> InFloat64(const Function& function);

}  // namespace kerf::ir
