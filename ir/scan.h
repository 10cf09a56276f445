// The loop of a recurrent network: building one from a step, and reading its parts.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "ir/function.h"

namespace kerf::ir {

struct ScanValues {
  std::vector<Value> carries;    // Handed from each step to the next.
  std::vector<Value> sequences;  // Along axis 0. A step sees, and makes, one element of each.
};

// Runs `step` along the sequences, of which there must be one at least, and returns the last
// carries and the stacked outputs. Going backwards, outputs still line up with their inputs.
//
// `step` is called once, and may use any other value of the function. It must keep the carries'
// types, and must not let a value that it made outlive it.
ScanValues Scan(const ScanValues& initial, const std::function<ScanValues(const ScanValues&)>& step,
                bool backwards = false);

// A scan's operands, and its body's parameters, are carries, then sequences, then invariants. To
// the body an invariant is a variable, so passes treat work on it as work on weights. Its results,
// and its body's, are carries, then sequences.
inline bool IsCarry(const Instruction& scan, size_t position) {
  return static_cast<int64_t>(position) < scan.attributes.carries;
}
inline bool IsSequence(const Instruction& scan, size_t operand) {
  return !IsCarry(scan, operand) && !scan.body->parameters()[operand].is_variable;
}

}  // namespace kerf::ir
