// Runs IR one op at a time, in the plainest way. Everything faster is checked against this.
#pragma once

#include <memory>
#include <vector>

#include "ir/function.h"
#include "kerf/base/array.h"
#include "kerf/base/error.h"

namespace kerf::ir {

struct Outcome {
  std::vector<Array> results;
  std::vector<Array> updates;  // In the order of Function::updates.
  Bindings sizes;
};

// What a `range` throws for a count beyond its bound.
struct BoundExceeded : Error {
  BoundExceeded(const std::string& message, Bindings size)
      : Error(message), size(std::move(size)) {}

  Bindings size;
};

// Takes an array for each parameter, whose shapes give the symbols their numbers. What it returns
// may share memory with them. Throws Error if they do not fit, and passes on whatever a host call
// throws.
Outcome Interpret(const Function& function, const std::vector<Array>& arguments);

// The instruction has no symbols, but for those that it computes.
std::vector<Array> Evaluate(const Instruction& instruction, const std::vector<Array>& operands);
std::vector<Array> Evaluate(const Instruction& instruction, const std::vector<Array>& operands,
                            const Bindings& bindings);

// The same program with f64 in place of f32, whose answers are as good as exact.
std::unique_ptr<Function> InFloat64(const Function& function);

}  // namespace kerf::ir
