// Ops that run regions: building them, and reading their parts.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "ir/function.h"

namespace kerf::ir {

// What a region is traced on, in line. It is a copy, so that nothing takes it for the constant that
// it is made of.
Value StandIn(Function& function, const Type& type);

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

// A scan without carries. It is compiled as its body's ops on all the elements at once.
std::vector<Value> Map(const std::vector<Value>& sequences,
                       const std::function<std::vector<Value>(const std::vector<Value>&)>& each);

// Each callback below is likewise called to trace a region, and may use any value in sight.
using Branch = std::function<std::vector<Value>()>;
using Iteration = std::function<std::vector<Value>(const std::vector<Value>& state)>;

// Runs one of the branches, which give results of the same types.
std::vector<Value> If(Value condition, const Branch& if_true, const Branch& if_false);

// Iterates for as long as the condition holds of the state, and returns the last state. With a
// bound it ends after so many trips at the latest, and has a gradient, which keeps a state for
// each.
std::vector<Value> While(const std::vector<Value>& initial,
                         const std::function<Value(const std::vector<Value>& state)>& condition,
                         const Iteration& iterate, std::optional<int64_t> most_trips = {});

// A loop's operands, and its body's parameters, are carries, then sequences, then invariants. To
// the body an invariant is a variable, so passes treat work on it as work on weights. Its results,
// and its body's, are carries, then sequences. A parallel loop has no carries, and its sequences
// are what it cuts into parts. A `while` has no sequences, and its first carry is its condition.

inline int64_t CarryCount(const Instruction& op) {
  if (op.op == Op::kWhile) return op.as<Repetition>().carries;
  return op.op == Op::kScan ? op.as<Recurrence>().carries : 0;
}
inline bool IsCarry(const Instruction& loop, size_t position) {
  return static_cast<int64_t>(position) < CarryCount(loop);
}
inline bool IsSequence(const Instruction& loop, size_t operand) {
  return !IsCarry(loop, operand) && !loop.body().parameters()[operand].is_variable;
}

// Of a scan or a map.
inline const Dim& LengthOf(const Instruction& scan) { return scan.as<Recurrence>().length; }

// How many times one of the op's regions runs at most. A `while` without a bound counts as once.
int64_t TripCount(const Instruction& op, size_t region);

}  // namespace kerf::ir
